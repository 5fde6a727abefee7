"""The kinds of analysis, each of which turns a batch of data sets into fits."""
