"""Engines: a block of data sets in, fits out."""
