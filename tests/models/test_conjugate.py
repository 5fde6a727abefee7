"""The conjugate engine against closed forms, SciPy's integration and the model's own density."""

import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from calibrant.models.block import Block
from calibrant.models.conjugate import scale
from calibrant.models.conjugate.engine import ConjugateEngine
from calibrant.models.conjugate.recognise import recognise
from calibrant.models.engine import Seeds
from calibrant.study.distributions import DISTRIBUTIONS, by_position, components
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import parse
from calibrant.study.program import Program
from calibrant.study.shapes import Axes, Scope

LEVELS = (0.025, 0.5, 0.975)


class Fitted:
    """A model fitted to columns of shape `(participant,)` or `(replicate, participant)`."""

    def __init__(self, model, mask=None, per_trial=None, engine=None, numbers=None, **columns):
        values = {name: np.atleast_2d(np.asarray(x, float))[..., None] for name, x in columns.items()}
        scope = Scope(dict.fromkeys(columns, Axes(rows=True)) | dict.fromkeys(per_trial or {}, Axes()))
        values |= {name: np.reshape(x, (-1, 1, 1)).astype(float) for name, x in (per_trial or {}).items()}
        self.program = Program()
        for name, line in model.items():
            self.program.add(name, by_position(parse(line)), scope)
        count, n = (max(value.shape[axis] for value in values.values()) for axis in (0, 1))
        mask = np.ones((1, n, 1), bool) if mask is None else np.atleast_2d(mask)[..., None]
        numbers = np.arange(count) if numbers is None else np.array(numbers)
        self.block = Block(numbers, n, values, frozenset(columns), mask)
        self.engine = engine or ConjugateEngine(
            self.program, pickle.loads(pickle.dumps(recognise(self.program)))
        )
        self.posterior, self.info = self.engine.fit(self.block, Seeds((1,)))

    def describe(self, source, levels=LEVELS):
        return self.posterior.describe(self.program.inline(parse(source)), levels)

    def summary(self, source):
        """The first replicate's mean, SD and quantiles, which must be exact."""
        found = self.describe(source)
        assert not found.error.any()
        return np.array([found.mean[0, 0], found.sd[0, 0], *found.quantiles[:, 0, 0]])

    def chance(self, source):
        probability, error = self.posterior.probability(self.program.inline(parse(source)))
        assert not error.any()
        return probability.squeeze()


def two_arms(events, sizes):
    arm = np.repeat([0, 1], sizes)
    within = np.concatenate([np.arange(size) for size in sizes])
    return {"arm": arm, "y": within < np.atleast_2d(events)[:, arm]}


def binary(events, sizes, prior="beta(1, 1)", control=None):
    model = {"p0": control or prior, "p1": prior, "y": "bernoulli(where(arm == 1, p1, p0))"}
    return Fitted(model, **two_arms(events, sizes))


def quad(function, low, high, points=None):
    return integrate.quad(function, low, high, points=points, epsabs=1e-11, epsrel=1e-10, limit=500)[0]


def summary_of(distribution):
    return [distribution.mean(), distribution.std(), *distribution.ppf(LEVELS)]


# Every family, against the density that the model states


def stated_density(call, x, values, event=None):
    if call.function == "mixture":
        weights = evaluate(call.args[0], values)
        parts = [
            weights[..., [k]] * np.exp(stated_density(c, x, values)) for k, c in enumerate(components(call))
        ]
        return np.log(sum(parts))
    args = [evaluate(arg, values) for arg in call.args]
    frozen = (
        stats.bernoulli(*args) if call.function == "bernoulli" else DISTRIBUTIONS[call.function].frozen(*args)
    )
    density = frozen.logpmf(x) if DISTRIBUTIONS[call.function].support.discrete else frozen.logpdf(x)
    return density if event is None else np.where(evaluate(event, values), density, frozen.logsf(x))


