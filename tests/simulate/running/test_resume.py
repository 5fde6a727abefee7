"""A second run into a folder computes only what is new, or is refused, and equals a fresh run."""

import copy
import shutil
from importlib.resources import files

import pandas as pd
import pytest

import calibrant
from calibrant import InputError
from calibrant.simulate.running import courses, record

LOOKS = [{"at": [20, 30], "success": "low(effect) > 0.5", "futility": "estimate(effect) < -1"}]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def changed(study, *path, to):
    study = place = copy.deepcopy(study)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = to
    return study


def with_vague(study):
    vague = changed(study["analyses"]["sceptical"], "model", "effect", to="normal(0, 100)")
    return changed(study, "analyses", "vague", to=vague)


@pytest.mark.parametrize("design", ["independent", "common"])
def test_an_extension_computes_only_what_is_new(normal, run, same, fitted, design):
    normal["random_numbers"] = design
    run(normal, "out")
    fitted.clear()
    larger = changed(with_vague(normal), "scenarios", "tau", to=[3, 0, 1.5]) | {"replicates": 100}
    extended = run(larger, "out")
    assert sorted(fitted.values()) == [40, 40, 100, 100, 100, 100]
    same(extended.folder, run(larger).folder)


def test_fewer_replicates_summarise_the_first_and_keep_the_rest(normal, run, fitted):
    run(normal, "out")
    fitted.clear()
    fewer = run(normal, "out", replicates=25).summary
    run(normal, "out")
    assert not fitted
    pd.testing.assert_frame_equal(fewer, run(normal, replicates=25).summary)


def test_an_unchanged_study_keeps_its_example_trials(normal, run, fitted):
    first = run(normal | {"looks": LOOKS}, "out").manifest.tables
    fitted.clear()
    again = run(normal | {"looks": LOOKS, "title": "Another title"}, "out").manifest.tables
    assert not fitted
    assert again.paths == first.paths != []


@pytest.mark.parametrize("kind", ["normal", "own"])
@pytest.mark.parametrize("looks", [[], LOOKS], ids=["fixed", "looks"])
def test_new_rules_and_names_reuse_the_fits(request, run, same, fitted, monkeypatch, kind, looks):
    monkeypatch.setattr(courses, "EXAMPLES", 0)  # the appendix's few example trials are fitted again
    study = request.getfixturevalue(kind) | {"looks": looks}
    first = run(study, "out")
    shutil.copytree(first.folder, before := first.folder.with_name("before"))
    fitted.clear()
    other = study | {
        "title": "Another title",
        "scenarios": [{"name": "none", "n": 40, "tau": 0}, {"name": "some", "n": 40, "tau": 1.5}],
        "decisions": {"success": study["decisions"]["success"] + ".1" * (kind == "own") + "5"},
        "subsets": {"high": "mean(y) > 10"},
        "require": [{"quantity": "effect", "measure": "bias", "at_most": 1}],
    }
    again = run(other, "out")
    assert not fitted
    same(again.folder, run(other).folder)
    fitted.clear()
    same(run(study, "out").folder, before)
    assert not fitted


@pytest.mark.parametrize(
    "change",
    [
        {"decisions": {"success": "P(effect > 1) > 0.5"}},
        {"looks": [{"at": 20, "success": "P(effect > 0) > 0.8"}]},
        {"subsets": {"likely": "P(effect > 1) > 0.5"}},
    ],
)
def test_rules_that_need_new_fits_get_them(normal, run, same, change):
    normal["looks"] = [
        {
            "at": 20,
            "success": "P(effect > 0) > 0.95",
            "stop": {"if": "predictive(success) < 0.1", "then": "abandon"},
        }
    ]
    run(normal, "out")
    same(run(normal | change, "out").folder, run(normal | change).folder)


@pytest.mark.parametrize("line", ["effect", "baseline"])
def test_a_new_test_statistic_gets_new_fits(normal, run, same, line):
    normal["analyses"]["sceptical"]["estimator"] = "maximum_likelihood"
    run(normal | {"decisions": {"success": "low(effect) > 0"}}, "out")
    tested = normal | {"decisions": {"success": f"z({line}) > 1.96"}}
    same(run(tested, "out").folder, run(tested).folder)


