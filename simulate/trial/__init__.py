"""The one loop over a trial's stages: what is seen, what stops it, and what it decides."""
