"""The propensity candidates of a run, as the appendix reads them."""

import math
from dataclasses import replace

from ..results.quantities import Quantity
from ..results.thresholds import READINGS
from ..study.schema import Candidate, Weighting
from .document import Columns, Value, known, simulated
from .rows import AnalysisKey, Row
from .view import View

ORACLE = "oracle"  # the name of the candidate that uses the true probabilities
KINDS = {"oracle": "oracle", "fitted": "refitted", "limit": "held at its limit", "stated": "stated"}
LARGE = 10  # a weight is large at this many times the mean weight
WORSE = 1.25  # two largest weights differ if one exceeds the other by this factor
MECHANISM, FIT, BOTH = "the mechanism", "the candidate", "both"
FITTED = "the mechanism, and the noise of a correct fit"
HIDDEN, NONE, UNCLEAR = "the mechanism, but hidden", "none are large", "not clear"


class Candidates:
    """The candidates in each scenario.

    `correct` says of each whether its scores converge to the true probabilities, and `scores` says by name
    where they come from. `stated` holds each one's keys in the study, and `terms` the quantities that are the
    SMD of one term. `estimands` are those that the candidates estimate.
    """

    def __init__(self, view: View, weighting: Weighting) -> None:
        self.view, self.weighting = view, weighting
        self.correct = {(check.scenario, check.analysis): check.correct for check in view.tables.candidates}
        self.keys = [key for key in view.entries if key in self.correct]
        entries = [view.entries[key] for key in self.keys]
        self.scores = {entry.analysis: entry.method.scores for entry in entries if entry.method.scores}
        self.stated = {name: weighting.candidates.get(name, Candidate()) for name in self.scores}
        self.estimands = [
            name for name in view.estimands if any(view.get(key, name, "bias").attempted for key in self.keys)
        ]
        medians = {label: Quantity.from_stored(label) for label in view.quantities("median")}
        self.terms = [label for label, median in medians.items() if median.name == "smd" and median.term]

    @classmethod
    def of(cls, view: View) -> "Candidates | None":
        """Return the run's candidates, or None if it has no weighting."""
        return cls(view, view.study.weighting) if view.study.weighting and view.tables.candidates else None

    def name(self, candidate: str) -> str:
        """Name a candidate with its kind, so that a fixed model is never taken for a refitted one."""
        words = KINDS[self.scores[candidate]]
        return candidate if words == candidate else f"{candidate} ({words})"

    def where(self, key: AnalysisKey) -> Columns:
        """Return the columns that say which scenario and candidate a row is about."""
        scenario, candidate = key
        columns = self.view.grid.where(scenario)
        columns.pop("Analysis", None)
        return columns | {"Candidate": self.name(candidate)}

    def reading(self, key: AnalysisKey) -> str:
        """Say whether a flag raised on this candidate is a detection or a false alarm."""
        return READINGS[self.correct[key]]

    def rates(self, flag: str) -> list[Row]:
        """Return how often a flag is raised on each candidate."""
        return [row for row in self.view.find(flag, "rate") if row.key in self.correct]

    def source_of_weights(self, key: AnalysisKey) -> str:
        """Say where large weights come from, by comparing the candidate's largest with the oracle's."""
        candidate, oracle = self._largest_weight(key), self._largest_weight((key[0], ORACLE))
        if math.isnan(candidate.value) or math.isnan(oracle.value):
            return ""
        if candidate.value <= LARGE:
            return HIDDEN if oracle.value > max(LARGE, WORSE * candidate.value) else NONE
        is_clearly_larger = candidate.low > WORSE * oracle.high
        # An oracle's weights that fall just short of `LARGE` are as large as a candidate's that just pass it.
        if not is_clearly_larger and oracle.value >= min(LARGE, candidate.value / WORSE):
            return MECHANISM
        if self.correct[key]:
            return FITTED
        if not is_clearly_larger:
            return UNCLEAR
        return BOTH if oracle.value > LARGE else FIT

    def _largest_weight(self, key: AnalysisKey) -> Row:
        """Return the 95th percentile of each replicate's largest weight, as a multiple of the mean weight."""
        row = self.view.get(key, "max_weight", "q95")
        mean = self.view.get(key, "mean_weight", "median").value or math.nan
        return replace(row, value=row.value / mean, low=row.low / mean, high=row.high / mean)


def integrated(value: float, error: float) -> Value:
    """Print a population figure: exact, or with the standard error of its integration."""
    return simulated(value, error) if error > 1e-9 else known(round(value, 9))


def term_of(label: str) -> str:
    """Name the term of a balance diagnostic: `x1` for `smd[x1]`, and `l1 at a2` for `smd[l1]@a2`."""
    quantity = Quantity.from_stored(label)
    return f"{quantity.term} at {quantity.treatment}" if quantity.treatment else str(quantity.term)
