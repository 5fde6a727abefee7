"""`fit` on a simulated trial's file, cut off at each of its looks in turn, finds what the simulation found.

The file holds the enrolled participants' complete follow-up, so `fit` must itself set aside what came later.
"""

from itertools import takewhile

import numpy as np
import pandas as pd

from stress.generator.studies import study_of
from stress.internals import Scenario
from stress.workspace import NothingToCompare, require

STOPS = ("success", "enough", "harm", "futility")


def fit_at_a_look(design, workspace):
    study = study_of(design)
    scenario, file = Scenario(study), workspace.write(study)
    trials = scenario.trials(1)
    steps, drawn = scenario.walk("planned", trials)
    row = scenario.rows(0, 1)["planned"].iloc[0]
    steps = list(takewhile(lambda step: step.enrolled[0] and not step.results["failed"][0], steps))
    if not steps:
        raise NothingToCompare("the trial failed at its first look")
    for number, step in enumerate(steps):
        _complete_file(study, drawn, step).to_csv(workspace.folder / f"data-{number}.csv", index=False)
        options = ["--analysis", "planned", "--at", step.at or "end", "--out", f"look-{number}"]
        if design.has_clock:
            options += ["--cutoff", repr(float(step.time[0]))]
        if number:
            options += ["--state", f"look-{number - 1}"]
        has_stopped = any(earlier.results["ending"][0] >= 0 for earlier in steps[:number])
        if step.at is None and not has_stopped and "enough" in study.get("looks", [{}])[0]:
            options += ["--stopped", "none"]
        workspace.command("fit", file, f"data-{number}.csv", *options)
        table = pd.read_csv(workspace.folder / f"look-{number}" / "fit.csv").query("analysis == 'planned'")
        fitted = {(line.quantity, line.measure): line.value for line in table.itertuples()}
        expected = _expected(study, step, row)
        is_closed = fitted.get(("enough", "value")) == 1 and ("success", "value") in fitted
        is_last = number == len(steps) - 2 and steps[-1].at is None
        is_at_the_end = design.has_clock and is_last and steps[-1].time[0] == step.time[0]
        if ("effect", "estimate") in expected and (is_closed or is_at_the_end):
            # With nothing to follow up, or at its `end`, the trial ends at once. `fit` gives that estimate.
            expected["effect", "estimate"] = row["effect.estimate"], expected["effect", "estimate"][1]
        for key, (value, error) in expected.items():
            require(
                np.isclose(fitted.get(key, np.nan), value, rtol=1e-4, atol=1e-4 + error, equal_nan=True),
                f"at {step.at or 'the end'}, `fit` gives {key} as {fitted.get(key)}, and the simulation "
                f"{value}",
            )


def _complete_file(study, drawn, step):
    """The columns that a look may read, for those whom it sees, with nothing pending."""
    columns = {}
    for name in step.seen:
        values = drawn[name][0, : step.enrolled[0]].astype(float)
        if name in study.get("missing", {}):
            is_blank = drawn["gone"][0, : len(values)] == 1
            if study["missing"][name] != "gone":
                is_blank &= values > 0.3
            values = np.where(is_blank, np.nan, values)
        labels = [name] if values.shape[1] == 1 else [f"{name}[{visit}]" for visit in range(values.shape[1])]
        columns |= dict(zip(labels, values.T, strict=True))
    if "missing" in study and "response" in columns:
        columns["response"] = np.where(np.isnan(columns["y"]), np.nan, columns["response"])
    return pd.DataFrame(columns)


def _expected(study, step, row):
    """By quantity and measure, the simulation's value and the room to leave for its own random error."""
    results, expected = step.results, {}
    errors = [np.nanmax([0, column[0]]) for name, column in results.items() if name.endswith(".error")]
    # The simulation leaves out a closed form's estimates at a look where the trial cannot end.
    is_left_out = not step.can_end and np.isnan(results.get("effect.estimate", [0])[0])
    if "effect.estimate" in results and not is_left_out:
        expected["effect", "estimate"] = results["effect.estimate"][0], 12 * max(errors, default=0)
    if any(errors):
        return expected
    if step.at is None:
        return expected | {("success", "value"): (row["success"] if row["success"] >= 0 else np.nan, 0)}
    for name, value in step.state.items():
        vector = value[0, 0]
        labels = [name] if len(vector) == 1 else [f"{name}[{position}]" for position in range(len(vector))]
        expected |= {(label, "next state"): (x, 0) for label, x in zip(labels, vector, strict=True)}
    for name in STOPS:
        if row.get(f"{name}@{step.at}") == 1 and results["ending"][0] >= 0:
            expected[name, "value"] = 1, 0
    return expected
