"""The report of `calibrant fit`: the planned analyses of one real data set."""
