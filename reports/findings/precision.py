"""What the first page says of the number of replicates."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...diagnostics.montecarlo import multiplier
from ...study.schema import Precision
from ..document import Rich, Strong
from ..numbers import count, percent, plain, two_digits
from ..printed import stated
from ..rows import Row, stem
from ..view import View
from ..words import figure_name
from .estimation import reliable_biases
from .noise import TAIL, beyond_noise, clearest

INTERVAL_IN_ERRORS = 3.92  # the width of a 95% normal interval, 2 * 1.96
MISSED = 0.1  # advised replicates show a real bias with a power of 90%
FEW_REPLICATES = 100


def more_replicates(view: View) -> Iterator[Rich]:
    """Say what more replicates would settle, and how many it would take."""
    sentences = [say(view) for say in (_missed_target, _suggestive_bias, _few_replicates)]
    if any(sentences):
        yield [Strong("More replicates. "), " ".join(filter(None, sentences))]


def precision_figures(view: View, target: Precision) -> list[Row]:
    """Return the figures whose MCSE decided the number of replicates.

    A rate of 0 or 1 has an MCSE of 0, so the width of its interval stands in.
    """
    names = [name for name in view.quantities(target.measure) if target.quantity in (None, name, stem(name))]
    rows = [
        replace(row, mcse=row.mcse or (row.high - row.low) / INTERVAL_IN_ERRORS)
        for name in names
        for row in view.find(name, target.measure)
    ]
    return [row for row in rows if math.isfinite(row.mcse)]


def _missed_target(view: View) -> str:
    """Give the figure that lies farthest above the MCSE which the study asked for."""
    target = view.study.replicates
    if not isinstance(target, Precision):
        return ""
    missed = [row for row in precision_figures(view, target) if row.mcse > target.mcse]
    if not missed:
        return ""
    row = max(missed, key=lambda row: row.mcse)
    return (
        f"The {figure_name(view, row.quantity, row.measure)}{view.grid.place(*row.key)} has an MCSE of "
        f"{plain(row.mcse, 2)}; the target of {plain(target.mcse)} needs {_needed(row, target.mcse)}."
    )


def _suggestive_bias(view: View) -> str:
    """Give the clearest bias that is beyond noise alone, but not among all the m biases examined.

    A bias b is shown with 90% power once its MCSE is |b| / (z(1 - 0.025 / m) + z(0.9)).
    """
    examined = reliable_biases(view)
    simulated_only = [row for row in examined if not row.has_exact and row.mcse > 0]
    doubtful = [
        row for row in simulated_only if beyond_noise(row, 1) and not beyond_noise(row, len(examined))
    ]
    if not doubtful:
        return ""
    row = clearest(doubtful)
    wanted = abs(row.value) / (multiplier(math.inf, TAIL / len(examined)) + multiplier(math.inf, MISSED))
    return (
        f"The {figure_name(view, row.quantity, 'bias')}{view.grid.place(*row.key)}, {stated(row)}, is "
        f"suggestive but may be noise; if it is real, {_needed(row, wanted)} would show it."
    )


def _few_replicates(view: View) -> str:
    """Say what few replicates can hide: with R of them, two MCSEs are 2 / sqrt(R) empirical SEs."""
    fewest = min(reliable_biases(view), key=lambda row: row.used, default=None)
    if fewest is None or fewest.used >= FEW_REPLICATES:
        return ""
    return (
        f"With only {count(fewest.used, 'usable replicate')}{view.grid.place(*fewest.key)}, a bias of "
        f"{percent(2 / math.sqrt(fewest.used))} of the empirical SE could pass for noise."
    )


def _needed(row: Row, mcse: float) -> str:
    """Say how many replicates would bring a figure to this MCSE, which falls as their square root."""
    return f"about {count(two_digits(row.attempted * (row.mcse / mcse) ** 2), 'replicate')}"
