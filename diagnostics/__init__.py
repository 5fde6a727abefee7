"""Pure functions of arrays: measures, Monte Carlo errors, convergence and balance."""
