"""A plain walker agrees on who is seen, what is known, the state, when the trial ends and what it decides."""

import numpy as np

from stress.generator.studies import study_of
from stress.internals import Scenario
from stress.reference.rules import PENDING
from stress.reference.walker import Trial, WrongAllocation
from stress.workspace import Difference, require

IGNORING = ", ignoring "


def plain_walker(design, workspace):
    study = study_of(design)
    workspace.write(study)
    scenario = Scenario(study)
    trials, rows = scenario.trials(design.replicates), scenario.rows(0, design.replicates)
    for name in scenario.leaders:
        written, *ignoring = name.split(IGNORING)
        analysis = study["analyses"][written]
        steps, drawn = scenario.walk(name, trials)
        for position in range(design.replicates):
            where = f"`{name}`, replicate {position}"
            try:
                trial = _trial(study, analysis, trials, drawn, position).walk(ignoring)
            except WrongAllocation as fault:
                raise Difference(f"{where}: {fault}") from None
            _compare_steps(trial, [step for step in steps if position in step.positions], position, where)
            _compare_row(trial, analysis, rows[name].iloc[position], where)
            if name == "planned" and "follower" in rows:
                follower = study["analyses"]["follower"]
                _compare_row(trial, follower, rows["follower"].iloc[position], f"{where}, its follower")


def _trial(study, analysis, trials, drawn, position):
    def value(array, row=0):
        vector = array[position % len(array), row].astype(float)
        return vector if len(vector) > 1 else vector.item()

    constants = {
        name: value(trials.values[name]) for name in [*study["scenarios"], *study.get("parameters", {})]
    }
    draws = [{name: value(drawn[name], row) for name in study["generate"]} for row in range(trials.n)]
    entries = [value(trials.values.get("entry", trials.values["row"]), row) for row in range(trials.n)]
    return Trial(study, analysis, constants, draws, entries)


def _require_close(product, walker, what):
    product, walker = np.ravel(product).astype(float), np.ravel(walker).astype(float)
    require(
        product.shape == walker.shape and np.allclose(product, walker, rtol=1e-6, atol=1e-7, equal_nan=True),
        f"{what} is {product.tolist()}, and for the plain walker {walker.tolist()}",
    )


def _blank_if_pending(value):
    if isinstance(value, list):
        return list(map(_blank_if_pending, value))
    return np.nan if value is PENDING else value


def _compare_steps(trial, steps, position, where):
    stages = [[np.nan if step.at is None else step.at for step in course] for course in (steps, trial.sights)]
    for step, sight in zip(steps, trial.sights, strict=False):
        place, here = list(step.positions).index(position), f"{where}, at {step.at or 'the end'}"
        _require_close(step.enrolled[place], len(sight.people), f"{here}: the number enrolled")
        if step.time is not None:
            _require_close(step.time[place], sight.time, f"{here}: the time")
        readable = sight.people[0].keys() - {"row"} if sight.people else step.seen.keys()
        require(step.seen.keys() == readable, f"{here}: only one may read {step.seen.keys() ^ readable}")
        for name, column in step.seen.items():
            known = [_blank_if_pending(person[name]) for person in sight.people]
            _require_close(column[place, : len(sight.people)], known, f"{here}: `{name}`")
        for name, value in step.state.items() if trial.is_known else ():
            _require_close(value[place], sight.state[name], f"{here}: the state's `{name}`")
    _require_close(*stages, f"{where}: the list of stages")


def _compare_row(trial, analysis, row, where):
    require(row["failed"] != trial.is_known, f"{where}: only one fails ({row['reason']})")
    if not trial.is_known:
        return
    expected = {"sample_size": len(trial.people)}
    if trial.timing:
        expected["duration"] = trial.now
    if "end_not_reached" in row:
        expected["end_not_reached"] = trial.fell_short
    if "model" in analysis:
        expected["effect.estimate"] = trial.reader(analysis)("estimate(effect)")
    for name, value in trial.outcomes(analysis).items():
        if np.ndim(value):
            expected |= {f"{name}[{position}]": element for position, element in enumerate(value)}
        else:
            is_unknown_decision = np.isnan(value) and name not in trial.study.get("outputs", {})
            expected[name] = -1 if is_unknown_decision else value
    for name, value in expected.items():
        _require_close(row[name], value, f"{where}: `{name}`")
