"""Random valid studies, held to relations that need no right answer. `make stress` runs them."""