def stated_posterior(fitted, draws):
    values = {name: value[:, None] for name, value in fitted.block.values.items()}
    values |= {name: value[:, :, None] for name, value in draws.items()}
    terms = [
        stated_density(p.distribution, values[name], values) for name, p in fitted.program.priors.items()
    ]
    for line in fitted.program.likelihoods:
        term = stated_density(line.distribution, evaluate(line.observed, values), values, line.event)
        term = term * (evaluate(line.weight, values) if line.weight else 1)
        terms.append(np.where(fitted.block.mask[:, None], term, 0) if line.axes.rows else term)
    return sum(term.sum((-2, -1)) for term in terms)


LINE = {"a": "normal(0, 10)", "b": "normal(1, 2)"}
ROBUST = "mixture([0.7, 0.3], [normal(0, 0.2), normal(1, 3)]"
MODELS = {
    "known SD": LINE | {"y": "normal(3 + a - b*x/2, 1 + t, weight=w)"},
    "vectors": {"m": "normal(0, 3)", "u": "normal(m, [1, 2, 3], size=3)", "b": "normal(hyper, 1, size=2)",
                "y": "normal(u[g] + total(b * [x, t]), 2)"},
    "many": {"u": "normal(0, 2, size=12)", "y": "normal(cumulative(u)[g + 4*arm], 1)"},
    "many, unknown SD": {"s": "half_normal(2)", "u": "normal(0, 2, size=12)",
                         "y": "normal(u[g] + u[11]*x + u[0], s, weight=9*w)"},
    "total of a scalar": LINE | {"y": "normal(total(a + [x, t, b]), 1)"},
    "history": LINE | {"y": "normal(where(arm, a, b), 1)",
                       "old": "normal(a, 0.5, observed=[1, 2, 0], weight=0.3)"},
    "normal mixtures": {"a": ROBUST + ")", "u": ROBUST + ", size=3)", "y": "normal(a*x + u[g], 2)"},
    "half-Cauchy": {"s": "half_cauchy(hyper)"} | LINE | {"y": "normal(a + b*x, s*sqrt(t), weight=w)"},
    "NIG": {"v": "inverse_gamma(2, 3)", "a": "normal(1, 3*sqrt(v))", "y": "normal(a, sqrt(v))"},
    "precision": LINE | {"k": "gamma(0.001, 0.001)", "y": "normal(a + b*arm, 1/sqrt(k))"},
    "log SD": LINE | {"l": "student_t(4, 0, 1)", "y": "normal(a + b*arm, exp(l))"},
    "bounded SD": LINE | {"s": "uniform(0, 1.2)", "y": "normal(a + b*arm, s)"},
    "truncated SD": LINE | {"s": "normal(1, 1, lower=1.5)", "y": "normal(a + b*arm, s)"},
    "SD alone": {"s": "weibull(2, 1)", "y": "normal(0, s)"},
    "mixed SD": {"s": "mixture([0.3, 0.2, 0.5], [lognormal(0, 0.1), exponential(1), half_normal(3)])",
                 "a": "mixture([0.5, 0.5], [normal(0, s), normal(1, 0.3)])", "y": "normal(a, s)"},
    "commensurate": {"tau": "half_normal(1)", "old": "normal(0, 100)", "new": "normal(old, tau)",
                     "h": "normal(old, 0.2, observed=0.5)", "y": "normal(new, 1)"},
    "binomial": {"p": "beta([1, 2, 0.7], hyper)", "c": "binomial(c + g, p[g], weight=w)",
                 "old": "binomial([20, 9, 4], p, observed=[3, 0, 4], weight=0.5)"},
    "beta mixture": {"p": "mixture([0.8, 0.2], [beta(4, 16), uniform(0, 1)], size=2)",
                     "arm": "bernoulli(where(g == 2, 0.5, p[g % 2]))"},
    "Poisson": {"r": "mixture([0.5, 0.5], [gamma(9, 3), exponential(0.2)], size=2)",
                "c": "poisson(t * r[arm] / 2)"},
    "three families": {"h": "gamma(2, 1)", "p": "uniform(0, 1)", "m": "normal(0, 1)", "y": "normal(m, 1)",
                       "arm": "bernoulli(p)", "t": "exponential(h * (1 + g), event=arm, weight=w)"},
}  # fmt: skip


