"""The examples of trials that adapt run as shipped, and show what they are there to show."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

import calibrant


@pytest.fixture
def example(tmp_path, quick_run):
    def run(name, replicates):
        results = quick_run(calibrant.init(name, tmp_path)["file"][0], replicates=replicates)
        assert not results.summary.query("quantity == 'failed'")["value"].any()
        return results

    return run


def is_near(row, expected):
    return abs(row.value - expected) <= 4 * row.mcse + 1e-9


def test_response_adaptive_favours_the_better_arm_and_flatters_the_winner(example, figure_of):
    results = example("response-adaptive", 200)
    adaptive, equal = (
        figure_of(results, "per_arm[2]", "mean", scenario="one is better", analysis=name).value
        for name in ("adaptive", "equal")
    )
    assert adaptive > 1.3 * equal
    flattery = figure_of(results, "picked", "bias", scenario="alike", analysis="adaptive")
    assert flattery.value > 4 * flattery.mcse


def test_platform_needs_concurrent_controls(example, figure_of):
    results = example("platform", 300)

    def last_arm(quantity, measure, analysis):
        return figure_of(results, f"{quantity}[3]", measure, scenario="two work", analysis=analysis)

    assert is_near(last_arm("effect", "bias", "concurrent"), 0)
    assert last_arm("effect", "bias", "all_controls").value > 0.1
    assert last_arm("claim", "rate", "concurrent").value > 0.8
    assert (results.summary.query("quantity == 'finished' and subset == 'all'").value == 1).all()


def test_enrichment_narrows_as_often_as_its_rule_implies(example, figure_of):
    """About 120 of the first 200 lack the biomarker, so their estimate has the SD 2 / sqrt(120)."""
    results = example("enrichment", 2000)
    null, only_positive, everyone = (scenario.label for scenario in results.manifest.scenarios)
    for scenario, effect in ((only_positive, 0), (everyone, 0.35)):
        narrowed = figure_of(results, "narrowed", "mean", scenario=scenario)
        assert is_near(narrowed, stats.norm.cdf(0.1, effect, 2 / np.sqrt(120)))
    durations = [
        figure_of(results, "duration", "mean", scenario=name).value for name in (only_positive, everyone)
    ]
    assert durations[0] > durations[1] + 5
    false_claims = figure_of(results, "success", "rate", scenario=null)
    assert false_claims.value < 0.025 + 2 * false_claims.mcse


def test_re_estimation_follows_the_blinded_variance(example, figure_of):
    """The blinded sum of squares is sd^2 times chi-squared on 79 degrees, of noncentrality 20 (tau/sd)^2."""
    results = example("re-estimation", 1000)
    variance = 11**2 * stats.ncx2(79, 20 * (4 / 11) ** 2).ppf((np.arange(2000) + 0.5) / 2000) / 79
    size = np.ceil(4 * (1.96 + 1.2816) ** 2 * variance / 16).clip(172, 500).mean()
    where = {"tau": 4, "sd": 11}
    assert is_near(figure_of(results, "sample_size", "mean", analysis="re_estimated", **where), size)
    assert figure_of(results, "success", "rate", analysis="re_estimated", **where).value > 0.86
    assert figure_of(results, "success", "rate", analysis="fixed", **where).value < 0.72


def test_dose_escalation_against_enumeration(example, figure_of):
    toxicity, treated, selected = [0.05, 0.15, 0.3, 0.45, 0.6], np.zeros(5), np.zeros(5)
    cohort = stats.binom.pmf(np.arange(4), 3, np.array(toxicity)[:, None])
    is_too_toxic = [
        stats.beta.sf(0.3, 1 + np.arange(n + 1), 1 + n - np.arange(n + 1)) > 0.95 for n in range(31)
    ]
    chances = {
        (0, 5, ((0, 0),) * 5): 1.0
    }  # the dose, the number of doses allowed, and each one's events and size
    for _ in range(10):
        following = defaultdict(float)
        for (dose, allowed, counts), chance in chances.items():
            treated[dose] += 3 * chance
            for toxicities in range(4):
                events, size = counts[dose][0] + toxicities, counts[dose][1] + 3
                left = dose if is_too_toxic[size][events] else allowed
                step = (events / size <= 0.236) - (events / size > 0.358)
                if left and chance > 1e-7:
                    updated = (*counts[:dose], (events, size), *counts[dose + 1 :])
                    following[max(0, min(dose + step, left - 1)), left, updated] += (
                        chance * cohort[dose, toxicities]
                    )
        chances = following
    for (_, allowed, counts), chance in chances.items():
        distances = [
            round(abs((events + 1) / (size + 2) - 0.3), 9) for events, size in counts[:allowed] if size
        ]
        selected[distances.index(min(distances))] += chance

    results, where = example("dose-escalation", 4000), {"scenario": "third dose is right"}
    for dose in range(5):
        assert is_near(figure_of(results, f"per_dose[{dose}]", "mean", **where), treated[dose])
    for dose in range(4):
        assert is_near(figure_of(results, f"selected[{dose}]", "rate", **where), selected[dose])
