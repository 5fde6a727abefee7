"""Intervals of weighted ratios, against the textbook formulas for a table of two arms."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

import calibrant

Z = norm.ppf(0.975)
SIZES = np.array([60, 90])
WEIGHTING = {"treatment": "a", "balance": "x", "candidates": {"main": {"fit": "1"}}}


def fit(events, definitions, shift=0.0, **keys):
    """With an intercept alone the weighted means are the plain risks."""
    a = np.repeat([1, 0], SIZES)
    y = np.concatenate([np.arange(size) < count for size, count in zip(SIZES, events, strict=True)])
    data = pd.DataFrame({"a": a, "y": y + shift, "x": np.arange(len(a)) % 3})
    spelt = [x.replace("P1", "E(y, a=1)").replace("P0", "E(y, a=0)") for x in definitions]
    estimands = {f"e{number}": {"definition": x} for number, x in enumerate(spelt)}
    table = calibrant.fit({"estimands": estimands, "weighting": WEIGHTING} | keys, data)
    return table.set_index(["quantity", "measure"])["value"]


def ends(table, name):
    return [table.get((name, "low"), np.nan), table.get((name, "high"), np.nan)]


def katz(events):
    ratio = (events[0] / SIZES[0]) / (events[1] / SIZES[1])
    return ratio * np.exp(np.array([-Z, Z]) * np.sqrt(np.sum(1 / events - 1 / SIZES)))


def woolf(events):
    odds = events / (SIZES - events)
    return odds[0] / odds[1] * np.exp(np.array([-Z, Z]) * np.sqrt(np.sum(1 / events + 1 / (SIZES - events))))


def wald(events):
    risks = events / SIZES
    return risks[0] - risks[1] + np.array([-Z, Z]) * np.sqrt(np.sum(risks * (1 - risks) / SIZES))


def test_every_spelling_of_a_ratio_has_the_textbook_interval():
    events = np.array([5, 27])
    rr, odds_ratio, rd = katz(events), woolf(events), wald(events)
    expected = {
        "P1 / P0": rr,
        "P1 * P0^-1": rr,
        "1 / P0 * P1": rr,
        "1 / (P0 / P1)": rr,
        "exp(log(P1) - log(P0))": rr,
        "sqrt(P1 / P0)": np.sqrt(rr),
        "log(P1 / P0)": np.log(rr),
        "100 * (1 - P1 / P0)": 100 * (1 - rr),
        "100 * (P1 - P0) / P0": 100 * (rr - 1),
        "(P0 - P1) / P0": 1 - rr,
        "(P1 - P0) / P1": 1 - 1 / rr,
        "(P1 / P0 - 1) / (P1 / P0)": 1 - 1 / rr,
        "(1 - P1) / (1 - P0)": katz(SIZES - events),
        "(P0 - P1) / (1 - P0)": katz(SIZES - events) - 1,
        "(P1 / (1 - P1)) / (P0 / (1 - P0))": odds_ratio,
        "P1 * (1 - P0) / (P0 * (1 - P1))": odds_ratio,
        "(1 / P0 - 1) / (1 / P1 - 1)": odds_ratio,
        "exp(logit(P1) - logit(P0))": odds_ratio,
        "P1 - P0": rd,
        "1 / (P0 - P1)": -1 / rd,
    }
    table = fit(events, [*expected, "100 * [P1 - P0, 1 - P1 / P0]"])
    for number, (definition, limits) in enumerate(expected.items()):
        assert ends(table, f"e{number}") == pytest.approx(np.sort(limits), rel=1e-6), definition
    assert ends(table, f"e{len(expected)}[0]") == pytest.approx(100 * rd, rel=1e-6)
    assert ends(table, f"e{len(expected)}[1]") == pytest.approx(np.sort(100 * (1 - rr)), rel=1e-6)


def test_a_quotient_that_can_change_sign_is_not_kept_from_zero():
    table = fit(np.array([17, 27]), ["(P1 - P0) / E(x)", "1 / (P0 - P1)"])
    low, high = ends(table, "e0")
    assert low < 0 < high
    assert ends(table, "e1") == [-np.inf, np.inf]
    low, high = ends(fit(np.array([17, 60]), ["P1 / P0"], shift=-0.25), "e0")
    assert low < 0 < high


@pytest.mark.filterwarnings("ignore:.*(no interval|no estimate)")
@pytest.mark.parametrize(
    ("events", "definitions"),
    [
        ([0, 9], ["P1 / P0", "100 * (P1 - P0) / P0", "exp(logit(P1) - logit(P0))"]),
        ([9, 0], ["P1 / P0"]),
        ([60, 9], ["(1 - P1) / (1 - P0)", "P1 / (1 - P1) / (P0 / (1 - P0))"]),
    ],
)
def test_an_empty_cell_leaves_no_interval(events, definitions):
    table = fit(events, definitions)
    assert np.isnan([ends(table, f"e{number}") for number in range(len(definitions))]).all()
    assert table["converged", "value"] == 0


@pytest.mark.parametrize(("events", "shift"), [([0, 0], 0), ([60, 90], 0), ([60, 0], 0), ([0, 0], 0.1)])
def test_a_standard_error_of_zero_leaves_no_interval(events, shift):
    with pytest.warns(UserWarning, match="standard error of `e0` is estimated as 0"):
        table = fit(events, ["P1 - P0"], shift)
    assert table["e0", "estimate"] == pytest.approx(events[0] / SIZES[0] - events[1] / SIZES[1])
    assert np.isnan([*ends(table, "e0"), table.get(("e0", "se"), np.nan)]).all()
    assert table["converged", "value"] == 0


def test_events_in_one_arm_suffice_for_a_difference_and_a_constant_is_certain():
    table = fit([0, 9], ["[0, P1 - P0]"])
    assert ends(table, "e0[0]") == [0, 0]
    assert ends(table, "e0[1]") == pytest.approx(wald(np.array([0, 9])))
    assert table["converged", "value"] == 1


def test_simulated_coverage_is_that_of_the_log_interval(tmp_path):
    n, risks = 120, (0.06, 0.25)
    study = {
        "seed": 3,
        "scenarios": {"n": n},
        "generate": {"x": "bernoulli(0.5)", "a": "bernoulli(0.5)", "y": "bernoulli(0.25 - 0.19*a)"},
        "estimands": {
            "rr": {"definition": "E(y, a=1) / E(y, a=0)"},
            "nnt": {"definition": "1 / (E(y, a=0) - E(y, a=1))"},
        },
        "weighting": WEIGHTING,
    }
    results = calibrant.run(study, tmp_path, replicates=2000, workers=1, progress=False)
    covered = with_interval = 0.0
    for n1 in range(35, 86):
        e1, e0 = np.ogrid[1 : n1 + 1, 1 : n - n1 + 1]
        chance = binom.pmf(n1, n, 0.5) * binom.pmf(e1, n1, risks[0]) * binom.pmf(e0, n - n1, risks[1])
        error = np.log(e1 / n1 / (e0 / (n - n1)) / (risks[0] / risks[1]))
        covered += chance[error**2 <= Z**2 * (1 / e1 - 1 / n1 + 1 / e0 - 1 / (n - n1))].sum()
        with_interval += chance.sum()
    (coverage,) = results.summary.query(
        "analysis == 'main' and quantity == 'rr' and measure == 'coverage' and subset == 'all'"
    ).itertuples()
    assert coverage.value == pytest.approx(covered / with_interval, abs=4 * coverage.mcse)
    assert coverage.used / 2000 == pytest.approx(with_interval, abs=4 * np.sqrt(0.03 * 0.97 / 2000))


@pytest.mark.parametrize(
    "ratio", ["P1/P0", "100*P1/P0", "(P1/(1 - P1))/(P0/(1 - P0))", "exp(P1 - P0)", "[P1 - P0, P1/P0]"]
)
def test_a_ratio_is_not_tested_against_zero(ratio):
    with pytest.raises(calibrant.InputError, match="`e0` has only one sign"):
        fit([5, 27], [ratio], decisions={"differs": "abs(z(e0)) > 1.96"})


def test_what_can_have_either_sign_is_tested_against_zero():
    events = np.array([5, 27])
    definitions = ["log(P1/P0)", "P1 - P0", "1 - P1/P0", "P1", "P1 - P0 - 2"]
    scores = {f"z{number}": f"z(e{number})" for number in range(len(definitions))}
    table = fit(events, definitions, outputs=scores)
    for name, (low, high) in {"z0": np.log(katz(events)), "z1": wald(events)}.items():
        assert table[name].item() == pytest.approx(Z * (high + low) / (high - low), rel=0.01)
