"""A Bayesian MMRM of four visits, as a PyMC user would loop over it. Usage: mmrm_nutpie.py REPLICATES

Dropout is monotone, so the leading rows of one Cholesky factor serve every participant. Prints CPU seconds
for each replicate after the first, and the root mean square of the posterior SDs.
"""

import sys
import time

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from pymc_loops import one_trial
from scipy.special import expit

ARM = np.arange(200)[:, None] % 2
SD = np.array([4, 5, 6, 7])
COVARIANCE = np.outer(SD, SD) * 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))


def generate(rng):
    y = rng.multivariate_normal(np.zeros(4), COVARIANCE, len(ARM)) + ARM * [0.75, 1.5, 2.25, 3]
    leaves = rng.random(y.shape) < expit(-2.2 - 0.15 * y)
    seen = leaves.cumsum(axis=1) - leaves == 0
    return {"y": y * seen, "seen": seen.astype(float)}


def build(y, seen):
    control, gain = pm.Normal("control", 0, 100, shape=4), pm.Normal("gain", 0, 100, shape=4)
    packed = pm.LKJCholeskyCov(
        "root", n=4, eta=1, sd_dist=pm.HalfNormal.dist(20, shape=4), compute_corr=False
    )
    root = pm.expand_packed_triangular(4, packed)
    z = pt.linalg.solve_triangular(root, (y - control - gain * ARM).T, lower=True).T
    pm.Potential("outcome", (seen * (-(z**2) / 2 - pt.log(pt.diag(root)))).sum())


if __name__ == "__main__":
    rng, replicates = np.random.default_rng(1), int(sys.argv[1])
    with pm.Model() as model:
        build(**{name: pm.Data(name, value) for name, value in generate(rng).items()})
    compiled = nutpie.compile_pymc_model(model)
    one_trial(model, compiled, generate(rng), 0)
    began = time.process_time()
    posteriors = [one_trial(model, compiled, generate(rng), seed + 1) for seed in range(replicates)]
    seconds = (time.process_time() - began) / replicates
    print(seconds, np.sqrt(np.mean([posterior["gain"][..., 3].var() for posterior in posteriors])))
