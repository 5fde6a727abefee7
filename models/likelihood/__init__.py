"""Maximum likelihood on the lines of a model, whose priors give only shapes and ranges."""
