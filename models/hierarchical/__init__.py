"""The engine for models whose group effects are independent given a few shared parameters."""
