"""The study file and its language."""
