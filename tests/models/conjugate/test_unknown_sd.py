"""Normal models with an unknown SD, against closed forms and fine grids over the SD."""

import numpy as np
import pytest
from scipy import special, stats

from calibrant.study.language.expression import parse

from .fitted import LEVELS, MODELS, Fitted, quad, summary_of


@pytest.mark.parametrize("n", [1, 2, 3, 8, 30, 200, 100_000])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e7])
def test_normal_inverse_gamma_gives_student_t(n, unit):
    """The posterior of v is inverse-gamma(shape, scale), and m has the precision k / v given v."""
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


def check_on_grid(fitted, source, log_sd, log_posterior, means, sds):
    """Check a linear form, and the SD `s`, against a fine trapezoid rule over log(s). Give its weights.

    At each point of the grid, the form is normal with these `means` and `sds`.
    """
    trapezoid = np.ones(len(log_sd))
    trapezoid[[0, -1]] = 0.5
    weights = special.softmax(log_posterior + np.log(trapezoid))

    expected_mean = weights @ means
    expected_sd = np.sqrt(weights @ (sds**2 + (means - expected_mean) ** 2))
    mean, sd, *quantiles = fitted.summary(source)
    assert sd == pytest.approx(expected_sd, rel=1e-6)
    assert mean == pytest.approx(expected_mean, abs=1e-6 * sd)
    below = [weights @ special.ndtr((quantile - means) / sds) for quantile in quantiles]
    assert below == pytest.approx(LEVELS, abs=1e-6)

    s = np.exp(log_sd)
    mean_of_s = weights @ s
    sd_of_s = np.sqrt(weights @ (s - mean_of_s) ** 2)
    assert fitted.summary("s")[:2] == pytest.approx([mean_of_s, sd_of_s], rel=1e-6)
    return weights


def sample_with(n, mean, sd):
    """Give n values with exactly this mean and this SD (with divisor n)."""
    return mean + sd * stats.zscore(np.arange(n))


def one_sample_given_sd(s, n, sample_mean, sample_sd, prior_mean, prior_sd):
    """For y ~ normal(m, s) and a normal prior on m, give log p(y | s), and the mean and SD of m given s.

    The sample's variance and mean are independent: the first gives s^-(n - 1) exp(-n sd^2 / (2 s^2)), and
    the second is normal around the prior mean with variance prior_sd^2 + s^2 / n.
    """
    sampling_variance = s**2 / n
    total_variance = prior_sd**2 + sampling_variance
    log_likelihood = -(n - 1) * np.log(s) - n * sample_sd**2 / (2 * s**2)
    log_likelihood += stats.norm.logpdf(sample_mean, prior_mean, np.sqrt(total_variance))
    data_share = prior_sd**2 / total_variance
    mean = prior_mean + data_share * (sample_mean - prior_mean)
    return log_likelihood, mean, np.sqrt(data_share * sampling_variance)


@pytest.mark.parametrize(
    ("n", "centre", "upper"), [(10, 7.7, 1e9), (400, 56.2, 1e9), (20, 1e6, 1e12), (9, 1, 0.8)]
)
def test_an_unknown_sd_under_conflict(n, centre, upper):
    model = {"s": f"half_cauchy(5, upper={upper})", "m": "normal(0, 1)", "y": "normal(m, s)"}
    fitted = Fitted(model, y=sample_with(n, centre, 1))
    log_sd = np.linspace(-5, np.log(upper), 200_001)
    s = np.exp(log_sd)
    log_prior = stats.halfcauchy.logpdf(s, 0, 5) + log_sd
    log_likelihood, means, sds = one_sample_given_sd(s, n, centre, 1, prior_mean=0, prior_sd=1)
    weights = check_on_grid(fitted, "m", log_sd, log_prior + log_likelihood, means, sds)
    if n in (10, 400):
        assert 1e-3 < weights[log_sd < 1].sum() < 0.999, "the case should have two modes"


@pytest.mark.parametrize("high", [0.1, 0.3, 3, 10, 30])
def test_a_posterior_that_is_piled_against_the_bound_of_a_uniform_prior(high):
    """For several of these bounds, exp(log(high)) rounds to just above the bound."""
    model = {"s": f"uniform(0, {high})", "m": "normal(0, 1)", "y": "normal(m, s)"}
    fitted = Fitted(model, y=sample_with(10, 0.5, 2 * high))
    log_sd = np.log(high) + np.linspace(-2, 0, 100_001)
    log_likelihood, means, sds = one_sample_given_sd(
        np.exp(log_sd), 10, 0.5, 2 * high, prior_mean=0, prior_sd=1
    )
    check_on_grid(fitted, "m", log_sd, log_sd + log_likelihood, means, sds)


@pytest.mark.parametrize("spread", [0.5, 1, 2])
@pytest.mark.parametrize("n", [3, 11])
def test_an_unknown_sd_with_mixture_priors(n, spread):
    """The two components of the prior of `a` have equal weights, and their grids are laid end to end."""
    fitted = Fitted(MODELS["mixed SD"], y=sample_with(n, 1, spread))
    log_sd = np.linspace(-8, 6, 14_001)
    s = np.exp(log_sd)
    prior = 0.3 * stats.lognorm.pdf(s, 0.1) + 0.2 * stats.expon.pdf(s) + 0.5 * stats.halfnorm.pdf(s, 0, 3)
    first = one_sample_given_sd(s, n, 1, spread, prior_mean=0, prior_sd=s)
    second = one_sample_given_sd(s, n, 1, spread, prior_mean=1, prior_sd=0.3)
    log_likelihood, means, sds = np.hstack([first, second])
    log_prior = np.tile(np.log(prior) + log_sd, 2)
    check_on_grid(fitted, "a", np.tile(log_sd, 2), log_prior + log_likelihood, means, sds)


