"""The operating characteristics of fixed designs, without simulation."""
