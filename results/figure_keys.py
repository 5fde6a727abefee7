"""Which figures a run has. The pre-flight asks this of a plan, and the summaries ask it of stored rows."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..diagnostics.measures import measures_of
from ..study.weighting import FLAGGED, UNFLAGGED
from .quantities import Quantity
from .rows import Status

# Each of these subsets lies within the one before: `common` has converged under every analysis.
BY_STATUS = ("all", "converged", "common")
# The rates of how fits ended, and the status that each counts.
OF_STATUS: dict[str, Status] = {"converged": "ok", "failed": "failed", "separated": "separated"}
# The quantities that describe a trial's course and not a fit.
OF_THE_TRIAL = ("sample_size", "duration", "end_not_reached")
# Those that every trial with a state has: the size of each arm, and the state at the end.
OF_THE_STATE = ("arm_size", "state")
# The numbers that `n` bounds, so that none has a heavy tail. A duration is as long as its last event time.
BOUNDED = ("sample_size", "arm_size")


class Key(NamedTuple):
    """One figure of an analysis in a scenario."""

    quantity: str
    measure: str
    subset: str = "all"


def is_stop_at_a_look(quantity: Quantity) -> bool:
    """Whether this is the flag that a trial ended at one look, such as `stopped@32`."""
    return quantity.name == "stopped" and quantity.look is not None


def is_summarised(quantity: str, kind: str, subset: str) -> bool:
    """Whether a quantity, which is an `estimand`, a `rate` or a `distribution`, has figures in a subset.

    The subsets that a propensity flag defines describe only the estimands. The rate of a status is not given
    among the fits that were selected by their status.
    """
    if subset.startswith((FLAGGED, UNFLAGGED)):
        return kind == "estimand"
    return subset not in ("converged", "common") or quantity not in OF_STATUS


def figure_keys(
    estimands: Mapping[str, bool], rates: Iterable[str], distributions: Iterable[str], subsets: Iterable[str]
) -> list[Key]:
    """List the figures of an analysis. `estimands` says of each label whether its truth is zero.

    The rates `converged` and `failed`, and the subsets of `BY_STATUS`, need not be named.
    """
    kinds = dict.fromkeys(estimands, "estimand")
    kinds |= dict.fromkeys([*rates, "converged", "failed"], "rate")
    kinds |= dict.fromkeys(distributions, "distribution")
    return [
        Key(quantity, measure, subset)
        for subset in dict.fromkeys([*BY_STATUS, *subsets])
        for quantity, kind in kinds.items()
        if is_summarised(quantity, kind, subset)
        for measure in measures_of(kind, has_relative_bias=not estimands.get(quantity, False))
    ]
