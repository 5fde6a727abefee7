import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant.diagnostics.measures import TABLE
from calibrant.diagnostics.montecarlo import Influence, weighted_sum
from calibrant.diagnostics.performance import figure
from calibrant.study.errors import InputError

DATA = Path(__file__).parents[3] / "shared" / "data"
STUDIES, REPLICATES = 500, 400
# The spread of 500 studies is itself known to about 3.5%; a quantile's error runs a little high.
TOLERANCE = 0.15
SHAPES = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(0.4 * z) * 2,
    "light": lambda z: 3 * stats.norm.cdf(z),
}


def fits(z, w, shape):
    """Biased estimates of a varying truth, with standard errors that depend on them."""
    truth = 1 + 0.3 * w
    estimate, se = truth + 0.3 + SHAPES[shape](z), np.exp(0.1 * z + 0.1 * w) * 0.7
    return {
        "estimate": estimate,
        "truth": truth,
        "se": se,
        "low": estimate - 2 * se,
        "high": estimate + 2 * se,
    }


def every_figure(z, w, shape, clusters=None):
    columns = fits(z, w, shape)
    found = {name: figure(name, clusters=clusters, **columns) for name in TABLE["estimand"]}
    found["relative_bias"] = figure("relative_bias", clusters=clusters, **columns | {"truth": 2.0})
    for name in TABLE["distribution"]:
        found[f"distribution {name}"] = figure(name, SHAPES[shape](z), clusters=clusters)
    return found | {"rate": figure("rate", np.where(np.isnan(z), np.nan, z > 0.8), clusters=clusters)}


def miscalibrated(studies):
    """Each measure's mean error over the spread of its values, where that is not near 1."""
    ratios = {}
    for name in studies[0]:
        values, errors = np.array([each[name][:2] for each in studies]).T
        ratios[name] = np.sqrt(np.mean(errors**2)) / values.std(ddof=1)
    return {name: ratio for name, ratio in ratios.items() if not abs(ratio - 1) < TOLERANCE}


def difference(first, second):
    joint = first.influence.plus(Influence(-second.influence.values, second.influence.clusters))
    return weighted_sum([(1, first), (-1, second)], joint)


def test_worked_errors_of_bias_and_of_a_difference():
    unit = stats.zscore(np.random.default_rng(0).normal(size=1000), ddof=1)
    small = figure("bias", estimate=1.42 + 0.80 * unit, truth=1.5)
    large = figure("bias", estimate=1.48 + 0.55 * unit, truth=1.5)
    contrast = weighted_sum([(1, large), (-1, small)])
    assert small.mcse == pytest.approx(0.8 / math.sqrt(1000), rel=1e-12)
    assert [round(each.mcse, 4) for each in (small, large, contrast)] == [0.0253, 0.0174, 0.0307]
    assert round(contrast.value / contrast.mcse, 2) == 1.95


@pytest.mark.parametrize(
    ("hits", "count", "mcse"), [(200, 1000, 0.0126), (100, 400, 0.0217), (0, 50, 0), (7, 7, 0)]
)
def test_a_rate_has_the_binomial_error_and_wilsons_interval(hits, count, mcse):
    found = figure("rate", np.arange(count) < hits)
    assert round(found.mcse, 4) == mcse
    assert found.mcse == pytest.approx(math.sqrt(found.value * (1 - found.value) / count))
    assert (found.low, found.high) == pytest.approx(
        stats.binomtest(hits, count).proportion_ci(method="wilson")
    )