def test_an_unknown_sd_between_groups():
    """With the group effects integrated out, y[j] is normal around m with variance se[j]^2 + s^2."""
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12.0])
    se = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    model = {"s": "half_cauchy(5)", "m": "normal(0, 5)", "u": "normal(m, s, size=8)", "y": "normal(u[g], se)"}
    fitted = Fitted(model, y=y, se=se, g=np.arange(8))

    log_sd = np.linspace(-25, 12, 20_001)
    s = np.exp(log_sd)
    group_precisions = 1 / (se**2 + s[:, None] ** 2)
    precision_of_m = group_precisions.sum(1) + 1 / 5**2
    mean_of_m = group_precisions @ y / precision_of_m
    log_determinant = np.log(precision_of_m) - np.log(group_precisions).sum(1)
    chi_square = group_precisions @ y**2 - precision_of_m * mean_of_m**2
    log_prior = stats.halfcauchy.logpdf(s, 0, 5) + log_sd
    log_posterior = log_prior - (log_determinant + chi_square) / 2
    check_on_grid(fitted, "m", log_sd, log_posterior, mean_of_m, precision_of_m**-0.5)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_regression_with_an_unknown_sd(seed):
    """Ridge regression by the SVD: if X diag(prior SDs) = U diag(d) V', then U'y has variances s^2 + d^2."""
    rng = np.random.default_rng(seed)
    n = rng.choice([4, 7, 20, 1000])
    prior_sds = 10 ** rng.uniform(-1, 3, 3)
    noise = 10 ** rng.uniform(-2, 2)
    design = np.c_[np.ones(n), rng.normal(size=(n, 2)) * 10 ** rng.uniform(-2, 2, 2)]
    y = design @ rng.normal(0, prior_sds * rng.choice([0.1, 1, 8])) + rng.normal(0, noise, n)
    model = {
        "s": "exponential(1)",
        "b": f"normal(0, {prior_sds.tolist()})",
        "y": "normal(total(b * [1, u, v]), s)",
    }
    fitted = Fitted(model, y=y, u=design[:, 1], v=design[:, 2])

    u, d, v_transposed = np.linalg.svd(design * prior_sds, full_matrices=False)
    projections = y @ u
    residual_squares = ((y - u @ projections) ** 2).sum()
    log_sd = np.linspace(-20, 8, 28_001)
    s = np.exp(log_sd)
    variances = s[:, None] ** 2 + d**2
    log_prior = stats.expon.logpdf(s) + log_sd
    of_residuals = -(n - 3) * log_sd - residual_squares / (2 * s**2)
    of_projections = stats.norm.logpdf(projections, 0, np.sqrt(variances)).sum(1)

    loadings = v_transposed[:, 1] * prior_sds[1]
    means = (d * projections / variances) @ loadings
    sds = np.sqrt((s[:, None] ** 2 / variances) @ loadings**2)
    check_on_grid(fitted, "b[1]", log_sd, log_prior + of_residuals + of_projections, means, sds)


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
    described = Fitted(model, per_trial={"origin": origin}, y=y).describe("m - origin")
    edges = np.union1d(np.linspace(-4, 6, 40_001), np.log(1.3) - np.geomspace(1e-9, 0.1, 9001).clip(max=0.1))
    edges = np.union1d(edges, np.log(1.3))
    log_sd = edges[1:] / 2 + edges[:-1] / 2  # a midpoint rule, finest just under the uniform prior's bound
    for row, (centre, spread) in enumerate(zip(centres - origin, spreads, strict=True)):
        log_likelihood, means, sds = one_sample_given_sd(
            np.exp(log_sd), n, centre, spread, prior_mean=0, prior_sd=1
        )
        weights = special.softmax(SCALE_PRIORS[prior](log_sd) + log_likelihood + np.log(np.diff(edges)))
        below = [weights @ special.ndtr((q - means) / sds) for q in described.quantiles[:, row, 0]]
        assert below == pytest.approx(LEVELS, abs=1e-6)
        assert described.mean[row, 0] == pytest.approx(weights @ means, abs=2e-6 * described.sd[row, 0])


def test_a_prior_that_rises_steeply_across_the_short_rule_turns_it_down():
    n = 20_000
    model = {"s": "lognormal(3, 0.012)", "m": "normal(0, 1000)", "y": "normal(m, s)"}
    log_sd = np.linspace(0, 3, 30_001)
    weights = special.softmax(
        (1 - n) * log_sd - n / 2 * np.exp(-2 * log_sd) - ((log_sd - 3) / 0.012) ** 2 / 2
    )
    sd = Fitted(model, y=stats.zscore(np.arange(n))).summary("m")[1]
    assert sd == pytest.approx(np.sqrt(weights @ np.exp(2 * log_sd) / n), rel=1e-6)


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
    assert "improper" in fitted.info.failed[0].detail
