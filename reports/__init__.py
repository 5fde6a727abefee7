"""The appendix, from stored results alone."""
