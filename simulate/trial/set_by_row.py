"""What the order of entry settles of those to come: an arm, or a group such as `trial: row >= 100`."""

from collections.abc import Iterable, Sequence, Set

import numpy as np

from ...study.language.distributions import RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import Node, calls, names, substitute, text, upstream
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.rules import CONDITIONS
from ..plan import ScenarioPlan

# A column with more values than this is taken for a trend: too few would share a value to copy from.
MOST_GROUPS = 24


class SetByRow:
    """`columns` has the planned values of each numeric column that `row` alone settles, and is no outcome.

    A condition that is written within a line, or under `missing:`, counts as a column named by its text.
    """

    def __init__(self, plan: ScenarioPlan, outcomes: Set[str]) -> None:
        self._lines, self._in_rows = plan.study.lines, dict[str, Node]()
        values = {**plan.constants, "row": np.arange(plan.resolved.n, dtype=float).reshape(1, -1, 1)}
        within = _conditions_in(*self._lines.values(), *plan.study.missing.values())
        for name, line in (*self._lines.items(), *within.items()):
            is_computed = name not in outcomes and not calls(line, *RANDOM, *OVER_PARTICIPANTS)
            if is_computed and names(line) <= {*values, *self._in_rows}:
                self._in_rows[name] = substitute(line, self._in_rows)
        columns = {name: evaluate(line, values, clean=True)[0] for name, line in self._in_rows.items()}
        self.columns = {name: x for name, x in columns.items() if x.dtype != object and x.shape[1] == 1}

    def switches(self, among: Iterable[str]) -> dict[str, Array]:
        """Return those of these columns that change once, as `row >= 200` does."""
        columns = {name: self.columns[name] for name in among if name in self.columns}
        return {name: x for name, x in columns.items() if np.count_nonzero(x[1:] != x[:-1]) == 1}

    def rotation(self, among: Sequence[str]) -> dict[str, Node]:
        """Return the one of these that assigns arms in turn, as `row % 2` does, with its line in `row` alone.

        Its values recur, so the first half of the trial has them all. Of several, it has the fewest.
        """
        levels, candidates = {}, self.columns.keys() - self.switches(among)
        for name in (name for name in among if name in candidates):
            column = self.columns[name]
            count = len(np.unique(column))
            if 1 < count == len(np.unique(column[: len(column) // 2])):
                levels[name] = count
        return {name: self._in_rows[name] for name in sorted(levels, key=levels.__getitem__)[:1]}

    def groups(self, columns: Sequence[str], conditions: Sequence[Node]) -> dict[str, Array]:
        """Return the groups on which these columns or conditions depend.

        `trial: row >= 100` is one, if the external patients before it differ from the trial's own.
        """
        drawn = {name: line for name, line in self._lines.items() if name not in self.columns}
        sources = upstream(drawn, {*columns, *names(*conditions)})
        sources |= _conditions_in(*conditions, *(drawn[name] for name in sources & drawn.keys())).keys()
        read = {name: column for name, column in self.columns.items() if name in sources}
        return {name: column for name, column in read.items() if 1 < len(np.unique(column)) <= MOST_GROUPS}


def _conditions_in(*lines: Node) -> dict[str, Node]:
    """Return each condition that is written within these lines, by its text."""
    return {text(condition): condition for line in lines for condition in calls(line, *CONDITIONS)}
