"""From a PyMC model to cached machine code, which the sampling engines share."""
