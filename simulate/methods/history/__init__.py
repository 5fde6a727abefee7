"""Priors that are fitted to historical trials, once, before anything is planned."""
