"""Simulated data and their truth: random streams, generation and the population."""
