"""Carrying a run out: workers, the sandbox for users' code, and the store."""
