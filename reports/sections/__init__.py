"""The sections of the appendix, each built from the stored results."""
