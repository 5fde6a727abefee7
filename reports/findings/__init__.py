"""What the first page says of a run."""
