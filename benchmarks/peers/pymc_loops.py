"""The loops that a PyMC user would write. Usage: pymc_loops.py MODEL nutpie|pymc REPLICATES

Prints CPU seconds per replicate. The first replicate, with any compilation that is kept, is not counted.
"""

import sys
import time

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from scipy.special import expit

SETTINGS = {"chains": 4, "draws": 1000, "tune": 400, "target_accept": 0.8, "cores": 1}


def logistic_data(rng, n=200, slopes=(0.6, -0.4, 0.3)):
    x = np.column_stack([np.arange(n) % 2, rng.normal(size=(n, len(slopes) - 1)), rng.binomial(1, 0.5, n)])
    return {"x": x, "y": rng.binomial(1, expit(-1 + x @ [0.5, *slopes]))}


def logistic(x, y):
    a, b = (
        pm.StudentT("a", 3, mu=0, sigma=2.5),
        pm.StudentT("b", 3, mu=0, sigma=2.5, shape=x.get_value().shape[1]),
    )
    pm.Bernoulli("outcome", logit_p=a + x @ b, observed=y)


def basket(y):
    mu, spread, z = pm.Normal("mu", -1.3, 2), pm.HalfNormal("spread", 1), pm.Normal("z", shape=5)
    pm.Binomial("outcome", 25, pm.Deterministic("p", pm.math.sigmoid(mu + spread * z)), observed=y)


def counts_data(rng):
    arm, years = np.arange(200) % 2, rng.uniform(0.5, 1.5, 200)
    mean = 1.8 * years * np.exp(-0.4 * arm)
    return {"arm": arm, "offset": np.log(years), "y": rng.negative_binomial(1.2, 1.2 / (1.2 + mean))}


def counts(arm, offset, y):
    a, effect, shape = pm.Normal("a", 0, 2), pm.Normal("effect", 0, 2), pm.LogNormal("shape", 0, 1)
    pm.NegativeBinomial("outcome", mu=pm.math.exp(a + effect * arm + offset), alpha=shape, observed=y)


def survival_data(rng):
    arm, end = np.arange(240) % 2, rng.uniform(2, 4, 240)
    death = rng.weibull(1.6, 240) * 3 * np.exp(0.4 * arm / 1.6)
    return {"arm": arm, "log_time": np.log(np.minimum(death, end)), "died": (death <= end).astype(float)}


def survival(arm, log_time, died):
    a, effect, k = pm.Normal("a", 0, 5), pm.Normal("effect", 0, 2), pm.LogNormal("k", 0, 1)
    log_hazard = a + effect * arm + k * log_time  # cumulative; by hand, this is the quickest form
    pm.Potential("outcome", (died * (pm.math.log(k) + log_hazard) - pm.math.exp(log_hazard)).sum())


def ordinal_data(rng):
    arm = np.arange(200) % 2
    return {"arm": arm, "y": np.searchsorted([-1.5, -0.4, 0.5, 1.6], 0.6 * arm + rng.logistic(size=200))}


def ordinal(arm, y):
    ordered = {"transform": pm.distributions.transforms.ordered, "initval": np.linspace(-1, 1, 4)}
    cutpoints, effect = pm.Normal("cutpoints", 0, 3, shape=4, **ordered), pm.Normal("effect", 0, 2)
    pm.OrderedLogistic("outcome", eta=effect * arm, cutpoints=cutpoints, observed=y, compute_p=False)


MODELS = {
    "logistic": (logistic, logistic_data),
    "wide": (logistic, lambda rng: logistic_data(rng, 2000, (0.6, -0.4, *[0.1] * 10, 0.3))),
    "basket": (basket, lambda rng: {"y": rng.binomial(25, [0.2, 0.2, 0.2, 0.35, 0.4])}),
    "counts": (counts, counts_data),
    "survival": (survival, survival_data),
    "ordinal": (ordinal, ordinal_data),
}

if __name__ == "__main__":
    (build, generate), how, replicates = MODELS[sys.argv[1]], sys.argv[2], int(sys.argv[3])
    rng = np.random.default_rng(1)
    with pm.Model() as model:
        build(**{name: pm.Data(name, value) for name, value in generate(rng).items()})
    compiled = nutpie.compile_pymc_model(model) if how == "nutpie" else None
    for replicate in range(replicates + 1):
        if replicate == 1:
            began = time.process_time()
        if compiled:
            trace = nutpie.sample(
                compiled.with_data(**generate(rng)), **SETTINGS, seed=replicate, progress_bar=False
            )
        else:
            pm.set_data(generate(rng), model=model)
            trace = pm.sample(**SETTINGS, random_seed=replicate, progressbar=False, model=model)
        az.summary(trace)
    print((time.process_time() - began) / replicates)
