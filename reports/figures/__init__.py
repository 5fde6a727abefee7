"""The figures of the appendix."""
