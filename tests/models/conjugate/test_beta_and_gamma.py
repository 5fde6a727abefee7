"""Beta and gamma parameters and their contrasts, against closed forms and SciPy's integration."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import parse

from .fitted import LEVELS, Fitted, binary, quad, summary_of, two_arms

# Each estimand: the p1 at which it equals c, given p0, and whether it rises with p1.
CONTRASTS = {
    "p1 - p0": (lambda c, p: p + c, True),
    "1 - p1/p0": (lambda c, p: (1 - c) * p, False),
    "log(p1) - log(p0)": (lambda c, p: np.exp(c) * p, True),
    "(p1/(1 - p1)) / (p0/(1 - p0))": (lambda c, p: c * p / (1 - p + c * p), True),
    "2 * (logit(p0) - logit(p1)) + 1": (lambda c, p: special.expit(special.logit(p) - (c - 1) / 2), False),
    "(p1 - p0) / (1 - p0)": (lambda c, p: p + c * (1 - p), True),
    "sqrt(p0) - sqrt(p1)": (lambda c, p: max(p**0.5 - c, 0) ** 2, False),
}
TRIALS = [
    ((4, 13), (20, 40), 1),
    ((0, 0), (5, 9), 0.5),
    ((3, 2500), (3, 5000), 0.5),
    ((900, 0), (3000, 2), 1),
]


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(("events", "sizes", "shape"), TRIALS)
@pytest.mark.parametrize("source", CONTRASTS)
def test_contrasts_of_two_proportions(source, events, sizes, shape):
    """P(contrast < c) is the mean, over p0's quantiles u, of P(p1 is under its boundary)."""
    fitted, (boundary, rising) = binary(events, sizes, f"beta({shape}, {shape})"), CONTRASTS[source]
    control, treated = ((shape + y, shape + n - y) for y, n in zip(events, sizes, strict=True))
    breaks = special.expit(np.linspace(-12, 12, 49))
    for level, quantile in zip(LEVELS, fitted.summary(source)[2:], strict=True):

        def given(u, c=quantile):
            return special.betainc(*treated, np.clip(boundary(c, special.betaincinv(*control, u)), 0, 1))

        assert quad(given, 0, 1, breaks) == pytest.approx(level if rising else 1 - level, abs=1e-6)
        assert fitted.chance(f"{source} > {quantile}") == pytest.approx(1 - level, abs=1e-6)


@pytest.mark.parametrize("a", [0.01, 0.5, 1, 1.2, 2, 2.5, 40])
def test_moments_of_a_ratio_exist_only_when_they_should(a):
    """For p ~ Beta(a, b), E(1 / p) = (a + b - 1) / (a - 1), and the cumulants of log(p) are polygammas."""
    fitted = binary((0, 3), (10, 10), control=f"beta({a}, 1)")
    first = (a + 10) / (a - 1) / 3 if a > 1 else np.nan
    second = (a + 10) * (a + 9) / ((a - 1) * (a - 2)) * stats.beta(4, 8).moment(2) if a > 2 else np.nan
    summary = fitted.summary("p1 / p0")
    assert summary[:2] == pytest.approx([first, (second - first**2) ** 0.5], rel=1e-6, nan_ok=True)
    assert fitted.describe("p1 / p0").unreliable.item() == (a <= 1)
    assert fitted.chance(f"p1 / p0 < {summary[3]}") == pytest.approx(0.5, abs=1e-6)
    logged = [special.polygamma(k, [4, 12, a, a + 11]) for k in (0, 1)]
    expected = [logged[0] @ [1, -1, -1, 1], (logged[1] @ [1, -1, 1, -1]) ** 0.5]
    assert fitted.summary("log(p1 / p0)")[:2] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("n", [100, 100_000])
def test_extreme_data_do_not_reverse_a_rule(n):
    fitted = binary([(0.2 * n, 0.9 * n), (0.9 * n, 0.2 * n), (0, n), (n, 0)], (n, n))
    for source in ("p1 > p0", "p1 - p0 > 0.1", "p0 / p1 < 1", "p1^2 > p0^2 + 0.01"):
        assert fitted.posterior.probability(parse(source))[0][:, 0] == pytest.approx([1, 0, 1, 0], abs=1e-12)


