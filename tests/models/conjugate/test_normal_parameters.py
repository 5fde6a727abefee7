"""Normal parameters and functions of them, against closed forms and SciPy's integration."""

import numpy as np
import pytest
from scipy import special, stats

from .fitted import LEVELS, Fitted, quad, summary_of


def test_shrinkage_has_its_closed_form():
    arm, y = np.tile([0, 1], 50), np.random.default_rng(0).normal(10, 4, 100)
    fitted = Fitted({"a": "normal(0, 1e6)", "b": "normal(0, 2)", "y": "normal(a + b*arm, 4)"}, arm=arm, y=y)
    share = 4 / (4 + 0.64)
    exact = stats.norm(share * (y[1::2].mean() - y[::2].mean()), (share * 0.64) ** 0.5)
    assert fitted.summary("b") == pytest.approx(summary_of(exact), abs=1e-8)
    assert fitted.summary("mean(a + b*arm) - a") == pytest.approx(np.array(summary_of(exact)) / 2)
    assert fitted.summary("exp(-b)") == pytest.approx(
        summary_of(stats.lognorm(exact.std(), 0, np.exp(-exact.mean())))
    )
    assert fitted.chance("b > [0, 1]") == pytest.approx(exact.sf([0, 1]))
    assert fitted.chance("a + b <= a + mean(y)/10") == pytest.approx(exact.cdf(y.mean() / 10))
    assert fitted.chance("expit(b) > 0.6") == pytest.approx(exact.sf(special.logit(0.6)))
    assert fitted.chance("-1 < b < 0.5") == pytest.approx(exact.cdf(0.5) - exact.cdf(-1))
    assert fitted.chance("1 < b and b < 0") == 0
    assert fitted.chance("not abs(b) < 1") == pytest.approx(exact.sf(1) + exact.cdf(-1))
    assert fitted.describe("b", ()).quantiles.shape == (0, 1, 1)


@pytest.mark.parametrize("sd", ["1", "s"])
def test_vague_priors_large_means_and_collinear_columns(sd):
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 40))
    model = dict.fromkeys("abc", "normal(0, 1e9)") | {"y": f"normal(a + b*x + c*2*x, {sd})"}
    model = ({"s": "lognormal(0, 1e5)"} if sd == "s" else {}) | model
    fitted, line = Fitted(model, x=x, y=1e6 + noise), stats.linregress(x, noise)
    exact = (
        stats.t(38, line.slope, line.stderr) if sd == "s" else stats.norm(line.slope, (40 * x.var()) ** -0.5)
    )
    assert fitted.summary("b + 2*c") == pytest.approx(summary_of(exact), abs=1e-6)
    assert fitted.summary("2*b - c")[1] == pytest.approx(5**0.5 * 1e9, rel=1e-6)


@pytest.mark.parametrize("weight", [0, 0.8, 1])
def test_a_normal_mixture(weight):
    model = {"m": f"mixture([{weight}, {1 - weight}], [normal(0, 0.1), normal(0, 3)])", "y": "normal(m, 0.5)"}
    fitted = Fitted(model, y=[1.2])

    def mass(low, power=0):
        def density(m):
            prior = weight * stats.norm.pdf(m, 0, 0.1) + (1 - weight) * stats.norm.pdf(m, 0, 3)
            return m**power * prior * stats.norm.pdf(1.2, m, 0.5)

        return quad(density, low, 6, [max(low, 0)])

    mean, _, *quantiles = fitted.summary("m")
    assert mean == pytest.approx(mass(-4, 1) / mass(-4))
    assert [1 - mass(q) / mass(-4) for q in quantiles] == pytest.approx(LEVELS, abs=1e-7)


def test_a_monotone_function_of_two_correlated_normal_parameters():
    arm, y = np.repeat([0, 1], 10), np.linspace(-1, 2, 20)
    fitted = Fitted({"a": "normal(0, 1e5)", "b": "normal(0, 1e5)", "y": "normal(a + b*arm, 1)"}, arm=arm, y=y)
    control, treated = (stats.lognorm(0.1**0.5, 0, np.exp(part.mean())) for part in (y[:10], y[10:]))
    mean, sd, *quantiles = fitted.summary("exp(a + b) - exp(a)")
    assert (mean, sd) == pytest.approx(
        (treated.mean() - control.mean(), np.hypot(treated.std(), control.std()))
    )
    below = [quad(lambda u, q=q: treated.cdf(q + control.ppf(u)), 0, 1) for q in quantiles]
    assert below == pytest.approx(LEVELS, abs=1e-6)
    for source in ("exp(a) * exp(b)", "exp(a/2)^2 * exp(b)"):
        assert fitted.summary(source) == pytest.approx(summary_of(treated), rel=1e-6)
    assert fitted.chance("expit(a + b) > expit(a)") == pytest.approx(fitted.chance("b > 0"), abs=1e-6)
    assert fitted.describe("exp(0 * a)").mean.item() == pytest.approx(1)
