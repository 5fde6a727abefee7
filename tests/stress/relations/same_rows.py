"""Changes to a trial with a course that leave every stored row as it was."""

import copy
import json
import random
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from stress.generator.rewriting import respelt
from stress.generator.studies import study_of
from stress.internals import Scenario
from stress.workspace import NothingToCompare, require

TOLERANCE = 2e-5  # of an optimiser, or of the conjugate engine's quantiles
TIME_UNITS = (1 / 8, 7.0, 365.25, 0.001)


def any_batches(design, workspace):
    """The rows do not depend on how the replicates are cut into batches."""
    study, count = study_of(design), max(design.replicates, 3)
    workspace.write(study)
    whole = Scenario(study).rows(0, count)
    cuts = sorted({0, 1, random.Random(design.seed).randrange(1, count), count})
    scenario = Scenario(study)
    parts = [scenario.rows(start, stop) for start, stop in reversed(list(pairwise(cuts)))][::-1]
    for name, rows in whole.items():
        joined = pd.concat([part[name] for part in parts], ignore_index=True)
        # A batch has no column for what none of its trials came to, such as the terms of a later look.
        for column in joined.columns.intersection(rows.columns):
            is_present = np.concatenate([np.full(len(part[name]), column in part[name]) for part in parts])
            _require_same(rows[column][is_present], joined[column][is_present], f"`{name}`, cut at {cuts}")


def idle_updates(design, workspace):
    """Updates that change nothing give the rows of the design that has the starting values written in."""
    design = replace(design, common_numbers=True, adapts_dose=True, from_scenarios=(), from_parameters=())
    study = study_of(design)
    fixed = copy.deepcopy(study)
    starting = {name: f"({line})" for name, line in fixed.pop("state").items()}
    for look, fixed_look in zip(study.get("looks", []), fixed.get("looks", []), strict=True):
        look["update"] = {name: f"where(count() > 0, {name}, {name})" for name in fixed_look.pop("update")}
    for key in ("generate", "estimands", "analyses", "end", "outputs"):
        if key in fixed:
            fixed[key] = json.loads(respelt(json.dumps(fixed[key]), starting))
    if design.has_clock and "share" in starting:
        fixed["timing"].setdefault("at_entry", []).append("arm")
    for name, rows, others in _both(design, workspace, study, fixed):
        if design.adapts_size:  # an end that can move is labelled by n, and not by its `at`
            rows = rows.drop(columns=rows.filter(regex="^(stopped|success)@").columns)
        _require_same_outcomes(study, rows, others, f"`{name}`, against the fixed design")


def other_time_unit(design, workspace):
    """In another unit of time the dates are rescaled, and nothing else changes."""
    design = replace(design, common_numbers=True, time_unit=1.0, from_scenarios=(), from_parameters=())
    unit = TIME_UNITS[design.seed % len(TIME_UNITS)]
    study, rescaled = study_of(design), study_of(replace(design, time_unit=unit))
    for name, rows, others in _both(design, workspace, study, rescaled):
        others[others.filter(regex="^duration").columns] /= unit
        for table in (rows, others):  # a look by the clock is labelled by its time
            labels = list(dict.fromkeys(column.split("@")[1] for column in table if "@" in column))
            table.columns = [
                re.sub("@(.*)", lambda at, x=labels: f"@{x.index(at[1])}", name) for name in table
            ]
        _require_same_outcomes(study, rows, others, f"`{name}`, in units of 1/{unit:g}")


def _both(design, workspace, study, variant):
    workspace.write(study)
    workspace.write(variant, "variant")
    first, second = (Scenario(written).rows(0, design.replicates) for written in (study, variant))
    if any("fit.borderline" in rows for rows in (*first.values(), *second.values())):
        raise NothingToCompare("a fit took random draws, whose number depends on how the rules are written")
    return [(name, first[name], second[name]) for name in first]


def _require_same_outcomes(study, rows, others, where):
    """Compare the course, the estimates, the decisions and the outputs. Terms are named by their spelling."""
    names = ["failed", "sample_size", "duration", "end_not_reached", "stopped", "futility", "enough", "harm"]
    names += [*study["estimands"], *study["decisions"], *study.get("outputs", {})]
    for column in rows:
        is_outcome = re.split(r"[@.\[]", column)[0] in names and not column.endswith(".error")
        if is_outcome or column == "fit.stop":
            require(column in others, f"{where}: only one has `{column}`")
            _require_same(rows[column], others[column], where)


def _require_same(ours, theirs, where):
    if pd.api.types.is_numeric_dtype(ours):
        is_same = np.isclose(ours, theirs.astype(float), rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)
    else:
        is_same = (ours == theirs).to_numpy()
    require(
        is_same.all(),
        f"{where}: `{ours.name}` is {ours[~is_same].to_dict()} against {theirs[~is_same].to_dict()}",
    )
