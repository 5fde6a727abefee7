import itertools
from pathlib import Path

import pytest

import calibrant

SHARED = Path(__file__).parents[2] / "shared"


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
    """A study from the folder of reference material beside the checkout."""

    def find(name):
        if not (path := SHARED / "studies" / f"{name}.yaml").exists():
            pytest.skip("the reference studies are not beside this checkout")
        return path

    return find
