"""What is checked and settled before any replicate is stored."""
