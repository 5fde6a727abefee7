"""The findings of the first page, in order. Each function yields its bullets, if it has any."""

from collections.abc import Callable, Iterator

from ..document import Rich
from ..view import View
from . import checks, decisions, estimation, failures, precision, propensity, reversals

FINDINGS: list[Callable[[View], Iterator[Rich]]] = [
    propensity.propensity,
    checks.simulation_errors,
    estimation.bias,
    estimation.contrasts,
    estimation.unreliable_means,
    estimation.coverage,
    decisions.rates,
    decisions.size_and_duration,
    decisions.ends_not_reached,
    failures.failures,
    reversals.reversals,
    checks.preflight,
    checks.engines,
    checks.verification,
    precision.more_replicates,
]
