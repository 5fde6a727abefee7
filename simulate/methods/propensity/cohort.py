"""A data file as a batch of one, and the levels of its categories."""

from collections.abc import Mapping, Sequence

import numpy as np

from ....models.batch import Batch
from ....study.language.evaluate import evaluate
from ....study.language.expression import Name, Node
from ....study.language.functions import Array


def as_batch(columns: Mapping[str, Array], constants: Mapping[str, Array]) -> Batch:
    """The columns of one data set, with `row` and the constants, as a batch in which everyone is analysed."""
    n = next(iter(columns.values())).shape[1]
    columns = {"row": np.arange(n, dtype=float).reshape(1, n, 1), **columns}
    return Batch(np.arange(1), n, {**constants, **columns}, frozenset(columns), np.ones((1, n, 1), bool))


def levels_in(
    values: Mapping[str, Array], node: Node, forced: bool, rows: Node | None = None
) -> Sequence[float | str] | None:
    """The distinct values of text, or if `forced` of anything, in order.

    They are those of the participants whom `rows` selects, unless it selects nobody.
    """
    if not forced and not (isinstance(node, Name) and node.id in values and values[node.id].dtype == object):
        return None
    column = evaluate(node, values)
    if rows is not None:
        column, selected = np.broadcast_arrays(column, np.nan_to_num(evaluate(rows, values)) != 0)
        column = column[selected] if selected.any() else column
    return sorted(level for level in set(column.ravel().tolist()) if level == level)  # a blank is NaN
