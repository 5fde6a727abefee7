"""Whether a correlation is well formed, and whether it suits the visits of its `multi_normal`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import limits
from ..errors import mistake
from .axes import ValueShape, only_keywords
from .correlation import STRUCTURE_LENGTH, checked_root, pair_count, visits_of
from .evaluate import evaluate
from .expression import Call, Node, Number, text

if TYPE_CHECKING:
    from .shapes import Scope

_CORRELATIONS = "ar1(rho), exchangeable(rho), a nested list, or a line such as `corr: lkj(1, size=4)`"


def structure_axes(call: Call, args: Sequence[ValueShape]) -> ValueShape:
    """Return the axes of `ar1(rho)` or `exchangeable(rho)`, or of a `where` that picks one of two such."""
    first, *choices = args
    if first.size is not None:
        raise mistake(f"`{text(call.args[0])}` in `{text(call)}` is a vector", "give one number")
    for node, choice in zip(call.args[1:], choices, strict=True):
        if not choice.is_structure and node != Number(0):
            cause = f"`{text(call)}` chooses between correlations of different kinds"
            raise mistake(cause, "use ar1 or exchangeable for both, or a nested list for both")
    return ValueShape(any(arg.rows for arg in args), STRUCTURE_LENGTH, is_structure=True)


def refuse_structures(call: Call, args: Sequence[ValueShape]) -> None:
    """Refuse to calculate with `ar1(rho)` or `exchangeable(rho)`."""
    if any(arg.is_structure for arg in args):
        hint = "it can only be the `corr` of multi_normal(mean, sd, corr); calculate with its `rho` instead"
        raise mistake(f"`{text(call)}` takes a correlation structure for numbers", hint)


def matrix_axes(call: Call, varies: bool) -> ValueShape:
    """Check that a nested list is square and symmetric, with a diagonal of 1. Its value is its pairs."""
    rows = [row.args for row in call.args if isinstance(row, Call)]
    visits = len(rows)
    if visits < 2 or any(len(row) != visits for row in rows):
        hint = "a vector holds single numbers; a correlation matrix is square, as in [[1, 0.5], [0.5, 1]]"
        raise mistake(f"`{text(call)}` is a list of vectors", hint)
    for j, row in enumerate(rows):
        if row[j] != Number(1):
            hint = "a nested list is a correlation matrix, with 1 on its diagonal; give the SDs separately"
            raise mistake(f"a list of vectors has {text(row[j])} on its diagonal", hint)
        for k in range(j):
            if row[k] != rows[k][j]:
                hint = f"write one of {text(rows[k][j])} and {text(row[k])} at both [{k}][{j}] and [{j}][{k}]"
                raise mistake("the correlation matrix is not symmetric", hint)
    if varies:
        hint = "choose between whole matrices, as in where(arm == 1, [[...]], [[...]])"
        raise mistake("an element of the correlation matrix varies by participant", hint)
    return ValueShape(size=pair_count(visits))


def lkj_axes(scope: "Scope", call: Call) -> ValueShape:
    """Check `lkj(eta, size=K)`, whose value is the pairs of K visits."""
    only_keywords(call, [], ["eta", "size"])
    if len(call.args) != 2:
        raise mistake(f"`{text(call)}` has the wrong arguments", "write lkj(1, size=4) for 4 visits")
    scope.single(call.args[0], "`eta` of lkj")
    visits = scope.whole(call.args[1], "`size` of lkj", limits.VISITS)
    _check_count(visits, "lkj")
    return ValueShape(size=pair_count(visits))


def multi_normal_axes(scope: "Scope", call: Call, others: ValueShape) -> ValueShape:
    """Return the axes of a `multi_normal`, given those of its mean, its SD and its `size=` together."""
    correlation = call.args[2]
    axes = scope.axes(correlation)
    visits = others.size if axes.is_structure else _visits_in(correlation, axes)
    if visits is None:
        hint = "give a mean or an SD for each visit, or add `size=`"
        raise mistake(f"`{text(call)}` does not say how many visits there are", hint)
    if others.size not in (None, visits):
        cause = f"`corr` is for {visits} visits, but the rest of `{text(call)}` is for {others.size}"
        raise mistake(cause, "make them agree")
    _check_count(visits, "multi_normal")
    if scope.is_constant(correlation):
        checked_root(evaluate(correlation, scope.constants), visits)
    return ValueShape(others.rows or axes.rows, visits)


def _visits_in(correlation: Node, axes: ValueShape) -> int:
    visits = visits_of(axes.size) if axes.size else None
    if visits is None:
        raise mistake(f"`{text(correlation)}` is not a correlation matrix", f"`corr` is {_CORRELATIONS}")
    return visits


def _check_count(visits: int, function: str) -> None:
    if not 2 <= visits <= limits.VISITS:
        hint = f"it takes from 2 to {limits.VISITS} visits; for a single value, use normal"
        raise mistake(f"`{function}` has a length of {visits}", hint)
