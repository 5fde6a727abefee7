"""The check of simulated against exact figures finds planted faults, and passes runs that are right."""

import numpy as np
import pytest

from calibrant.results.agreement import disagrees
from calibrant.results.columns import as_table, select
from calibrant.results.records import Tables
from calibrant.results.stored_analysis import Key
from calibrant.simulate.tasks.solve.evaluator import as_stored_analysis

EARLY = [{"at": [20, 40, 60, 80], "success": "P(effect > 0) > 0.995", "futility": "P(effect > 0) < 0.05"}]


def contradicted(made, exact, rows):
    """The figures that the check refuses, if these are the rows of a run."""
    plan, count = made.plan, len(rows["failed"])
    analysis = as_stored_analysis(
        plan, "main", as_table(plan.label, "main", np.arange(count), rows), Tables(exact=exact)
    )
    keys = [key for key in analysis.exact if key in analysis.keys()]  # noqa: SIM118
    return {key for key in keys if disagrees(analysis, key, analysis.exact[key], len(keys), plan.resolved.n)}


@pytest.mark.parametrize(("kind", "unit"), [("normal", 1), ("normal", 1e-4), ("one arm", 1)])
def test_planted_faults_are_found_with_looks(design, kind, unit):
    keys = {"n": 100, "tau": 0.2 * unit, "looks": EARLY}
    if kind == "normal":
        keys["generate"] = {"y": f"normal(tau*arm, {unit})"}
        vague = f"normal(0, {1e4 * unit})"
        keys["model"] = {"a": vague, "effect": vague, "y": f"normal(a + effect*arm, {unit})"}
    made = design(kind, **keys)
    exact, rows = made.facts("exact"), made.rows(1000)
    assert contradicted(made, exact, rows) == set()

    estimate, se = rows["effect.estimate"], rows["effect.se"]
    centre, mcse = estimate.mean(), estimate.std() / np.sqrt(1000)
    half = (rows["effect.high"] - rows["effect.low"]) / 2
    faults = [
        ("bias", {"effect.estimate": estimate + 10 * mcse}),
        ("bias", {"effect.estimate": estimate - 10 * mcse}),
        ("empirical_se", {"effect.estimate": centre + 0.6 * (estimate - centre)}),
        ("empirical_se", {"effect.estimate": centre + 1.5 * (estimate - centre)}),
        ("model_se", {"effect.se": 0.85 * se}),
        ("model_se", {"effect.se": 1.15 * se}),
        ("width", {"effect.high": rows["effect.high"] + 0.3 * half}),
    ]
    for measure, changed in faults:
        assert Key("effect", measure) in contradicted(made, exact, rows | changed)
    assert Key("sample_size", "mean") in contradicted(
        made, exact, rows | {"sample_size": rows["sample_size"] + 10}
    )


@pytest.mark.parametrize(("kind", "tau"), [("normal", 0), ("one arm", 0.03)])
def test_short_runs_that_miss_a_rare_stop_pass(design, kind, tau):
    threshold = 0 if kind == "normal" else 0.2
    looks = [{"at": [4, 20], "success": f"P(effect > {threshold}) > 0.97"}]
    made = design(kind, n=200, tau=tau, looks=looks)
    exact, rows = made.facts("exact"), made.rows(2000)
    for count in (3, 10, 40, 200):
        for start in range(0, 10 * count, count):
            assert contradicted(made, exact, select(rows, slice(start, start + count))) == set()


def test_an_even_split_between_two_sizes_passes(design):
    """The jackknife gives the SD of such a sample no error at all."""
    made = design("normal", tau=0, looks=[{"at": 20, "futility": "P(effect > 0) < 0.4"}])
    exact, rows = made.facts("exact"), made.rows(60)
    even = np.concatenate([np.flatnonzero(rows["sample_size"] == size)[:10] for size in (20, 40)])
    assert contradicted(made, exact, select(rows, even)) == set()
