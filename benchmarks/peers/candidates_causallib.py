"""Two jobs of benchmarks/candidates.py as a causallib loop, which has no standard error to compute.

Usage: python candidates_causallib.py weights|doubly_robust REPLICATES N
Prints the CPU seconds per replicate, then the mean estimate and its Monte Carlo error.
"""

import sys
import time

import numpy as np
import pandas as pd
from causallib.estimation import AIPW, IPW, StratifiedStandardization
from causallib.metrics.weight_metrics import calculate_covariate_balance
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression


def replicate(rng, job, n):
    x = pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("x")
    a = pd.Series(rng.binomial(1, expit(x @ [0.5, 0.4, -0.3, 0.2] - 1.2)))
    y = pd.Series(rng.normal(a + x["x0"] + x["x1"]))
    weighting = IPW(LogisticRegression(alpha=0, solver="newton-cholesky"))
    model = (
        AIPW(StratifiedStandardization(LinearRegression()), weighting)
        if job == "doubly_robust"
        else weighting
    )
    outcome = model.fit(x, a, y).estimate_population_outcome(x, a, y)
    calculate_covariate_balance(x, a, weighting.compute_weights(x, a))
    return outcome[1] - outcome[0]


def main(job, replicates, n):
    rng = np.random.default_rng(1)
    replicate(rng, job, n)
    began = time.process_time()
    estimates = pd.Series([replicate(rng, job, n) for _ in range(replicates)])
    print((time.process_time() - began) / replicates, estimates.mean(), estimates.sem())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
