"""What a real trial brings to a look from the one before: its state, and whether a rule held there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ....results.fit_folder import RECORD
from ....study.errors import InputError, Problem, mistake, suggest
from ...plan import ScenarioPlan
from ...trial.trace import State

type StateLike = str | PathLike[str] | Mapping[str, Any] | pd.DataFrame


@dataclass(frozen=True)
class Carried:
    """`state` is None if none was given. `look` labels the look that left it, if that is known.

    `stop` names the stopping rule that held there, and `then` is what that rule does.
    """

    state: State | None = None
    look: float | None = None
    stop: str | None = None
    then: str | None = None


def carried_into(plan: ScenarioPlan, analysis: str, given: StateLike | None) -> Carried:
    """Read `--state`: an earlier look's folder or table, or values in a mapping, a YAML file or YAML text."""
    if given is None:
        return Carried()
    if isinstance(given, pd.DataFrame):
        return _from_record(plan, analysis, given.attrs, "the table")
    if isinstance(given, Mapping):
        return Carried(_checked(plan, given))
    if isinstance(given, str) and given.lstrip().startswith("{"):
        return Carried(_checked(plan, _parsed(given, "--state")))
    path = Path(given) / RECORD if Path(given).is_dir() else Path(given)
    try:
        text = path.read_text(encoding="utf-8-sig")
        record = json.loads(text) if path.name == RECORD else None
    except (OSError, ValueError) as error:
        hint = 'give the `--out` folder of the last look, or values such as "{open: [1, 0, 1]}"'
        cause = f"cannot be read ({getattr(error, 'strerror', None) or error})"
        raise InputError(Problem(cause, hint, file=str(path))) from None
    if record is None:
        return Carried(_checked(plan, _parsed(text, str(path))))
    return _from_record(plan, analysis, record, str(path))


def as_plain(state: State, plan: ScenarioPlan) -> dict[str, Any]:
    """Return a state as numbers and lists, which `--state` reads back exactly."""
    shapes = plan.resolved.scope.names
    return {
        name: value.ravel().tolist() if shapes[name].size else value.item() for name, value in state.items()
    }


def _from_record(plan: ScenarioPlan, analysis: str, record: Any, where: str) -> Carried:
    try:
        entry = record["analyses"][analysis]
        look, stop, then, state = entry["at"], entry["stop"], entry["then"], entry["next_state"]
        was_final = entry["is_final"]
    except (KeyError, TypeError):
        hint = "give the folder of this trial's last look; `--analysis` fits one analysis alone"
        raise mistake(f"{where} holds no look of `{analysis}`", hint) from None
    if was_final:
        raise mistake(f"{where} is of the trial's end, not of a look", "give the folder of the last look")
    if state is None:
        raise mistake(f"the look in {where} gave no verdict and no state", "mend that look first")
    return Carried(_checked(plan, state) if plan.study.state else {}, look, stop, then)


def _parsed(text: str, where: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, RecursionError):
        hint = "write it as in {open: [1, 0, 1], planned: 350}"
        raise InputError(Problem("the state is not valid YAML", hint, file=where)) from None


def _checked(plan: ScenarioPlan, given: Any) -> State:
    """The whole state, with each part as long as the study has it."""
    starting = plan.resolved.starting_state
    if not starting:
        raise mistake("a state is given, but the study has no `state:`", "leave it out")
    example = ", ".join(f"{name}: {value}" for name, value in as_plain(dict(starting), plan).items())
    hint = f"give every part as the study does; its start is {{{example}}}"
    if not isinstance(given, Mapping):
        raise mistake("the state is not a list of names with their values", hint)
    for name in given:
        if name not in starting:
            raise mistake(f"`{name}` is not part of the study's `state`", suggest(str(name), starting))
    state = {}
    for name, start in starting.items():
        if name not in given:
            raise mistake(f"the state that is given lacks `{name}`", hint)
        try:
            value = np.array(given[name], float)
        except (TypeError, ValueError, OverflowError):
            value = np.array(np.nan)
        if not np.isfinite(value).all():
            raise mistake(f"the state's `{name}` is not made of numbers", hint)
        if value.size != start.size:
            raise mistake(f"the state's `{name}` has length {value.size}, and the study's {start.size}", hint)
        state[name] = value.reshape(1, 1, -1)
    return state
