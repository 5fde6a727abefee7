"""The planned analyses of one real data set."""