@pytest.mark.parametrize("events", [0, 10])
def test_mass_beyond_floating_point_is_not_lost(events):
    fitted = binary((events, events), (10, 10), "beta(0.001, 0.001)")
    assert fitted.chance("p1 > p0") == pytest.approx(0.5, abs=1e-6)
    mean, sd, low, median, high = fitted.summary("logit(p1) - logit(p0)")
    assert sd == pytest.approx((2 * special.polygamma(1, [0.001, 10.001]).sum()) ** 0.5)
    assert [mean, median, low + high] == pytest.approx([0, 0, 0], abs=1e-5 * sd)
    assert high == pytest.approx(1000 * np.log(20), rel=1e-5)


@pytest.mark.parametrize("deaths", [(30, 20), (0, 4), (0, 0)])
def test_a_hazard_ratio(deaths):
    data = two_arms(deaths, (40, 60))
    model = dict.fromkeys(("h0", "h1"), "gamma(0.01, 0.01)") | {"t": "exponential([h0, h1][arm], event=y)"}
    fitted, (a0, a1) = Fitted(model, t=np.full(100, 2), **data), np.add(deaths, 0.01)
    shift = np.log(80.01 / 120.01)
    mean, sd, *quantiles = fitted.summary("log(h1 / h0)")
    assert mean == pytest.approx(special.digamma(a1) - special.digamma(a0) + shift, abs=1e-6 * sd)
    assert sd == pytest.approx(special.polygamma(1, [a0, a1]).sum() ** 0.5)
    tails = [special.betainc(a1, a0, special.expit(quantiles[0] - shift))]
    tails += [special.betainc(a0, a1, special.expit(shift - quantiles[2]))]
    assert tails == pytest.approx([0.025, 0.025])
    below = special.betainc(a1, a0, special.expit(-shift))
    assert [fitted.chance("h1 < h0"), fitted.chance("h1 / h0 < 1")] == pytest.approx([below, below], abs=1e-6)


def test_a_difference_in_survival():
    model = {"h": "gamma(2, 1, size=2)", "t": "exponential(h[arm], event=y)"}
    fitted = Fitted(model, t=np.full(30, 3), **two_arms((9, 4), (15, 15)))
    source, (control, treated) = "exp(-5*h[1]) - exp(-5*h[0])", (stats.gamma(a, 0, 1 / 46) for a in (11, 6))
    assert fitted.summary(source)[0] == pytest.approx((46 / 51) ** 6 - (46 / 51) ** 11)
    expected = quad(lambda h: control.pdf(h) * treated.cdf(-np.log(0.1 + np.exp(-5 * h)) / 5), 0, 2)
    assert fitted.chance(f"{source} > 0.1") == pytest.approx(expected, abs=1e-6)


def test_vaccine_efficacy_and_its_stopping_boundaries():
    model = {"theta": "beta(0.700102, 1)", "y": "bernoulli(theta)", "ve": "1 - theta/(1 - theta)"}
    for n, limit, most in (
        (32, 0.995, 6),
        (62, 0.995, 15),
        (92, 0.995, 25),
        (120, 0.995, 35),
        (164, 0.986, 53),
    ):
        fitted = Fitted(model, y=np.arange(n) < np.arange(n + 1)[:, None])
        assert np.flatnonzero(fitted.chance("ve > 0.3") > limit).tolist() == list(range(most + 1))
    odds = stats.betaprime(0.700102, 165)
    assert fitted.summary("ve") == pytest.approx([1 - odds.mean(), odds.std(), *(1 - odds.isf(LEVELS))])
    assert np.flatnonzero(fitted.describe("ve").unreliable).tolist() == [164]


INFORMATIVE = [0.0007, 0.0165, 0.0606, 0.1335, 0.2610, 0.4488], [-0.0310, 0.1952]
ROBUSTIFIED = [0.0007, 0.0164, 0.0540, 0.0967, 0.1143, 0.0926], [-0.0300, 0.0687]


