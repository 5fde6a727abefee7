"""The stored format of a run: its rows, its manifest and its tables."""