def test_values_follow_their_formulas():
    columns = fits(*np.random.default_rng(1).normal(size=(2, 301)), "skewed")
    estimate, truth, se, low, high = columns.values()
    error = estimate - truth
    expected = {
        "truth": truth.mean(),
        "mean": estimate.mean(),
        "median": np.median(estimate),
        "bias": error.mean(),
        "relative_bias": np.mean(error / truth),
        "empirical_se": error.std(ddof=1),
        "model_se": np.sqrt(np.mean(se**2)),
        "model_se_error": 100 * (np.sqrt(np.mean(se**2)) / error.std(ddof=1) - 1),
        "mse": np.mean(error**2),
        "rmse": np.sqrt(np.mean(error**2)),
        "median_absolute_error": np.median(abs(error)),
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "bias_eliminated_coverage": np.mean((low <= truth + error.mean()) & (truth + error.mean() <= high)),
        "width": np.mean(high - low),
    }
    assert {name: figure(name, **columns).value for name in TABLE["estimand"]} == pytest.approx(expected)
    for name, p in (("q05", 0.05), ("median", 0.5), ("q95", 0.95)):
        assert figure(name, estimate[:88]).value == pytest.approx(np.quantile(estimate[:88], p))
    assert figure("mean", error)[2:4] == pytest.approx(stats.ttest_1samp(error, 0).confidence_interval())


@pytest.mark.parametrize("shape", SHAPES)
def test_rsimsum_45_simhelpers_12_errors_match_the_spread_of_repeated_studies(shape):
    draws = np.random.default_rng(2).normal(size=(STUDIES, 2, REPLICATES))
    assert miscalibrated([every_figure(z, w, shape) for z, w in draws]) == {}


def test_paired_errors_match_the_spread_with_unequal_replicates_and_failures():
    studies = []
    for z, w, own, other in np.random.default_rng(3).normal(size=(STUDIES, 4, 2 * REPLICATES)):
        second = np.where(other > 1.7, np.nan, 0.9 * z + 0.45 * own)[:700]
        one, two = every_figure(z, w, "normal"), every_figure(second, w[:700], "skewed")
        studies.append({name: difference(one[name], two[name]) for name in one})
    assert miscalibrated(studies) == {}


def test_clustered_errors_match_the_spread_alone_and_paired():
    rng, clusters = np.random.default_rng(4), np.repeat(np.arange(150) * 7, np.tile([2, 4, 9], 50))
    alone, paired = [], []
    for _ in range(STUDIES):
        z, w, own = 0.8 * rng.normal(size=(3, 150))[:, clusters // 7] + 0.6 * rng.normal(size=(3, 750))
        one, two = (
            every_figure(z, w, "skewed", clusters),
            every_figure(0.8 * z + 0.6 * own, 0.8 * w + 0.6 * z, "normal", clusters),
        )
        alone.append(one)
        paired.append({name: difference(one[name], two[name]) for name in one})
    assert (miscalibrated(alone), miscalibrated(paired)) == ({}, {})


@pytest.mark.parametrize(("name", "values"), [("rate", np.arange(200) < 30), ("rate", np.zeros(200))])
def test_copies_in_one_cluster_add_no_precision(name, values):
    once = figure(name, values)
    copied = figure(name, np.repeat(values, 10), clusters=np.repeat(np.arange(200), 10))
    assert copied[:4] == pytest.approx(once[:4], rel=0.02)


@pytest.mark.parametrize("below", [0.2, 0.47, 0.5, 0.52])
def test_a_median_among_ties_has_a_valid_interval_and_an_error_of_the_right_size(below):
    rng = np.random.default_rng(5)
    found = [figure("median", np.where(rng.random(401) < below, 32.0, 164.0)) for _ in range(STUDIES)]
    values, errors, low, high = np.array([each[:4] for each in found]).T
    truth = 32 if below >= 0.5 else 164
    assert np.mean((low <= truth) & (truth <= high)) > 0.93
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.25, abs=0.01)


def test_a_paired_difference_of_tied_medians_is_not_overconfident():
    found = []
    for z, own in np.random.default_rng(6).normal(size=(STUDIES, 2, 401)):
        found.append(difference(figure("median", z > 0), figure("median", z + 0.1 * own > 0)))
    values, errors = np.array([each[:2] for each in found]).T
    assert np.sqrt(np.mean(errors**2)) > values.std()


