"""Importance sampling on awkward posteriors that its limits were not tuned to, against brute-force sums.

Errors are in posterior SDs, over the fits that the engine accepts. It passes the others to NUTS.
"""

import sys

import numpy as np
from scipy.stats import qmc
from studies import study

from calibrant.models.batch import Batch
from calibrant.models.compiled.calls import densities, expand
from calibrant.models.compiled.kernel import Loaded
from calibrant.models.compiled.modes import find_modes
from calibrant.models.posterior import Draws
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.methods.bayesian import fit_at_effort
from calibrant.simulate.methods.engines import target_for
from calibrant.simulate.plan import Request
from calibrant.simulate.planning import make_plans
from calibrant.study.stages import Stage

REPLICATES = 80
CASES = {
    "Cauchy location, n = 7": (
        7,
        {"y": "student_t(1, 0, 1)"},
        {"effect": "normal(0, 20)", "y": "student_t(1, effect, 1)"},
    ),
    "t with unknown scale, n = 12": (
        12,
        {"y": "student_t(2, 0, 1)"},
        {"effect": "student_t(3, 0, 5)", "s": "half_cauchy(1)", "y": "student_t(2, effect, s)"},
    ),
    "rate ratio from 18 events": (
        120,
        {"arm": "allocate(1, 1)", "y": "poisson(0.15)"},
        {"a": "normal(0, 5)", "b": "normal(0, 5)", "y": "poisson(exp(a + b*arm))", "effect": "exp(b)"},
    ),
    "Weibull scale from 7 events": (
        40,
        {"t": "weibull(1.5, 6)", "y": "minimum(t, 2)", "died": "t < 2"},
        {"k": "gamma(1, 0.5)", "effect": "lognormal(1, 2)", "y": "weibull(k, effect, event=died)"},
    ),
    "only a product identified": (
        30,
        {"y": "normal(1, 1)"},
        {"effect": "normal(1, 0.4)", "b": "normal(1, 0.5)", "y": "normal(effect*b, 1)"},
    ),
    "place of a bend": (
        60,
        {"x": "uniform(0, 10)", "y": "normal(maximum(x - 6, 0), 1)"},
        {"effect": "uniform(0, 10)", "b": "normal(0, 3)", "y": "normal(b*maximum(x - effect, 0), 1)"},
    ),
    "place of a step": (
        60,
        {"x": "uniform(0, 10)", "y": "normal(x > 6, 1)"},
        {"effect": "normal(5, 2)", "b": "normal(0, 3)", "y": "normal(b*(x > effect), 1)"},
    ),
    "risk difference near its limit": (
        60,
        {"arm": "allocate(1, 1)", "y": "bernoulli(0.08 + 0.05*arm)"},
        {"a": "beta(1, 1)", "effect": "normal(0, 0.3)", "y": "bernoulli(a + effect*arm)"},
    ),
    "spiked prior at odds with the data": (
        25,
        {"y": "normal(0.7, 1)"},
        {"effect": "student_t(1, 0, 0.01)", "s": "half_normal(2)", "y": "normal(effect, s)"},
    ),
}


def measure(label: str) -> str:
    n, generate, model = CASES[label]
    _, (plan,) = make_plans(study({"n": n}, generate, {"effect": 0}, model, engine="importance"))
    analysis, batch = plan.analyses["planned"], first_replicates(plan, REPLICATES)
    fits = fit_at_effort(batch, Request(plan, analysis, Stage(batch.n)), "importance")
    effect, errors = fits.estimates["effect"], []
    for position in np.flatnonzero(fits.converged):
        posterior = summed(target_for(analysis).load(batch, position), batch.take([position]))
        right = posterior.describe(analysis.resolved.expression("effect"), [0.025, 0.975])
        fitted = [part[position, 0] for part in (effect.estimate, effect.low, effect.high)]
        errors.append((fitted - np.append(right.mean, right.quantiles)) / right.sd.item())
    sizes = np.abs(errors).reshape(-1, 3)
    cells = [
        f"{np.sqrt((x**2).mean()):.3f} | {x.max():.3f}" if x.size else "|" for x in np.hsplit(sizes, [1])
    ]
    return f"| {label} | {len(errors)} | {' | '.join(cells)} |"


def summed(loaded: Loaded, one: Batch) -> Draws:
    """The density at 131,072 even points, stretched to reach 120 SDs from the mode."""
    rng = np.random.default_rng(1)
    mode = find_modes(loaded, rng)[0]
    even = 11 * qmc.Sobol(len(mode.point), rng=rng).random_base2(17) - 5.5
    points = mode.point + np.linalg.norm(mode.root, axis=1).clip(0.1, 2) * np.sinh(even)
    heights = densities(loaded, points)[0] + np.log(np.cosh(even)).sum(axis=1)
    weights = np.exp(heights - heights.max())
    kept = weights > 1e-14
    return Draws(one, loaded.split(expand(loaded, points[kept])[None]), weights[None, kept] / weights.sum())


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(measure(name), flush=True)
