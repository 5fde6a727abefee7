"""Truncated likelihoods far into either tail, against sums and integrals of SciPy's densities."""

import numpy as np
import pytest
from pytensor.scalar.loop import ScalarLoop
from scipy import special, stats

from calibrant.models.batch import Batch
from calibrant.models.compiled.calls import densities
from calibrant.models.compiled.leaves import Leaves, interpreted
from calibrant.models.compiled.plain import plain_graph
from calibrant.models.compiled.target import ProgramTarget
from calibrant.models.graph import build_model, log_density
from calibrant.models.slots import Slots
from calibrant.study.language.expression import parse
from calibrant.study.language.shapes import Scope, ValueShape
from calibrant.study.program import Program

# A line that reads t, its SciPy distribution, and an interval whose probability is far below 1e-308.
FAR_OUT = [
    ("normal(t, 1", lambda t: stats.norm(t, 1), -50, -49),
    ("lognormal(t, 0.01", lambda t: stats.lognorm(0.01, 0, np.exp(t)), 5, 5.1),
    ("student_t(2000, t, 1", lambda t: stats.t(2000, t, 1), -61, -60),
    ("half_normal(t", lambda t: stats.halfnorm(0, t), 60, 61),
    ("beta(900*t, 30", lambda t: stats.beta(900 * t, 30), 0.2, 0.21),
    ("beta(30, 900*t", lambda t: stats.beta(30, 900 * t), 0.8, 0.81),
    ("gamma(3*t, 2", lambda t: stats.gamma(3 * t, 0, 0.5), 500, 505),
    ("gamma(900*t, 2", lambda t: stats.gamma(900 * t, 0, 0.5), 80, 81),
    ("inverse_gamma(3*t, 9000", lambda t: stats.invgamma(3 * t, 0, 9000), 9, 9.1),
    ("inverse_gamma(900*t, 2", lambda t: stats.invgamma(900 * t, 0, 2), 0.02, 0.0202),
    ("exponential(t", lambda t: stats.expon(0, 1 / t), 900, 903),
    ("weibull(400*t, 20", lambda t: stats.weibull_min(400 * t, 0, 20), 2, 2.02),
    ("poisson(2000*t", lambda t: stats.poisson(2000 * t), 300, 304),
    ("poisson(t", lambda t: stats.poisson(t), 300, 304),
    ("binomial(5000, t/2", lambda t: stats.binom(5000, t / 2), 900, 904),
    ("negative_binomial(3000*t, 900", lambda t: stats.nbinom(900, 900 / (900 + 3000 * t)), 200, 204),
    # These do not underflow, but the survival function is 1 to rounding.
    ("half_cauchy(1e18*t", lambda t: stats.halfcauchy(0, 1e18 * t), 1, 4),
    ("half_normal(1e18*t", lambda t: stats.halfnorm(0, 1e18 * t), 1, 4),
]


def prepared(line, **columns):
    program, scope = Program(), Scope(dict.fromkeys(columns, ValueShape(rows=True)))
    program.add("t", parse("normal(0, 1)"), scope)
    program.add("y", parse(line), scope)
    values = {name: np.reshape(column, (1, -1, 1)).astype(float) for name, column in columns.items()}
    n = len(columns["y"])
    return program, Batch(np.arange(1), n, values, frozenset(columns), np.ones((1, n, 1), bool))


def log_mass(distribution, low, high):
    """Gauss-Legendre quadrature, or a sum, in logarithms."""
    if hasattr(distribution.dist, "logpmf"):
        return special.logsumexp(distribution.logpmf(np.arange(low, high + 1)))
    nodes, weights = special.roots_legendre(200)
    half = (high - low) / 2
    return special.logsumexp(distribution.logpdf(low + half * (nodes + 1)), b=weights * half)


def with_slope(function, t):
    return function(t), (function(t + 1e-6) - function(t - 1e-6)) / 2e-6


def log_likelihood_at_one(program, batch):
    """The value of the uncompiled graph, less its prior."""
    slots = Slots(program)
    leaves = Leaves(build_model(slots, slots.data(batch, 0)), ["t"], constants=False)
    graphs = leaves.graphs()
    function = interpreted([*graphs.values, *graphs.data], [graphs.logp])
    with np.errstate(all="ignore"):
        return float(function(np.array(1.0), *leaves.data())[0]) - stats.norm.logpdf(1)


