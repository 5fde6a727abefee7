"""The example studies that `calibrant init` copies."""
