"""The loops that a PyMC user would write. Usage: pymc_loops.py MODEL nutpie|pymc|looks REPLICATES

Prints CPU seconds for the first replicate, with the compilation, and for each later one.
"""

import sys
import time
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from scipy.special import expit

SETTINGS = {"chains": 4, "draws": 1000, "tune": 400, "target_accept": 0.8, "cores": 1}
DOSES = np.tile([0.0, 5, 15, 50, 100], 40)


def logistic_data(rng, n=200, slopes=(0.6, -0.4, 0.3)):
    x = np.column_stack([np.arange(n) % 2, rng.normal(size=(n, len(slopes) - 1)), rng.binomial(1, 0.5, n)])
    return {"x": x, "y": rng.binomial(1, expit(-1 + x @ [0.5, *slopes]))}


def wide_data(n, covariates):
    return partial(logistic_data, n=n, slopes=(0.6, -0.4, *[0.1] * (covariates - 3), 0.3))


def logistic(x, y, a=None):
    a = pm.StudentT("a", 3, mu=0, sigma=2.5) if a is None else a
    b = pm.StudentT("b", 3, mu=0, sigma=2.5, shape=x.get_value().shape[1])
    pm.Bernoulli("outcome", logit_p=a + x @ b, observed=y)


def borrowing(x, y):
    logistic(x, y, pm.NormalMixture("a", [0.8, 0.2], mu=-1, sigma=[0.25, 2]))


def multilevel_data(rng):
    arm, site, x = np.arange(1000) % 2, np.arange(1000) // 50, rng.normal(size=1000)
    y = rng.binomial(1, expit(-1 + 0.5 * arm + 0.6 * x + rng.normal(0, 0.5, 20)[site]))
    return {"arm": arm, "site": site, "x": x, "y": y}


def multilevel(arm, site, x, y):
    a, effect, b = (pm.Normal(name, 0, 2) for name in ("a", "effect", "b"))
    spread, z = pm.HalfNormal("spread", 1), pm.Normal("z", shape=20)
    pm.Bernoulli("outcome", logit_p=a + effect * arm + b * x + spread * z[site], observed=y)


def cluster(y):
    a, effect, spread = pm.Normal("a", 0, 2), pm.Normal("effect", 0, 2), pm.HalfNormal("spread", 1)
    logits = a + effect * (np.arange(16) % 2) + spread * pm.Normal("v", shape=16)
    pm.Binomial("outcome", 15, logit_p=logits, observed=y)


def emax(y):
    e0, top = pm.Normal("e0", 0, 10), pm.Normal("emax", 0, 10)
    ed50, sigma = pm.LogNormal("ed50", np.log(20), 1), pm.HalfNormal("sigma", 10)
    pm.Deterministic("top_dose_effect", top * 100 / (ed50 + 100))
    pm.Normal("outcome", e0 + top * DOSES / (ed50 + DOSES), sigma, observed=y)


def robust(y):
    baseline, effect = pm.Normal("baseline", 0, 10), pm.Normal("effect", 0, 10)
    mean = baseline + effect * (np.arange(100) % 2)
    pm.StudentT("outcome", nu=4, mu=mean, sigma=pm.HalfNormal("scale", 5), observed=y)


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
    "wide": (logistic, wide_data(1000, 50)),
    "large": (logistic, wide_data(20_000, 3)),
    "borrowing": (borrowing, logistic_data),
    "multilevel": (multilevel, multilevel_data),
    "cluster": (cluster, lambda rng: {"y": rng.binomial(15, expit(rng.normal([-0.5, 0.3] * 8, 0.6)))}),
    "emax": (emax, lambda rng: {"y": rng.normal(2 + 6 * DOSES / (40 + DOSES), 4)}),
    "own-model": (robust, lambda rng: {"y": rng.normal([0, 0.5] * 50, 1 + 4 * rng.binomial(1, 0.1, 100))}),
    "basket": (basket, lambda rng: {"y": rng.binomial(25, [0.2, 0.2, 0.2, 0.35, 0.4])}),
    "counts": (counts, counts_data),
    "survival": (survival, survival_data),
    "ordinal": (ordinal, ordinal_data),
}


def one_trial(model, compiled, data, seed):
    if compiled:
        trace = nutpie.sample(compiled.with_data(**data), **SETTINGS, seed=seed, progress_bar=False)
    else:
        pm.set_data(data, model=model)
        trace = pm.sample(**SETTINGS, random_seed=seed, progressbar=False, model=model)
    az.summary(trace)
    return trace.posterior


if __name__ == "__main__":
    (build, generate), how, replicates = MODELS[sys.argv[1]], sys.argv[2], int(sys.argv[3])
    rng, times = np.random.default_rng(1), [time.process_time()]
    with pm.Model() as model:
        build(**{name: pm.Data(name, value) for name, value in generate(rng).items()})
    compiled = None if how == "pymc" else nutpie.compile_pymc_model(model)
    for replicate in range(replicates + 1):
        data = generate(rng)
        for n in (100, 150, 200) if how == "looks" else (None,):
            posterior = one_trial(model, compiled, {name: x[:n] for name, x in data.items()}, replicate)
            if n and (posterior["b"][..., 0] > 0).mean() > 0.995:
                break
        times.append(time.process_time())
    print(times[1] - times[0], (times[-1] - times[1]) / max(replicates, 1))
