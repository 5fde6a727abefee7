"""Answers by routes that share no code with Calibrant. Nothing here may import it."""
