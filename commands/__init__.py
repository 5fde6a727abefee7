"""Each command, as a short outline."""