@pytest.mark.parametrize(
    "looks", [[], [{"at": 50, "success": "P(effect > 0) > 0.9"}]], ids=["fixed", "looks"]
)
def test_a_new_threshold_on_sampled_fits_equals_a_fresh_run(logistic, run, same, fitted, looks):
    study = changed(logistic, "analyses", "adjusted", "audit", to=0) | {"looks": looks, "replicates": 60}
    run(study, "out")
    fitted.clear()
    other = changed(study, "decisions", "success", to="P(effect > 0) > 0.7")
    again = run(other, "out")
    assert sum(fitted.values()) < 20
    same(again.folder, run(other).folder)


def test_a_dropped_analysis_comes_back_and_may_not_change_meanwhile(normal, run, same, fitted):
    both = with_vague(normal)
    run(both, "out")
    assert set(pd.read_parquet(run(normal, "out").folder / "replicates").analysis) == {"sceptical"}
    run(normal, "out", replicates=61)
    with pytest.raises(InputError, match=r"analyses\.vague\.model: this differs"):
        run(changed(both, "analyses", "vague", "model", "effect", to="normal(0, 50)"), "out")
    fitted.clear()
    back = run(both, "out", replicates=61)
    assert list(fitted.values()) == [1, 1]
    same(back.folder, run(both, replicates=61).folder)


@pytest.mark.parametrize(
    ("path", "to", "named"),
    [
        (["seed"], 2, "seed"),
        (["level"], 0.9, "level"),
        (["random_numbers"], "common", "random_numbers"),
        (["generate", "y"], "normal(10 + tau*arm, 5)", "generate"),
        (["estimands", "effect"], "tau + 1", "analyses.sceptical.estimands"),
        (["analyses", "sceptical", "model", "effect"], "normal(0, 3)", "analyses.sceptical.model"),
        (["analyses", "sceptical", "rows"], "row > 3", "analyses.sceptical.rows"),
    ],
)
def test_a_changed_study_is_refused_and_nothing_is_touched(normal, run, path, to, named):
    before = contents(folder := run(normal, "out").folder)
    with pytest.raises(InputError, match=f"^{named}: this differs"):
        run(changed(normal, *path, to=to), "out")
    assert contents(folder) == before


def test_a_changed_python_file_or_helper_is_refused(own, run, tmp_path):
    (helper := tmp_path / "helper.py").write_text("A = 1\n")
    (file := tmp_path / "own.py").write_text(source := file.read_text() + "import helper\n")
    run(own, "out")
    for path, text in ((helper, "A = 2\n"), (file, source.replace("8 /", "9 /"))):
        kept = path.read_text()
        path.write_text(text)
        with pytest.raises(InputError, match=r"analyses\.own: the Python code \(own\.py, helper\.py\)"):
            run(own, "out")
        path.write_text(kept)


def test_a_changed_cohort_is_refused(run, same, tmp_path):
    for name in ("propensity-cohort.yaml", "propensity-cohort.csv"):
        shutil.copy(files("calibrant.examples") / name, tmp_path)
    study, cohort = tmp_path / "propensity-cohort.yaml", tmp_path / "propensity-cohort.csv"
    run(study, "out", replicates=10)
    same(run(study, "out", replicates=20).folder, run(study, replicates=20).folder)
    with pytest.raises(InputError, match=r"\Aweighting\.sd: this differs[^\n]*\n[^\n]*\Z"):
        data = calibrant.load(study).as_data() | {"cohort": str(cohort)}
        run(changed(data, "weighting", "sd", to="treated"), "out", replicates=20)
    pd.read_csv(cohort).iloc[1:].to_csv(cohort, index=False)
    with pytest.raises(InputError, match="cohort: this differs"):
        run(study, "out", replicates=20)


