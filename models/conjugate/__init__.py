"""Posteriors in closed form: recognising a conjugate model, and solving it."""
