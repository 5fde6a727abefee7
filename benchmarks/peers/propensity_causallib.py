"""Two jobs of benchmarks/propensity.py as a causallib loop, which has no standard error to compute.

Usage: python propensity_causallib.py discrete|continuous REPLICATES
Prints the CPU seconds per replicate, then the wrong model's mean estimate and its Monte Carlo error.
"""

import sys
import time

import numpy as np
import pandas as pd
from causallib.estimation import IPW
from causallib.metrics.weight_metrics import calculate_covariate_balance
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

N = 1000


def replicate(rng, discrete):
    x = rng.binomial(1, 0.5, (N, 2)) if discrete else rng.normal(size=(N, 4))
    terms = pd.DataFrame(np.column_stack([x, x[:, 0] * x[:, 1]]), dtype=float).add_prefix("x")
    p = expit(terms @ [1.2, 0.8, 1.5] - 2 if discrete else terms @ [0.5, 0.4, -0.3, 0.2, 0.4] - 0.5)
    a = pd.Series(rng.binomial(1, p))
    y = pd.Series(rng.normal(a + x[:, 0] + x[:, 1] + 2 * x[:, 0] * x[:, 1]))
    for name, design in (("oracle", None), ("correct", terms), ("omitted", terms.iloc[:, :-1])):
        model = IPW(LogisticRegression(alpha=0, solver="newton-cholesky"))
        w = a / p + (1 - a) / (1 - p) if design is None else model.fit(design, a).compute_weights(design, a)
        outcome = model.estimate_population_outcome(terms, a, y, w)
        yield {
            "candidate": name,
            "max_smd": calculate_covariate_balance(terms, a, w)["weighted"].max(),
            "estimate": outcome[1] - outcome[0],
            "max_weight": w.max(),
            "weight_q99": w.quantile(0.99),
            "ess_treated": w[a == 1].sum() ** 2 / (w[a == 1] ** 2).sum(),
        }


def main(covariates, replicates):
    rng, discrete = np.random.default_rng(1), covariates == "discrete"
    list(replicate(rng, discrete))
    began = time.process_time()
    rows = pd.DataFrame([row for _ in range(replicates) for row in replicate(rng, discrete)])
    means = rows.groupby("candidate")["estimate"].agg(["mean", "sem"]).loc["omitted"]
    print((time.process_time() - began) / replicates, *means)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