def test_only_a_library_that_the_rows_used_is_refused(own, run, monkeypatch, tmp_path):
    (file := tmp_path / "own.py").write_text(file.read_text() + "def unused():\n    import docx\n")
    assert "python-docx" in run(own, "out").manifest.versions
    real = record._version
    for library in ("numpy", "python-docx"):
        monkeypatch.setattr(record, "_version", lambda x, new=library: "99" if x == new else real(x))
        with pytest.raises(InputError, match=f"come from {library} {real(library)}, and this is 99"):
            run(own, "out")
    monkeypatch.setattr(record, "_version", lambda x: "99" if x == "nutpie" else real(x))
    assert run(own, "out").manifest.versions["nutpie"] == "99"


def test_a_run_that_stored_no_row_does_not_block_a_corrected_study(normal, run, monkeypatch):
    backwards = changed(normal, "analyses", "sceptical", "model", "y", to="normal(baseline - effect*arm, 4)")
    with pytest.raises(InputError, match="minus its truth"):
        run(backwards, "out")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("calibrant.simulate.running.execute.work", lambda *_: 1 / 0)
        run(backwards | {"preflight": "warn", "seed": 5, "scenarios": {"n": 40, "tau": 0}}, "out")
    assert len(pd.read_parquet(run(normal, "out").folder / "replicates")) == 120


def test_only_an_outdated_appendix_that_is_not_rewritten_is_set_aside(normal, run):
    folder = run(normal, "out", report=True).folder
    (folder / "appendix.pdf").write_text("as submitted")
    run(normal, "out")
    assert {path.name for path in folder.glob("appendix.*")} == {"appendix.html", "appendix.pdf"}
    run(normal, "out", replicates=70, report=True)
    assert [path.read_text() for path in folder.glob("set-aside/*")] == ["as submitted"]
    run(normal, "out", replicates=80)
    assert not list(folder.glob("appendix.*"))
    assert len(list(folder.glob("set-aside/*-appendix.html"))) == 1


def test_old_results_never_stand_over_rows_that_new_rules_judged(normal, run, monkeypatch):
    folder = run(normal, "out").folder
    monkeypatch.setattr("calibrant.commands.run.finish", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(changed(normal, "decisions", "success", to="P(effect > 0) > 0.5"), "out")
    with pytest.raises(InputError, match="has not ended"):
        calibrant.Results(folder)


def test_pandas_reads_every_column_of_unlike_analyses(normal, own, run):
    run(normal | {"decisions": own["decisions"]}, "out")
    results = run(own | {"analyses": normal["analyses"] | own["analyses"]}, "out")
    frame = pd.read_parquet(results.folder / "replicates")
    assert set(frame) == {x for name in ("sceptical", "own") for x in results.rows(frame.scenario[0], name)}
    assert frame["data.y"].notna().eq(frame.analysis == "own").all()


def test_replicates_are_added_until_each_scenario_is_precise_enough(normal, run, same, fitted):
    normal |= {"scenarios": {"n": [40, 400], "tau": 1.5}, "random_numbers": "common"}
    normal["combine"] = {"larger": {"contrast": "(n == 400) - (n == 40)"}}
    capped = run(normal | {"replicates": {"mcse": 0.02, "at_most": 700}}, "out")
    assert capped.summary.attempted.max() == 700
    normal["replicates"] = {"mcse": 0.02, "at_most": 100_000}
    results = run(normal, "out")
    bias = results.summary.query("measure == 'bias'")
    needed = [(variance**0.5 * 4 / (4 + variance) / 0.02) ** 2 for variance in (64 / 40, 64 / 400)]
    assert (bias.mcse <= 0.02).all()
    assert list(bias.attempted) == pytest.approx(needed, rel=0.45)
    assert list(fitted.values()) == list(bias.attempted)
    pd.testing.assert_frame_equal(results.summary, run(normal).summary)


def test_a_rate_of_zero_is_not_taken_for_precision_and_a_wrong_name_is_refused(normal, run):
    normal["decisions"] = {"never": "estimate(effect) > 100"}
    goal = {"mcse": 0.001, "at_most": 9000, "measure": "rate", "quantity": "never"}
    assert 900 < run(normal | {"replicates": goal}).summary.attempted.min() < 9000
    with pytest.raises(InputError, match="`nevr` is no quantity"):
        run(normal | {"replicates": goal | {"quantity": "nevr"}})