@pytest.mark.parametrize(("line", "distribution", "low", "high"), FAR_OUT, ids=[case[0] for case in FAR_OUT])
def test_an_interval_far_in_a_tail(line, distribution, low, high):
    frozen, middle = distribution(1.0), (low + high) / 2
    if hasattr(frozen.dist, "logpmf"):
        program, batch = prepared(f"{line}, lower={low}, upper={high})", y=[middle])
        expected = frozen.logpmf(middle) - log_mass(frozen, low, high)
    else:
        program, batch = prepared(
            f"{line}, lower={low}, upper={high}, event=seen)", y=[middle] * 2, seen=[1, 0]
        )
        expected = frozen.logpdf(middle) + log_mass(frozen, middle, high) - 2 * log_mass(frozen, low, high)
    assert log_likelihood_at_one(program, batch) == pytest.approx(expected, abs=1e-7)


CONTINUOUS = [case for case in FAR_OUT if hasattr(case[1](1.0).dist, "logpdf")]


@pytest.mark.parametrize(("line", "distribution", "low", "high"), CONTINUOUS, ids=[x[0] for x in CONTINUOUS])
def test_a_prior_far_in_a_tail(line, distribution, low, high):
    program, scope = Program(), Scope({"y": ValueShape(rows=True)})
    for name, stated in {"t": "normal(0, 1)", "v": f"{line}, lower={low}, upper={high})"}.items():
        program.add(name, parse(stated), scope)
    batch = Batch(np.arange(1), 1, {}, frozenset(), np.ones((1, 1, 1), bool))
    frozen, middle = distribution(1.0), (low + high) / 2
    found = log_density(program, batch, {"t": np.ones((1, 1, 1)), "v": np.full((1, 1, 1), middle)})
    expected = stats.norm.logpdf(1) + frozen.logpdf(middle) - log_mass(frozen, low, high)
    assert found.item() == pytest.approx(expected, abs=1e-7)


def test_a_run_with_a_prior_far_in_a_tail_agrees_with_quadrature(quick_run):
    """With one count of 60, the posterior is gamma(62, 2) above 50."""
    model = {"rate": "gamma(2, 1, lower=50)", "y": "poisson(rate)"}
    study = {"seed": 1, "scenarios": {"n": 1}, "generate": {"y": "60 + 0*row"}, "estimands": {"rate": 50}}
    results = quick_run(study | {"analyses": {"main": {"model": model}}}, replicates=2)
    mean = 31 * stats.gamma.sf(100, 63) / stats.gamma.sf(100, 62)
    summary = results.summary.set_index(["quantity", "measure"])["value"]
    assert summary["converged", "rate"] == 1
    assert summary["rate", "mean"] == pytest.approx(mean, abs=0.06)  # 4 errors of NUTS, at an SD of 1.2


def test_a_compiled_inverse_gamma_below_an_upper_limit_has_a_density_and_a_slope_at_any_scale():
    program, batch = prepared("inverse_gamma(3, exp(t), upper=240, event=seen)", y=[200, 220], seen=[1, 0])
    likelihood = ProgramTarget(program).load(batch, 0).without_priors()

    def expected(t):
        """With a shape of 3, F(y) = exp(-x) (1 + x + x^2/2) at x = scale / y."""
        censored, limit = (np.log1p(x + x**2 / 2) - x for x in np.exp(t) / np.array([220, 240]))
        density = stats.invgamma.logpdf(200, 3, 0, np.exp(t))
        return density + np.log1p(-np.exp(censored - limit)) - limit

    for t in (4.0, 7.0, 10.0, 11.9, 12.5, 15.0):
        (value,), ((slope,),) = densities(likelihood, np.array([[t]]))
        assert (value, slope) == pytest.approx(with_slope(expected, t), rel=1e-6)


def test_the_check_against_pymc_does_not_interpret_a_series_row_by_row(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("a series was summed in Python, which takes minutes on a hundred rows")

    monkeypatch.setattr(ScalarLoop, "perform", refuse)
    times = np.linspace(0.5, 9, 100)
    program, batch = prepared("gamma(exp(t), 2, event=seen)", y=times, seen=np.zeros(100))
    slots = Slots(program)
    leaves = Leaves(build_model(slots, slots.data(batch, 0)), ["t"], constants=False)
    value, slope = interpreted(*plain_graph(leaves.graphs()))(np.array([1.0]), *leaves.data())

    def expected(t):
        return stats.gamma(np.exp(t), 0, 0.5).logsf(times).sum() + stats.norm.logpdf(t)

    assert (float(value), slope[0]) == pytest.approx(with_slope(expected, 1.0), rel=1e-6)
