"""The manifest's records, and the reading of those that format 1 stored."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from calibrant.diagnostics.performance import Unreliable
from calibrant.results.boundaries import TwoGroups
from calibrant.results.manifest import FORMAT_VERSION, read_manifest
from calibrant.results.migration import from_format_1
from calibrant.results.notes import Note, joined, not_taken, notes_in
from calibrant.results.quantities import Quantity
from calibrant.results.records import Boundary, Truth
from calibrant.results.run_folder import Results
from calibrant.study.errors import InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLD_RUNS = sorted(path.parent for path in FIXTURES.rglob("manifest.json"))
ARMS = TwoGroups(column="arm", first="0", second="1")


def migrated(sentence):
    stored = {"cells": [], "tables": {"boundaries": [{"at": 9, "rule": "stop", "boundary": sentence}]}}
    return Boundary(**from_format_1(stored)["tables"]["boundaries"][0])


def boundary(holds, **more):
    return Boundary.from_grid(np.array(holds, bool), at=9, rule="stop", outcome="y", groups=ARMS, **more)


def rewritten(tmp_path, change):
    stored = json.loads(read_manifest(FIXTURES / "0.2.0/looks/results").model_dump_json())
    change(stored)
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    return tmp_path


def test_a_record_is_frozen_and_a_misspelt_field_is_an_error():
    truth = Truth(quantity="effect", value=1.0, method="stated", error=0.0)
    with pytest.raises(AttributeError):
        _ = truth.eror
    with pytest.raises(ValidationError):
        truth.value = 2.0


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["tables"]["truths"][0].update(eror=0.0),
        lambda stored: stored["tables"]["truths"][0].pop("error"),
        lambda stored: stored["tables"]["truths"][0].pop("scenario"),
        lambda stored: stored["tables"].update(truth=[]),
        lambda stored: stored["cells"][0].pop("method"),
        lambda stored: stored.update(format_version="two"),
    ],
)
def test_unknown_and_missing_fields_are_refused(tmp_path, change):
    with pytest.raises(InputError, match="not a manifest that Calibrant can read"):
        read_manifest(rewritten(tmp_path, change))


def test_a_newer_format_is_named_as_such_whatever_it_adds(tmp_path):
    folder = rewritten(tmp_path, lambda stored: stored.update(format_version=FORMAT_VERSION + 1, clock={}))
    with pytest.raises(InputError, match="newer than this Calibrant"):
        read_manifest(folder)


def test_a_new_kind_of_analysis_needs_no_new_reader(tmp_path):
    folder = rewritten(tmp_path, lambda stored: stored["cells"][0].update(kind="likelihood", method={}))
    assert not read_manifest(folder).cells[0].method.has_posterior


@pytest.mark.parametrize("folder", OLD_RUNS, ids=lambda folder: str(folder.relative_to(FIXTURES)))
def test_an_old_run_gives_the_tables_that_it_stored(folder, tmp_path):
    stored, results = json.loads((folder / "manifest.json").read_text("utf-8")), Results(folder)
    for name, records in stored["tables"].items():
        pd.testing.assert_frame_equal(results.table(name), pd.DataFrame(records), check_like=True)
    for cell in results.manifest.cells:
        assert cell.method.has_posterior == (cell.kind in ("model", "pymc"))
    (tmp_path / "manifest.json").write_text(results.manifest.model_dump_json(), "utf-8")
    again = read_manifest(tmp_path)
    assert again.format_version == FORMAT_VERSION
    assert again.model_dump_json() == results.manifest.model_dump_json()


def test_a_misspelt_table_is_refused():
    with pytest.raises(InputError, match="no table `truth`"):
        Results(OLD_RUNS[0]).table("truth")


def test_an_empty_number_of_format_1_is_nan_unless_it_means_something():
    tables = from_format_1({"cells": [], "tables": {"truths": [{"value": None, "error": None}]}})["tables"]
    assert tables["truths"][0]["value"] is None and math.isnan(tables["truths"][0]["error"])


@pytest.mark.parametrize(
    ("holds", "sentence"),
    [
        ([1, 1], "always"),
        ([[0, 0], [0, 0]], "never"),
        ([1, 0, 0, 1], "sum(y) is 0, or 3 or more"),
        ([1, 1, 0, 1, 0, 1, 1, 0], "sum(y) is 1 or fewer, or 3, or 5 to 6"),
        (
            [[1, 1, 1], [1, 1, 1], [0, 1, 1], [0, 0, 0]],
            "for each sum(y) where arm = 0, the one where arm = 1 is as follows. "
            "0 to 1: any; 2: 1 or more; 3: none",
        ),
    ],
)
def test_a_boundary_has_the_sentence_of_format_1(holds, sentence):
    assert boundary(holds).sentence() == sentence
    assert migrated(sentence) == boundary(holds)
    examined = f"{sentence} (totals up to 1,000 were examined)"
    assert migrated(examined) == boundary(holds, examined_up_to=1000)


@pytest.mark.parametrize("shape", [(7,), (3, 3)])
def test_every_small_boundary_is_recovered_from_its_sentence(shape):
    sentences = set()
    for holds in itertools.product((0, 1), repeat=math.prod(shape)):
        stored = boundary(np.reshape(holds, shape))
        assert migrated(stored.sentence()) == stored
        sentences.add(stored.sentence())
    assert len(sentences) == 2 ** math.prod(shape)


def test_a_sentence_that_is_no_boundary_is_refused():
    with pytest.raises(ValueError, match="not a span"):
        migrated("sum(y) is large")


@pytest.mark.parametrize("reason", Unreliable)
def test_notes_are_decoded_as_they_were_written(reason):
    assert notes_in(joined(reason, "")) == {Note.UNRELIABLE}
    assert notes_in(joined(reason, not_taken(["futility"]))) == {Note.UNRELIABLE, Note.NOT_TAKEN}
    assert notes_in(not_taken(["unreliable"])) == {Note.NOT_TAKEN}


@pytest.mark.parametrize(
    "quantity",
    [
        Quantity("success", look=12.5),
        Quantity("duration", look=120),
        Quantity("smd", term="x", treatment="e2"),
    ],
)
def test_a_look_may_be_labelled_by_a_date(quantity):
    assert Quantity.from_stored(str(quantity)) == quantity