def simulated(count=3, n=14):
    rng, shape = np.random.default_rng(3), (count, n)
    columns = {"x": rng.normal(size=shape), "y": rng.normal(1, 1.3, shape), "t": rng.exponential(size=shape)}
    columns |= {name: rng.integers(0, top, shape) for name, top in (("arm", 2), ("g", 3), ("c", 5), ("w", 4))}
    mask = rng.random(shape) < 0.8
    return {name: np.where(mask, x, np.nan) for name, x in columns.items()}, mask


@pytest.mark.parametrize("name", MODELS)
def test_the_solved_density_is_the_stated_one(name):
    columns, mask = simulated()
    fitted = Fitted(MODELS[name], mask, {"hyper": [1, 2, 3]}, **columns)
    draws = fitted.posterior.sample(30)
    assert not fitted.info.failed
    assert np.ptp(fitted.posterior.log_density(draws) - stated_posterior(fitted, draws), axis=1).max() < 1e-7


@pytest.mark.parametrize("name", MODELS)
def test_draws_and_exact_answers_agree(name):
    columns, mask = simulated()
    fitted, count = Fitted(MODELS[name], mask, {"hyper": [1, 2, 3]}, **columns), 20_000
    for parameter, draws in fitted.posterior.sample(count).items():
        exact = fitted.describe(parameter)
        assert not exact.error.any()
        assert (abs(draws.mean(1) - exact.mean) < 4.5 * exact.sd / count**0.5).all()
        for level, quantile in zip(LEVELS, exact.quantiles, strict=True):
            assert (
                abs((draws < quantile[:, None]).mean(1) - level).max()
                < 4.5 * (level * (1 - level) / count) ** 0.5
            )


@pytest.mark.parametrize("name", MODELS)
def test_a_replicate_ignores_its_neighbours_even_if_they_are_broken(name):
    columns, mask = simulated()
    broken = {key: np.vstack([np.full_like(x[0], np.nan), x[1], -x[2] * (key != "g" and key != "arm")])
              for key, x in columns.items()}  # fmt: skip
    together = Fitted(MODELS[name], mask, {"hyper": [1, 2, -3]}, **broken)
    alone = Fitted(
        MODELS[name], mask[1], {"hyper": [2]}, numbers=[1], **{k: x[1] for k, x in columns.items()}
    )
    assert 0 in together.info.failed
    assert 1 not in together.info.failed
    for parameter, draws in alone.posterior.sample(5).items():
        assert together.posterior.sample(5)[parameter][1] == pytest.approx(draws[0])
        for source in (parameter, f"abs({parameter})"):
            assert together.describe(source).quantiles[:, 1] == pytest.approx(
                alone.describe(source).quantiles[:, 0]
            )


# Normal models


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


@pytest.mark.parametrize("n", [1, 2, 3, 8, 30, 200, 100_000])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e7])
def test_normal_inverse_gamma_gives_student_t(n, unit):
    y = np.random.default_rng(n).normal(3, 2, n) * unit
    model = {"v": f"inverse_gamma(0.5, {unit**2})", "m": "normal(0, 2*sqrt(v))", "y": "normal(m, sqrt(v))"}
    fitted, k, shape = Fitted(model, y=y), n + 0.25, (1 + n) / 2
    scale = unit**2 + (n * y.var() + n / (4 * k) * y.mean() ** 2) / 2
    mean = stats.t(2 * shape, y.sum() / k, (scale / shape / k) ** 0.5)
    for source, exact in (("m", mean), ("v", stats.invgamma(shape, 0, scale))):
        expected = np.nan_to_num(summary_of(exact), nan=np.nan, posinf=np.nan)
        assert fitted.summary(source) == pytest.approx(
            expected, rel=1e-6, abs=1e-6 * expected[3], nan_ok=True
        )
    assert fitted.chance(f"m > {2 * unit}") == pytest.approx(mean.sf(2 * unit), abs=1e-7)
    assert fitted.chance(f"sqrt(v) < {2 * unit}") == pytest.approx(
        stats.invgamma.cdf(4 * unit**2, shape, 0, scale), abs=1e-6
    )


