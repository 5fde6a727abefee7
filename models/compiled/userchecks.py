"""What can be learnt of a user's `pymc:` function by interpreting its model, with nothing compiled."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pytensor
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import DenseTensorType

from ...study.ranges import Range, refuse_one_sign
from ..column_types import ambiguous_column
from ..settings import own_settings
from ..user_build import build
from ..usercode import UserCode, seed_globals
from .leaves import Leaves, interpreted

OFFSET = 0.3  # from the start on the unconstrained scale, where a coefficient of 0 would hide its covariate
SPREADS = (1, 1e2, 1e4, 1e8)  # the widest outruns the start of a parameter in any usual unit
POINTS_PER_SPREAD = 20  # a sign that is as likely as the other is missed at one spread with probability 1e-6


def refuse_two_readings(code: UserCode, columns: Mapping[str, Any], untyped: Iterable[str]) -> None:
    """Refuse a model that changes when a column of 0 and 1, among the `untyped`, is given as Boolean.

    With integers, `y[~censored]` is no selection: it repeats the last two rows, and NumPy raises nothing.
    """
    binary = [x for x in untyped if columns[x].dtype.kind == "i" and np.isin(columns[x], (0, 1)).all()]
    if not binary:
        return
    as_integers = _log_density(code, columns)
    for name in binary if np.isfinite(as_integers) else ():
        as_boolean = _log_density(code, {**columns, name: columns[name].astype(bool)})
        differs = not np.isnan(as_boolean) and not np.isclose(as_boolean, as_integers, rtol=1e-6)
        if differs and _log_density(code, columns) == as_integers:  # or the function is itself random
            raise ambiguous_column(code.name, name)


def refuse_tests_of_one_sign(model: Any, tested: Mapping[str, Any]) -> None:
    """Refuse `z(...)` of a variable that keeps its sign wherever the parameters are, as a hazard ratio does.

    The parameters are scattered about the start on the unconstrained scale, at each of `SPREADS`.
    """
    leaves = Leaves(model, [*tested], constants=True, converted=tested)
    graphs, data, rng = leaves.graphs(), leaves.data(), np.random.default_rng(0)
    variables = interpreted([*graphs.values, *graphs.data], graphs.outputs)
    with np.errstate(all="ignore"):
        start = interpreted(graphs.data, graphs.start)(*data)
        points = [
            [np.asarray(x + spread * rng.standard_normal(np.shape(x))) for x in start]
            for spread in np.repeat(SPREADS, POINTS_PER_SPREAD)
        ]
        evaluated = [variables(*point, *data) for point in points]
    for name, values in zip(tested, zip(*evaluated, strict=True), strict=True):
        refuse_one_sign(name, Range(np.fmin.reduce(values), np.fmax.reduce(values)))


def largest_array(code: UserCode, columns: Mapping[str, Any]) -> float:
    """The number of values in the largest array behind the log density; NaN if there is no such model."""

    def sizes(logp: Any) -> list[Any]:
        dense = (x for x in ancestors([logp]) if isinstance(x.type, DenseTensorType))
        return [x.size for x in dense]

    return max(_interpret(code, columns, sizes))


def _log_density(code: UserCode, columns: Mapping[str, Any]) -> float:
    return _interpret(code, columns, lambda logp: [logp])[0]


def _interpret(
    code: UserCode, columns: Mapping[str, Any], outputs: Callable[[Any], list[Any]]
) -> list[float]:
    """The `outputs` of the log density's graph at a point near the start, or one NaN if anything fails."""
    seed_globals(0)
    with own_settings(), np.errstate(all="ignore"):
        try:
            model = build(code, {name: column.copy() for name, column in columns.items()}).model
            leaves = Leaves(model, [], constants=True)
            graphs = leaves.graphs()
            point = {value: start + OFFSET for value, start in zip(graphs.values, graphs.start, strict=True)}
            logp = pytensor.graph.clone_replace(graphs.logp, point)
            function = interpreted(graphs.data, outputs(logp))
            return [float(value) for value in function(*leaves.data())]
        except (Exception, SystemExit):
            return [np.nan]
