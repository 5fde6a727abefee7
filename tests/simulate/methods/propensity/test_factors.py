"""Factors in propensity formulas: their coding, their balance, and the names of their figures."""

import itertools

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

import calibrant
from calibrant import InputError
from calibrant.simulate.methods.propensity.cohort import levels_in
from calibrant.simulate.planning import make_plans
from calibrant.study.files.datafile import as_values
from calibrant.study.formulas import design, stored_spelling
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.shapes import Scope, ValueShape

# Sites 10 and 30 treat 1 in 5, and site 20 treats 4 in 5, so the mean code is 20 in both arms.
SITES = pd.DataFrame({"site": np.repeat([10, 20, 30], 50), "z": np.arange(150) // 5 % 2})
SITES["a"] = (np.arange(150) % 5 == 0) != (SITES["site"] == 20)


def fit(data, **weighting):
    table = calibrant.fit({"weighting": {"treatment": "a"} | weighting}, data)
    return table.set_index(["analysis", "quantity"])["value"]


def test_any_formula_has_the_span_and_the_rank_that_formulaic_gives():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(
        list(itertools.product(range(3), range(2), range(3), range(6))), columns=list("abcx")
    )
    frame = frame.assign(x=rng.normal(size=len(frame)), z=rng.normal(size=len(frame))).astype(float)
    values = as_values(frame)
    scope = Scope(dict.fromkeys(values, ValueShape(rows=True)))
    factors = ["C(a)", "C(b)", "C(c)", "x", "z"]
    for _ in range(80):
        terms = [":".join(rng.choice(factors, rng.integers(1, 5), False)) for _ in range(rng.integers(1, 6))]
        formula = " + ".join([rng.choice(["0", "1"]), *terms])
        columns = design(formula, scope, lambda node, forced: levels_in(values, node, forced), True)
        ours = np.array([np.broadcast_to(evaluate(x, values).ravel(), len(frame)) for x in columns.values()])
        theirs = model_matrix(formula, frame).to_numpy(float).T
        ranks = [np.linalg.matrix_rank(matrix) for matrix in (ours, theirs, np.r_[ours, theirs])]
        assert ranks == [len(ours)] * 3, formula


@pytest.mark.parametrize(
    "other", [{"fit": "C(site)"}, {"fit": "z + z:C(site)"}, {"fit": "site", "numerator": "C(site)"}]
)
def test_what_any_candidate_calls_a_factor_is_balanced_by_level(other):
    figures = fit(SITES, candidates={"line": {"fit": "site"}, "other": other})
    expected = (40 / 60 - 10 / 90) / np.sqrt(1 / 3 * 2 / 3)  # the line is flat, so its weights are constant
    assert figures["line", "max_smd"] == pytest.approx(expected)
    assert figures["line", "smd[C(site)[20]]"] == pytest.approx(expected)


def test_a_factor_made_from_a_column_is_balanced_beside_it():
    figures = fit(SITES, candidates={"line": {"fit": "site"}, "bands": {"fit": "C(site == 20) + C(z)"}})
    assert figures["line", "smd[site]"] == figures["line", "smd[z]"] == 0
    assert figures["line", "max_smd"] == pytest.approx(figures["line", "smd[C(site == 20)[1]]"])


def test_a_stated_balance_must_say_whether_it_means_levels_or_codes():
    candidates = {"line": {"fit": "site"}, "levels": {"fit": "C(site)"}}
    with pytest.raises(InputError, match=r"C\(site\) to balance each level, or I\(site\)"):
        fit(SITES, candidates=candidates, balance="z + site")
    assert fit(SITES, candidates=candidates, balance="I(site)")["line", "max_smd"] == 0


@pytest.mark.parametrize(("formula", "rows"), [("C(site)", "site != 10"), ("town", 'town != "t10"')])
def test_a_level_that_rows_leaves_out_has_no_indicator(formula, rows):
    data = SITES.assign(town="t" + SITES["site"].astype(str))
    figures = fit(data, candidates={"main": {"fit": formula}}, rows=rows)["main"]
    assert figures["converged"] == 1
    assert figures["coefficient[1]"] == pytest.approx(np.log(4))


def test_a_generated_level_that_rows_leaves_out_has_no_indicator(tmp_path):
    study = {
        "seed": 5,
        "scenarios": {"n": 400},
        "generate": {"g": "categorical([0.25, 0.25, 0.25, 0.25])", "a": "bernoulli(0.3 + 0.1*g)"},
        "weighting": {"treatment": "a", "rows": "g > 0", "candidates": {"main": {"fit": "C(g)"}}},
    }
    results = calibrant.run(study, tmp_path, replicates=10, workers=1, report=False, progress=False)
    rows = results.rows(results.manifest.scenarios[0].label, "main")
    assert set(rows["status"]) == {"ok"}
    assert list(rows.filter(regex=r"^smd\[")) == [f"smd[C(g)[{level}]]" for level in (1, 2, 3)]


def test_a_flag_reads_its_own_column_when_names_differ_by_a_space():
    data = SITES.assign(**{"dose b": SITES["site"] == 20, "doseb": SITES["z"]})
    lines = {"joined": "smd[doseb]", "spaced": "smd[ dose b ]", "quoted": "smd[`dose b`]"}
    for balance in ("doseb + `dose b`", "`dose b` + doseb"):
        figures = fit(data, candidates={"none": {"fit": "1"}}, balance=balance, diagnostics=lines)["none"]
        assert figures["joined"] == 0
        assert figures["spaced"] == figures["quoted"] == pytest.approx(5 / 9 / np.sqrt(2 / 9))


def test_only_spaces_around_symbols_are_ignored():
    stored = ["ks[g[a b]]", "ks[g[ab]]", "smd[x^2]", 'smd[I(g == "a b")]']
    assert stored_spelling("smd[x ** 2]", stored) == "smd[x^2]"
    assert stored_spelling("ks[ g[ab] ]", stored) == "ks[g[ab]]"
    assert stored_spelling('smd[I(g=="a b")]', stored) == 'smd[I(g == "a b")]'
    assert stored_spelling('smd[I(g=="ab")]', stored) not in stored


def test_a_column_named_like_a_term_is_not_merged_with_it():
    with pytest.raises(InputError, match="both called `site:z`"):
        fit(SITES.assign(**{"site:z": SITES["z"]}), candidates={"main": {"fit": "`site:z` + site:z"}})


def cohort_plan(tmp_path, codes, formula, chance, file="cohort.csv"):
    """The plan of a study whose cohort has these codes, in a column `g`, in place of the three sites."""
    cohort = pd.DataFrame({"g": np.repeat(codes, 50), "a": SITES["a"].astype(int)})
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    cohort.to_parquet(tmp_path / "cohort.parquet")
    study = {
        "seed": 1,
        "cohort": str(tmp_path / file),
        "generate": {"a": f"bernoulli({chance})"},
        "weighting": {"treatment": "a", "candidates": {"main": {"fit": formula}}},
    }
    return make_plans(study)[1][0]


@pytest.mark.parametrize(
    ("codes", "formula", "chance", "file"),
    [
        (["No", "Yes", "Unknown"], "C(g)", "fitted(main)", "cohort.csv"),
        (["No", "Yes", "Unknown"], "g", 'where(g == "Yes", 0.8, 0.2)', "cohort.csv"),
        (["250.0", "250.00", "V58.6"], "C(g)", "fitted(main)", "cohort.csv"),
        (["250.0", "250.00", "401.9"], "C(g)", "fitted(main)", "cohort.parquet"),
    ],
)
def test_a_cohort_keeps_each_level_of_a_factor(tmp_path, codes, formula, chance, file):
    plan = cohort_plan(tmp_path, codes, formula, chance, file)
    analysis = plan.analyses["main"]
    tables = analysis.method.manifest_tables(plan, analysis)
    limits = {record.quantity: record.value for record in tables.coefficients}
    assert len(limits) == 3
    (second_site,) = (value for label, value in limits.items() if label.endswith(f"[{codes[1]}]"))
    assert second_site == pytest.approx(np.log(16), abs=1e-6)  # odds of 4 against 1/4
    assert tables.candidates[0].correct


def test_a_cohort_whose_codes_could_be_one_number_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"`250\.00`, and elsewhere `250\.0`, which is the same number"):
        cohort_plan(tmp_path, ["250.0", "250.00", "401.9"], "C(g)", "fitted(main)")
