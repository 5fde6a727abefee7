"""What is known without simulating: exact values, predictive probabilities, boundaries and priors."""
