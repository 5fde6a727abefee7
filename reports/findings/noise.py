"""Whether a simulated figure differs from 0 by more than Monte Carlo noise."""

from collections.abc import Sequence

from ...diagnostics.montecarlo import multiplier
from ..rows import Row

TAIL = 0.025  # each side of a test at 5%
NUMERICAL_ZERO = 1e-12  # a figure this small is rounding error, even if its MCSE is 0
FEWEST_TO_JUDGE = 30  # replicates in a subset, below which the first page says nothing of it


def beyond_noise(row: Row, examined: int, replicates: int | None = None) -> bool:
    """Test a figure against 0, at 5% for all the figures `examined` together (Bonferroni).

    It is beyond noise if |value| > t * MCSE, where t leaves 0.025 / examined in the upper tail of Student's
    distribution with one degree of freedom fewer than the `replicates`, by default those used.
    """
    critical_value = multiplier((replicates or row.used) - 1, TAIL / examined)
    return abs(row.value) > max(critical_value * row.mcse, NUMERICAL_ZERO)


def clearest[R: Row](rows: Sequence[R]) -> R:
    """Return the figure that lies the most MCSEs from 0. One without error is ranked by its size."""
    return max(rows, key=lambda row: abs(row.value) / (row.mcse or 1))