def on_grid(log_posterior, w, means, sds, fitted, source):
    """Check a linear form against a fine trapezoid rule over the logarithm of the scale."""
    weights = special.softmax(log_posterior + np.log(np.r_[0.5, np.ones(len(w) - 2), 0.5]))
    mean, sd, *quantiles = fitted.summary(source)
    assert sd == pytest.approx((weights @ (sds**2 + (means - weights @ means) ** 2)) ** 0.5, rel=1e-6)
    assert mean == pytest.approx(weights @ means, abs=1e-6 * sd)
    assert [weights @ special.ndtr((q - means) / sds) for q in quantiles] == pytest.approx(LEVELS, abs=1e-6)
    mean = weights @ np.exp(w)
    assert fitted.summary("s")[:2] == pytest.approx(
        [mean, (weights @ (np.exp(w) - mean) ** 2) ** 0.5], rel=1e-6
    )
    return weights


@pytest.mark.parametrize(
    ("n", "centre", "upper"), [(10, 7.7, 1e9), (400, 56.2, 1e9), (20, 1e6, 1e12), (9, 1, 0.8)]
)
def test_an_unknown_sd_under_conflict(n, centre, upper):
    y = stats.zscore(np.random.default_rng(0).normal(size=n)) + centre
    fitted = Fitted({"s": f"half_cauchy(5, upper={upper})", "m": "normal(0, 1)", "y": "normal(m, s)"}, y=y)
    w = np.linspace(-5, np.log(upper), 200_001)
    v = np.exp(2 * w) / n
    log_posterior = stats.halfcauchy.logpdf(np.exp(w), 0, 5) + (2 - n) * w - 1 / (2 * v)
    log_posterior += stats.norm.logpdf(centre, 0, np.sqrt(1 + v))
    weights = on_grid(log_posterior, w, centre / (1 + v), np.sqrt(v / (1 + v)), fitted, "m")
    if n in (10, 400):
        assert 1e-3 < weights[w < 1].sum() < 0.999, "the case should have two modes"


def test_the_prior_of_an_sd_needs_only_its_row_in_the_table_of_distributions(monkeypatch):
    def described():
        return Fitted(MODELS["mixed SD"], y=np.arange(5.0)).posterior.describe(parse("s"), [0.1]).quantiles

    quick = described()
    monkeypatch.setattr(scale, "LOG_DENSITIES", {})
    np.testing.assert_allclose(described(), quick, rtol=1e-9)


@pytest.mark.parametrize("spread", [0.5, 1, 2])
@pytest.mark.parametrize("n", [3, 11])
def test_an_unknown_sd_with_mixture_priors(n, spread):
    y = stats.zscore(np.arange(n)) * spread + 1
    fitted, w = Fitted(MODELS["mixed SD"], y=y), np.linspace(-8, 6, 14_001)
    s = np.exp(w)
    prior = 0.3 * stats.lognorm.pdf(s, 0.1) + 0.2 * stats.expon.pdf(s) + 0.5 * stats.halfnorm.pdf(s, 0, 3)
    w, s, prior, centre = *(np.tile(x, 2) for x in (w, s, prior)), np.repeat([0, 1], len(w))
    before, noise = np.where(centre, 0.09, s**2), s**2 / n
    log_posterior = np.log(prior) + (2 - n) * w - spread**2 / (2 * noise)
    log_posterior += stats.norm.logpdf(1, centre, np.sqrt(before + noise))
    share = before / (before + noise)
    on_grid(log_posterior, w, centre + share * (1 - centre), np.sqrt(share * noise), fitted, "a")


