"""Carrying a run out: the workers and the store."""
