"""Propensity candidates as analyses, in samples and in the population."""