def test_an_unknown_sd_between_groups():
    y, se = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18.0]])
    model = {"s": "half_cauchy(5)", "m": "normal(0, 5)", "u": "normal(m, s, size=8)", "y": "normal(u[g], se)"}
    w = np.linspace(-25, 12, 20_001)
    precisions = 1 / (se**2 + np.exp(2 * w)[:, None])
    total = precisions.sum(1) + 1 / 25
    means = precisions @ y / total
    log_posterior = stats.halfcauchy.logpdf(np.exp(w), 0, 5) + w
    log_posterior += (np.log(precisions).sum(1) - np.log(total) - precisions @ y**2 + total * means**2) / 2
    on_grid(log_posterior, w, means, total**-0.5, Fitted(model, y=y, se=se, g=np.arange(8)), "m")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_regression_with_an_unknown_sd(seed):
    rng = np.random.default_rng(seed)
    n, sds, noise = rng.choice([4, 7, 20, 1000]), 10 ** rng.uniform(-1, 3, 3), 10 ** rng.uniform(-2, 2)
    design = np.c_[np.ones(n), rng.normal(size=(n, 2)) * 10 ** rng.uniform(-2, 2, 2)]
    y = design @ rng.normal(0, sds * rng.choice([0.1, 1, 8])) + rng.normal(0, noise, n)
    model = {"s": "exponential(1)", "b": f"normal(0, {sds.tolist()})", "y": "normal(total(b * [1, u, v]), s)"}
    left, lengths, right = np.linalg.svd(design * sds, full_matrices=False)
    w, z, loadings = np.linspace(-20, 8, 28_001), y @ left, right[:, 1] * sds[1]
    v = np.exp(2 * w)[:, None]
    log_posterior = (4 - n) * w - np.exp(w) - ((y - left @ z) ** 2).sum() / (2 * v[:, 0])
    log_posterior -= (np.log(v + lengths**2) + z**2 / (v + lengths**2)).sum(1) / 2
    means, variances = lengths * z / (v + lengths**2) @ loadings, v / (v + lengths**2) @ loadings**2
    on_grid(
        log_posterior, w, means, variances**0.5, Fitted(model, y=y, u=design[:, 1], v=design[:, 2]), "b[1]"
    )


@pytest.mark.parametrize("n", [5, 12, 30, 500])
def test_the_exponential_of_a_student_t_has_no_mean_unless_its_tail_is_out_of_reach(n):
    y = stats.zscore(np.arange(n)) * 2
    fitted = Fitted({"l": "normal(0, 1e5)", "m": "normal(0, 1e9)", "y": "normal(m, exp(l))"}, y=y)
    exact = stats.t(n - 1, 0, stats.sem(y))
    mean, _, *quantiles = fitted.summary("exp(m)")
    assert quantiles == pytest.approx(np.exp(exact.ppf(LEVELS)))
    assert mean == pytest.approx(exact.expect(np.exp, lb=-9, ub=9) if n >= 30 else np.nan, nan_ok=True)


SCALE_PRIORS = {  # each with its log density of log(s)
    "half_normal(2)": lambda w: w - np.exp(2 * w) / 8,
    "uniform(0, 1.3)": lambda w: np.where(w <= np.log(1.3), w, -np.inf),
    "lognormal(0.1, 0.01)": lambda w: -(((w - 0.1) / 0.01) ** 2) / 2,
    "lognormal(1.5, 0.2)": lambda w: -(((w - 1.5) / 0.2) ** 2) / 2,
}


