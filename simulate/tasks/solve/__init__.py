"""The search behind `calibrant solve`."""
