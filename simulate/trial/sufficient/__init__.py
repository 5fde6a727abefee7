"""Fits as functions of sufficient statistics, in designs whose groups have fixed sizes."""
