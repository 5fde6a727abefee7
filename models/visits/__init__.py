"""Linear normal models of repeated measures, fitted from sums by missingness pattern."""
