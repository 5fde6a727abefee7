"""The expression language of a study: its syntax, functions, distributions and shapes."""