def test_a_quantiles_interval_is_scipys():
    values = np.random.default_rng(7).exponential(size=333)
    for name, p in (("q05", 0.05), ("median", 0.5), ("q95", 0.95)):
        assert figure(name, values)[2:4] == tuple(stats.quantile_test(values, p=p).confidence_interval())
    assert figure("q95", values[:30]).high == math.inf


def test_errors_allow_for_a_truth_that_was_integrated():
    rng, studies = np.random.default_rng(8), []
    for _ in range(STUDIES):
        estimate = rng.normal(4, 1, REPLICATES)
        columns = {
            "estimate": estimate,
            "truth": rng.normal(3, 0.1),
            "low": estimate - 2,
            "high": estimate + 2,
        }
        names = set(TABLE["estimand"]) - {"model_se", "model_se_error", "width"}
        studies.append({name: figure(name, truth_error=0.1, **columns) for name in names})
    assert miscalibrated(studies) == {}


def test_rsimsum_60_a_missing_se_or_interval_affects_only_what_needs_it():
    columns = fits(*np.random.default_rng(9).normal(size=(2, 100)), "normal")
    columns["se"][:10] = columns["high"][-3:] = np.nan
    used = {name: figure(name, **columns).used for name in TABLE["estimand"]}
    fewer = {
        "model_se": 90,
        "model_se_error": 90,
        "coverage": 97,
        "bias_eliminated_coverage": 97,
        "width": 97,
    }
    assert used == dict.fromkeys(used, 100) | fewer


@pytest.mark.parametrize("seed", range(40))
def test_odd_samples_give_an_ordered_interval_or_none_and_no_warning(seed, recwarn):
    rng = np.random.default_rng(seed)
    pool = rng.choice([0.0, 0.0, 1.0, 0.3, -2.5, 1e150, np.nan, np.inf, -np.inf], rng.integers(1, 5))
    estimate = rng.choice(pool, rng.choice([1, 2, 3, 5, 30]))
    clusters = rng.integers(0, 3, len(estimate)) if seed % 2 else None
    columns = {
        "estimate": estimate,
        "truth": 1,
        "se": abs(estimate),
        "low": estimate - 1,
        "high": estimate + 1,
    }
    found = [figure(name, clusters=clusters, truth_error=seed % 3, **columns) for name in TABLE["estimand"]]
    found += [figure(name, estimate, clusters=clusters) for name in ("rate", *TABLE["distribution"])]
    for each in found:
        assert not (each.low > each.value or each.value > each.high or each.mcse < 0)
    assert not recwarn


def test_one_replicate_claims_no_precision():
    assert all(math.isnan(figure(name, [1.0]).mcse) for name in TABLE["distribution"])
    assert math.isnan(figure("sd", [1.0, 2.0]).mcse)


def test_an_unknown_measure_is_refused_by_name():
    with pytest.raises(InputError, match="did you mean `bias`"):
        figure("bais", estimate=[1.0, 2.0], truth=0)


@pytest.mark.skipif(not DATA.exists(), reason="the rsimsum data are not here")
def test_stata_simsum_is_reproduced():
    names = {"bias": "bias", "empse": "empirical_se", "mse": "mse", "modelse": "model_se"}
    names |= {"relerror": "model_se_error", "cover": "coverage"}
    estimates = pd.read_csv(DATA / "rsimsum_MIsim.csv")
    stata = pd.read_csv(DATA / "rsimsum_MIsim_res_stata.csv").query("stat in @names")
    assert len(stata) == 18
    for row in stata.itertuples():
        b, se = estimates.loc[estimates.method == row.method, ["b", "se"]].to_numpy().T
        half = stats.norm.ppf(0.975) * se
        found = figure(names[row.stat], estimate=b, se=se, low=b - half, high=b + half, truth=0.5)
        # Stata stores single precision, and `relerror` is a percentage.
        assert found.value == pytest.approx(row.est, abs=2e-6 if row.stat == "relerror" else 1e-6)
        assert found.mcse == pytest.approx(row.mcse, rel=0.15 if row.stat in ("empse", "relerror") else 1e-3)
