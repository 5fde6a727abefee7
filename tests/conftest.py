import itertools
from pathlib import Path

import pytest

import calibrant

STUDIES = Path(__file__).parent / "studies"


@pytest.fixture(autouse=True, scope="session")
def _no_cache_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALIBRANT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def quick_run(tmp_path):
    """`calibrant.run` into a new folder, in this process and with no appendix."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())

    def run(study, **options):
        return calibrant.run(
            study, next(folders), **({"workers": 1, "report": False, "progress": False} | options)
        )

    return run


@pytest.fixture
def figure_of():
    """The one row of a summary with this quantity and measure, among all replicates unless told otherwise."""

    def find(results, quantity, measure, subset="all", **where):
        rows = results.summary
        for column, value in {"quantity": quantity, "measure": measure, "subset": subset, **where}.items():
            rows = rows[rows[column] == value]
        assert len(rows) == 1
        return rows.iloc[0]

    return find


@pytest.fixture
def reference_study():
    """The path of a study in `tests/studies`, by its name."""
    return lambda name: STUDIES / f"{name}.yaml"
