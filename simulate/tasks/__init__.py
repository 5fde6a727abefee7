"""The work of `solve`, `sbc`, `replay`, `fit` and `summarize`."""
