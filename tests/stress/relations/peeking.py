"""No peeking: everything that happens after a look is drawn again, and nothing up to that look changes.

Later entrants are other people, who come later. Outcomes that are not yet due, and whether they will be
blank, are drawn afresh. Those still at risk get later times of event and of loss, so that either may come
first.
"""

import zlib

import numpy as np

from stress.generator.studies import study_of
from stress.internals import Scenario
from stress.reference.rules import Reader, names_in
from stress.workspace import NothingToCompare, require

MARGIN = 1e-9  # relative: a value that falls due within this of a look is left as it is
# For each column that can be pending, the lines of the generator whose draws decide it.
DECIDED_BY = {
    "y": ("y", "noise", "gone", "lost", "onset", "follow_up"),
    "seen": (),
    "toxic": ("toxic",),
    "time": ("death", "lost", "noise"),
}


def no_peeking(design, workspace):
    study = study_of(design)
    workspace.write(study)
    scenario, count = Scenario(study), design.replicates

    def uniforms(key, shape, draw=0):
        return np.random.default_rng([design.seed, zlib.crc32(key.encode()), draw]).random(shape)

    trials, compared = scenario.trials_from(uniforms, count), 0
    others = scenario.trials_from(lambda key, shape: uniforms(key, shape, 1), count)
    for analysis in scenario.leaders:
        steps, values = scenario.walk(analysis, trials)
        for position, look in enumerate(steps):
            if look.at is None and not design.has_clock:
                continue
            pending = _pending(study, values, look, count)
            redrawn = scenario.trials_from(_redrawing(uniforms, pending, study), count)
            redrawn = scenario.with_values(redrawn, _later_entrants(redrawn, others, look, design))
            steps_again, _ = scenario.walk(analysis, redrawn)
            require(len(steps_again) > position, f"`{analysis}` no longer has its look at {look.at}")
            for step, step_again in zip(steps[: position + 1], steps_again, strict=False):
                _require_same(step, step_again, f"`{analysis}` at {step.at}, redrawn after {look.at}")
            compared += 1
    if not compared:
        raise NothingToCompare("no trial had a look")


def _pending(study, values, look, count):
    """For each line, whose draw has not shown by the look, as `(trial, participant, vector)`."""
    timing = study.get("timing", {})
    if not timing:
        return {}
    now = np.full((count, 1, 1), np.inf)
    now[look.positions, 0, 0] = look.time
    waits = {time: values[time] for time in timing.get("events", {})}
    if "at_most" in timing:
        waits = {time: np.minimum(wait, float(timing["at_most"])) for time, wait in waits.items()}
    for column, delay in timing.get("delay", {}).items():
        read = {name: values[name][..., 0] for name in names_in(delay)}
        elements = [Reader(read)(part) for part in delay.strip("[]").split(", ")]
        waits[column] = np.stack(np.broadcast_arrays(*elements), axis=-1)
    is_pending = {column: values["entry"] + wait > now * (1 + MARGIN) for column, wait in waits.items()}
    return {line: is_pending[column] for column in is_pending for line in DECIDED_BY[column]}


def _redrawing(uniforms, pending, study):
    times = [line for time in study.get("timing", {}).get("events", {}) for line in DECIDED_BY[time]]

    def redrawn(key, shape):
        line, old, new = key.split(".")[0], uniforms(key, shape), uniforms(key, shape, 2)
        if line not in pending:
            return old
        if line in times:
            new = old + (1 - old) * new  # a higher quantile, and so a later time
        return np.where(pending[line], new, old)

    return redrawn


def _later_entrants(trials, others, look, design):
    """The columns of `trials`, with those of `others` in every row that the look did not see."""
    enrolled = np.full(len(trials), trials.n)
    enrolled[look.positions] = look.enrolled
    is_later = (np.arange(trials.n) >= enrolled[:, None])[..., None]
    values = {name: np.where(is_later, others.values[name], trials.values[name]) for name in trials.columns}
    del values["row"]
    if design.has_clock:
        postponements = np.random.default_rng(design.seed).random(is_later.shape) * design.time_unit
        values["entry"] = trials.values["entry"] + (is_later * postponements).cumsum(1)
    return values


def _require_same(step, again, where):
    require(step.at == again.at, f"{where}: the look is now the one at {again.at}")
    for name in ("positions", "enrolled", "time"):
        ours, theirs = getattr(step, name), getattr(again, name)
        require(ours is None or _are_same(ours, theirs), f"{where}: {name} is {ours}, and then {theirs}")
    for ours, theirs in [(step.results, again.results), (step.state, again.state)]:
        require(ours.keys() == theirs.keys(), f"{where}: only one has {ours.keys() ^ theirs.keys()}")
        for name in ours:
            require(
                _are_same(ours[name], theirs[name]),
                f"{where}: {name} is {ours[name].tolist()}, and then {theirs[name].tolist()}",
            )


def _are_same(a, b):
    if a.shape != b.shape or a.dtype == object:
        return np.array_equal(a, b)
    return np.allclose(a, b, rtol=1e-7, atol=1e-9, equal_nan=True)
