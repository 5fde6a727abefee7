"""Exact figures are worked out once, and those kept on disk are used only where they are right."""

import pytest
from scipy import stats

import calibrant
from calibrant.simulate.exact import operating_characteristics
from calibrant.simulate.preflight import exact_cache


def study(rate=0.3, least=9):
    return {
        "seed": 1,
        "replicates": 20,
        "scenarios": {"n": 20},
        "generate": {"y": f"bernoulli({rate})"},
        "estimands": {"p": rate},
        "analyses": {"planned": {"model": {"p": "beta(1, 1)", "y": "bernoulli(p)"}}},
        "decisions": {"success": f"sum(y) >= {least}"},
    }


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CALIBRANT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def enumerations(folder, monkeypatch):
    calls, enumerated = [], operating_characteristics.enumerated
    monkeypatch.setattr(
        operating_characteristics, "enumerated", lambda *given: calls.append(1) or enumerated(*given)
    )
    return calls


@pytest.fixture
def is_right(quick_run, figure_of):
    def run(rate=0.3, least=9):
        exact = figure_of(quick_run(study(rate, least), replicates=10), "success", "rate").exact
        return exact == pytest.approx(stats.binom.sf(least - 1, 20, rate))

    return run


def test_run_after_check_enumerates_nothing(enumerations, is_right):
    calibrant.check(study(), workers=1, progress=False)
    assert is_right()
    assert len(enumerations) == 1


def test_a_changed_study_or_program_is_enumerated_again(enumerations, is_right, monkeypatch):
    assert is_right() and is_right(rate=0.4) and is_right(least=8)
    monkeypatch.setattr(exact_cache, "_SOURCE", "edited")
    assert is_right()
    assert len(enumerations) == 4


def test_a_damaged_or_misplaced_file_is_passed_over(folder, is_right):
    assert is_right(rate=0.4)
    (other,) = folder.iterdir()
    assert is_right()
    (path,) = set(folder.iterdir()) - {other}
    whole = path.read_bytes()
    for damaged in (whole.replace(b'"value":0.1', b'"value":0.2'), whole[:-9], b"", other.read_bytes()):
        assert damaged != whole
        path.write_bytes(damaged)
        assert is_right()


def test_a_folder_that_cannot_be_made_stops_nothing(folder, is_right):
    folder.write_text("a file")
    assert is_right()
