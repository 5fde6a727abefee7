"""What every adaptive trial reports without being asked: the size of each arm, and its state at the end.

| quantity | is |
| --- | --- |
| `arm_size[arm=1]` | the number enrolled with that level of a column which the state assigns |
| `state[open[1]]` | a part of the final state. It is a rate if every update makes it a condition |
| `state[chosen=1]` | whether a part that is a position, as `argmax` gives, ends at that one |
"""

import numpy as np

from ...models.batch import Batch
from ...results.columns import Columns, as_flag
from ...results.quantities import Quantity
from ...study.language.expression import Call, Name, Node, calls, is_call, names
from ...study.language.functions import Array
from ...study.rules import CONDITIONS
from ...study.state import adaptive_lines
from ..plan import ScenarioPlan

MOST_LEVELS = 24  # of an arm or a position; more would crowd the tables


def final_state_columns(plan: ScenarioPlan, last_seen: Batch, is_known: Array) -> Columns:
    """Return the stored columns, from what each trial's last stage saw.

    They are blank where a trial's ending is not known.
    """
    columns: Columns = {}

    def blanked(values: Array) -> Array:
        return np.where(is_known, values, np.nan)

    for name, levels in arm_levels(plan).items():
        arm, is_enrolled = last_seen.values[name][..., 0], last_seen.mask[..., 0]
        for level in range(levels):
            size = np.count_nonzero((arm == level) & is_enrolled, axis=1)
            columns[str(Quantity("arm_size", term=f"{name}={level}"))] = blanked(size)
    for name, updates in _updates(plan).items():
        final, shape = last_seen.per_replicate(Name(name)), plan.resolved.scope.names[name]
        starts_as_flag = np.isin(plan.resolved.starting_state[name], (0, 1)).all()
        is_flag = starts_as_flag and all(is_call(update, *CONDITIONS) for update in updates)
        for element, label in enumerate(shape.labels(name)):
            values = blanked(final[:, element])
            columns[str(Quantity("state", term=label))] = as_flag(values) if is_flag else values
        if shape.size is None and not is_flag:
            for level in range(_positions(plan, name, updates)):
                is_chosen = blanked(final[:, 0] == level)
                columns[str(Quantity("state", term=f"{name}={level}"))] = as_flag(is_chosen)
    return columns


def blank_final_state(plan: ScenarioPlan) -> Columns:
    """Return the same columns for one trial whose ending is unknown, to show which there are."""
    nobody = dict.fromkeys(arm_levels(plan), np.zeros((1, 1, 1)))
    values = {**plan.resolved.starting_state, **nobody}
    trial = Batch(np.arange(1), 1, values, frozenset(nobody), np.zeros((1, 1, 1), bool))
    return final_state_columns(plan, trial, np.zeros(1, bool))


def arm_levels(plan: ScenarioPlan) -> dict[str, int]:
    """Return the number of arms of each column that the state assigns, where the study shows that number.

    Such a column comes from `allocate`, or from a line that reads no other column.
    """
    scope, clock, levels = plan.resolved.scope, plan.resolved.clock, {}
    for name, line in adaptive_lines(plan.study).items():
        is_assigned = is_call(line, "allocate") or names(line).isdisjoint(scope.columns)
        if not is_assigned or scope.names[name].size or (clock and name not in clock.known_at_entry):
            continue
        if is_call(line, "allocate", "categorical"):
            count = sum(scope.axes(share).size or 1 for share in line.args)
        elif is_call(line, "bernoulli"):
            count = 2
        else:
            count = _positions(plan, name, [line])
        if 0 < count <= MOST_LEVELS:
            levels[name] = count
    return levels


def _updates(plan: ScenarioPlan) -> dict[str, list[Node]]:
    """The lines that update each part of the state, in any analysis. A part that none updates is left out."""
    looks = plan.study.all_looks
    updates = {
        name: [look.update[name] for look in looks if name in look.update] for name in plan.study.state
    }
    return {name: lines for name, lines in updates.items() if lines}


def _positions(plan: ScenarioPlan, name: str, lines: list[Node]) -> int:
    """The length of a vector in which a value is a position, or 0 if the study shows none.

    It is one if it picks an element in `generate` or in a truth, as in `tau[chosen]`, or if one of the
    `lines` that give it is an `argmin` or an `argmax`.
    """
    study, scope = plan.study, plan.resolved.scope
    readers = [*study.lines.values(), *(estimand.truth for estimand in study.estimands.values())]
    picks = [call for node in readers if node for call in calls(node, "index")]
    lengths = [scope.axes(call.args[0]).size or 0 for call in picks if call.args[1] == Name(name)]
    extremes = [line for line in lines if is_call(line, "argmin", "argmax")]
    lengths += [_length_in_rules(plan, extreme) for extreme in extremes]
    longest = max(lengths, default=0)
    return longest if longest <= MOST_LEVELS else 0


def _length_in_rules(plan: ScenarioPlan, extreme: Call) -> int:
    """The length of the vector over which an `argmin` or `argmax` runs, if a rule reads it as one term."""
    terms = (term for analysis in plan.resolved.analyses.values() for term in analysis.terms.values())
    return next((term.axes.size or 0 for term in terms if term.node == extreme.args[0]), 0)