@pytest.mark.parametrize("n", [18, 60, 900])
@pytest.mark.parametrize("prior", SCALE_PRIORS)
def test_ordinary_and_awkward_trials_in_one_block(prior, n):
    """Narrow and bounded priors, conflict and a large mean must each turn the short rule down."""
    centres, spreads = np.array([[0.3, 0.3, 4, 12, 60, 3e5], [1, 0.2, 1, 1, 1, 1]])
    y = stats.zscore(np.arange(n)) * spreads[:, None] + centres[:, None]
    origin = np.where(centres > 1e5, 3e5, 0)
    model = {"s": prior, "m": "normal(origin, 1)", "y": "normal(m, s)"}
    found = Fitted(model, per_trial={"origin": origin}, y=y).describe("m - origin")
    edges = np.union1d(np.linspace(-4, 6, 40_001), np.log(1.3) - np.geomspace(1e-9, 0.1, 9001).clip(max=0.1))
    edges = np.union1d(edges, np.log(1.3))
    w = edges[1:] / 2 + edges[:-1] / 2
    v = np.exp(2 * w) / n
    for row, (centre, spread) in enumerate(zip(centres - origin, spreads, strict=True)):
        heights = SCALE_PRIORS[prior](w) + (1 - n) * w - spread**2 / (2 * v)
        weights = special.softmax(
            heights + stats.norm.logpdf(centre, 0, np.sqrt(1 + v)) + np.log(np.diff(edges))
        )
        means, sds = centre / (1 + v), np.sqrt(v / (1 + v))
        below = [weights @ special.ndtr((q - means) / sds) for q in found.quantiles[:, row, 0]]
        assert below == pytest.approx(LEVELS, abs=1e-6)
        assert found.mean[row, 0] == pytest.approx(weights @ means, abs=2e-6 * found.sd[row, 0])


def test_a_prior_that_rises_steeply_across_the_short_rule_turns_it_down():
    n = 20_000
    model = {"s": "lognormal(3, 0.012)", "m": "normal(0, 1000)", "y": "normal(m, s)"}
    w = np.linspace(0, 3, 30_001)
    weights = special.softmax((1 - n) * w - n / 2 * np.exp(-2 * w) - ((w - 3) / 0.012) ** 2 / 2)
    found = Fitted(model, y=stats.zscore(np.arange(n))).summary("m")[1]
    assert found == pytest.approx(np.sqrt(weights @ np.exp(2 * w) / n), rel=1e-6)


def test_a_scale_that_cannot_be_tabulated_gives_no_draws():
    y = stats.zscore(np.arange(200)) / 5
    fitted = Fitted({"s": "beta(0.5, 0.5)", "m": "normal(0, 9)", "y": "normal(m, s)"}, y=y)
    assert fitted.summary("m")[1] == pytest.approx(stats.sem(y), rel=0.01)
    assert np.isnan(fitted.describe("s").quantiles).all()
    assert np.isnan(fitted.describe("m / s").quantiles).all()
    assert np.isnan(fitted.posterior.probability(parse("s > 0.2"))[0]).all()


def test_a_steep_function_of_the_scale():
    fitted = Fitted({"v": "inverse_gamma(3, 3)", "y": "normal(0, sqrt(v))"}, y=[1, -1])
    expected = quad(lambda v: stats.invgamma.pdf(v, 4, 0, 4) / (1 + v**-6), 0, np.inf)
    assert fitted.summary("1 / (1 + v^-6)")[0] == pytest.approx(expected, abs=1e-6)


def test_an_improper_posterior_fails():
    fitted = Fitted(
        {"s": "half_normal(1)", "m": "normal(0, 9)", "y": "normal(m, s)"}, y=[[2, 2, 2], [1, 2, 3]]
    )
    assert list(fitted.info.failed) == [0]
    assert "improper" in fitted.info.failed[0]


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


# Beta and gamma models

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
    found, rng = fitted.describe(source), np.random.default_rng(0)
    values = {
        "p0": rng.beta(5, 7, (10**5, 1, 1)),
        "p1": rng.beta(7, 5, (10**5, 1, 1)),
        "arm": np.array([[[0.0], [1]]]),
    }
    assert found.error.item() > 0
    assert (evaluate(parse(source), values) < found.quantiles[1].item()).mean() == pytest.approx(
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