@pytest.mark.parametrize(
    ("prior", "success", "bias"),
    [
        ("beta(4, 16)", *INFORMATIVE),
        ("mixture([1, 0], [beta(4, 16), beta(1, 1)])", *INFORMATIVE),
        ("mixture([0.9, 0.1], [beta(4, 16), beta(1, 1)])", *ROBUSTIFIED),
    ],
)
def test_borrowing_by_enumeration(prior, success, bias):
    outcomes = np.array(list(np.ndindex(21, 41)))
    fitted, rates = binary(outcomes, (20, 40), control=prior), np.arange(1, 7)[:, None, None] / 10
    chances = stats.binom.pmf(outcomes, (20, 40), rates).prod(-1)
    assert chances @ (fitted.chance("p1 - p0 > 0") > 0.975) == pytest.approx(success, abs=5.1e-5)
    assert (chances @ fitted.describe("p1 - p0").mean[:, 0])[[0, -1]] == pytest.approx(bias, abs=5.1e-5)


def test_a_mixture_with_a_spike():
    fitted = binary((6, 9), (20, 20), control="mixture([0.5, 0.5], [beta(3e4, 7e4), beta(1, 1)])")
    weights = special.softmax(
        [special.betaln(a + 6, b + 14) - special.betaln(a, b) for a, b in ((3e4, 7e4), (1, 1))]
    )

    def below(c):
        shapes = ((30_006, 70_014), (7, 15))
        return weights @ [
            quad(lambda u, s=s: special.betainc(10, 12, np.clip(c + special.betaincinv(*s, u), 0, 1)), 0, 1)
            for s in shapes
        ]

    assert fitted.summary("p1 - p0")[2] == pytest.approx(
        optimize.brentq(lambda c: below(c) - 0.025, -1, 1), abs=1e-6
    )


def test_vectors_and_remembered_answers_follow_each_trial_s_values():
    model = {"p": "beta(hyper, 1, size=2)", "y": "bernoulli(p[arm])"}
    first = Fitted(model, per_trial={"hyper": 1, "k": 1}, **two_arms((2, 5), (8, 8)))
    second = Fitted(
        model, per_trial={"hyper": [1, 1, 3], "k": [1, 2, 2]}, engine=first.engine, **two_arms((2, 5), (8, 8))
    )
    for fitted, hyper, k in ((first, 1, 1), (second, np.c_[[1, 1, 3]], np.c_[[1, 2, 2]])):
        exact = stats.beta(np.add(hyper, [2, 5]), [7, 4])
        assert fitted.chance("p * k > [0.3, 0.6]") == pytest.approx(exact.sf(np.divide([0.3, 0.6], k)))
        assert fitted.chance("p > k / 4") == pytest.approx(exact.sf(k / 4))
        assert fitted.describe("p * k").mean.squeeze() == pytest.approx(exact.mean() * k)
    against_control, error = first.posterior.probability(parse("p > p[0]"))
    assert against_control[0, 0] == 0
    assert (against_control[0, 1], error[0, 1]) == (first.chance("p[1] > p[0]"), 0)


@pytest.mark.parametrize(
    "source", ["p1 * (1 - p1)", "(p1 - p0)^2", "maximum(p0, p1)", "1 / (p1 - p0)", "mean(p1 * (arm + p0))"]
)
def test_what_is_not_monotone_takes_draws(source):
    fitted = binary((4, 6), (10, 10))
    described, rng = fitted.describe(source), np.random.default_rng(0)
    values = {
        "p0": rng.beta(5, 7, (10**5, 1, 1)),
        "p1": rng.beta(7, 5, (10**5, 1, 1)),
        "arm": np.array([[[0.0], [1]]]),
    }
    assert described.error.item() > 0
    assert (evaluate(parse(source), values) < described.quantiles[1].item()).mean() == pytest.approx(
        0.5, abs=0.035
    )


def test_a_pole_outside_the_bulk_still_leaves_no_mean():
    fitted = binary((20, 180), (200, 200))
    assert fitted.describe("1 / (p1 - p0)").unreliable.item()
    assert fitted.summary("1 / (p1 - p0)")[2:] == pytest.approx(1 / fitted.summary("p1 - p0")[:1:-1])


def test_an_event_with_no_exposure_fails():
    fitted = Fitted(
        {"r": "gamma(1, 1)", "y": "poisson(r * t)"}, y=[[0, 2], [1, 2], [0, 2]], t=[[0, 1], [0, 1], [-1, 3]]
    )
    assert sorted(fitted.info.failed) == [1, 2]
    assert fitted.summary("r") == pytest.approx(summary_of(stats.gamma(3, 0, 1 / 2)))
