"""Which propensity candidate did best in each scenario, and which others are not clearly worse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..study.language.functions import Array
from .candidates import Candidates
from .findings.noise import FEWEST_TO_JUDGE, beyond_noise
from .rows import Row
from .view import View

BALANCE = "max_smd"  # what candidates are ranked by in a study with no estimand
MOST_FAILED = 0.05  # a candidate that fails more often is not ranked: its figure is of the easier data sets


@dataclass(frozen=True)
class Ranking:
    """The candidates of one scenario by their mean loss: the squared error of `quantity`, or the largest SMD.

    `best` is the lowest. `gaps` holds each other candidate's mean loss minus that one's, on the same data
    sets, from the nearest up. `tied` names those whose gap is within Monte Carlo noise.
    """

    quantity: str
    best: Row
    gaps: list[Row]
    tied: list[str]
    unranked: list[str]


@lru_cache(maxsize=1)  # the first page and the table share one
def rankings(view: View) -> dict[str, list[Ranking]]:
    """Rank the candidates for each estimand, wherever at least two can be."""
    candidates = Candidates.of(view)
    if not candidates:
        return {}
    by_quantity = {
        quantity: list(_by_scenario(candidates, quantity)) for quantity in candidates.estimands or [BALANCE]
    }
    return {quantity: ranked for quantity, ranked in by_quantity.items() if ranked}


def _by_scenario(candidates: Candidates, quantity: str) -> Iterator[Ranking]:
    """Rank those that real data allow: not the oracle, nor a model that is held at its limit."""
    view = candidates.view
    usable = [name for name, scores in candidates.scores.items() if scores in ("fitted", "stated")]
    # The best is picked by its result, so every pair in every scenario counts as examined.
    examined = math.comb(len(usable), 2) * len(view.scenarios)
    for scenario in view.scenarios:
        rows = [
            view.get((scenario, name), quantity, "mean" if quantity == BALANCE else "mse") for name in usable
        ]
        ranked = [row for row in rows if _can_be_ranked(row)]
        if len(ranked) < 2:
            continue
        best, *others = sorted(ranked, key=lambda row: row.value)
        least = _losses(candidates, best)
        gaps = [_gap(row, _losses(candidates, row) - least) for row in others]
        tied = [gap.analysis for gap in gaps if not (gap.value > 0 and beyond_noise(gap, examined))]
        yield Ranking(quantity, best, gaps, tied, [row.analysis for row in rows if not _can_be_ranked(row)])


def _can_be_ranked(row: Row) -> bool:
    return math.isfinite(row.value) and row.used >= max(FEWEST_TO_JUDGE, (1 - MOST_FAILED) * row.attempted)


def _losses(candidates: Candidates, row: Row) -> Array:
    """Each replicate's loss, which is NaN where the candidate gave no result."""
    columns = [BALANCE] if row.quantity == BALANCE else [f"{row.quantity}.estimate", f"{row.quantity}.truth"]
    stored: Array = candidates.view.stored(row.key, columns, row.attempted).to_numpy(float)
    return stored[:, 0] if row.quantity == BALANCE else (stored[:, 0] - stored[:, 1]) ** 2


def _gap(row: Row, differences: Array) -> Row:
    """The mean of R paired differences, whose MCSE is their SD over the root of R."""
    paired = differences[np.isfinite(differences)]
    mcse = float(paired.std(ddof=1)) / math.sqrt(len(paired))
    return replace(
        row,
        value=float(paired.mean()),
        mcse=mcse,
        low=math.nan,
        high=math.nan,
        exact=math.nan,
        used=len(paired),
    )
