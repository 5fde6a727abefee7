"""How the state and the allocation change from stage to stage, on average over some trials."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ...models.batch import Batch
from ...results.records import MeanByStage
from ...study.language.expression import is_call, names
from ...study.language.functions import Array
from ...study.state import adaptive_lines
from ..plan import AnalysisPlan, ScenarioPlan
from .course import UNKNOWN
from .loop import Step

MOST_LEVELS = 24  # of a column that counts as an allocation; one with more is a measurement


class AdaptationRecorder:
    """Keeps each trial's state and the size of each of its arms, at every stage.

    A trial keeps its last values through the stages that it skips, so that every mean is over the same
    trials. One whose course is unknown, since a fit failed at a look, is left out.
    """

    def __init__(self, plan: ScenarioPlan, analysis: AnalysisPlan) -> None:
        self.stage_count = len(analysis.resolved.stages)
        updated = {update.name for look in analysis.resolved.looks for update in look.updates}
        self.updated = [name for name in plan.study.state if name in updated]
        self.allocations = _allocations(plan) if updated else []
        self.states: dict[str, list[Array]] = defaultdict(list)  # a (trial, stage, element) array per batch
        self.arms: dict[str, list[Array]] = defaultdict(list)  # a (trial, stage, level) array per batch
        self.trials = 0

    def begin(self, trials: Batch) -> None:
        """Start on a batch, each of whose trials has its starting state and nobody enrolled."""
        self._enrolled = np.zeros((len(trials), self.stage_count), int)
        self._is_known = np.ones(len(trials), bool)
        self._state = {}
        for name in self.updated:
            start = trials.values[name]
            shape = (len(trials), self.stage_count, start.shape[-1])
            self._state[name] = np.broadcast_to(start, shape).astype(float)

    def note(self, position: int, step: Step) -> None:
        """Set the size and the state that a stage left, for that stage and all the later ones."""
        trials = step.view.positions
        self._enrolled[trials, position:] = step.view.enrolled[:, None]
        self._is_known[trials[step.endings == UNKNOWN]] = False
        for name, state in self._state.items():
            state[trials, position:] = step.view.seen.values[name]

    def finish(self, last_seen: Batch) -> None:
        """Count each arm among those enrolled at each stage of the batch's trials."""
        self.trials += len(self._is_known)
        for name, state in self._state.items():
            self.states[name].append(state[self._is_known])
        for name in self.allocations:
            column = last_seen.values.get(name)
            if column is None or column.dtype == object or column.shape[-1] > 1:
                continue
            column = np.broadcast_to(column[..., 0], (len(last_seen), last_seen.n))
            counts = np.zeros((*self._enrolled.shape, MOST_LEVELS))
            for level in np.intersect1d(column, np.arange(MOST_LEVELS)).astype(int):
                so_far = np.pad((column == level).cumsum(axis=1), ((0, 0), (1, 0)))
                counts[..., level] = np.take_along_axis(so_far, self._enrolled, axis=1)
            is_counted = counts.sum(axis=2) == self._enrolled
            self.arms[name].append(np.where(is_counted[..., None], counts, np.nan)[self._is_known])

    def means(self) -> Iterator[MeanByStage]:
        """Yield the mean of each element of the state, and of each arm's size and share of the entrants."""
        for name, batches in self.states.items():
            states = np.concatenate(batches)
            for element in range(states.shape[2]):
                yield self._mean(
                    "state", name, element if states.shape[2] > 1 else None, states[..., element]
                )
        for name, batches in self.arms.items():
            sizes = np.concatenate(batches)
            if np.isnan(sizes).any():  # its values are not the numbers of arms
                continue
            entrants = np.diff(sizes, axis=1, prepend=0)
            total = entrants.sum(axis=2, keepdims=True)
            shares = entrants / np.where(total > 0, total, np.nan)
            for level in np.flatnonzero(sizes.any(axis=(0, 1))).tolist():
                yield self._mean("enrolled", name, level, sizes[..., level])
                yield self._mean("share", name, level, shares[..., level])

    def _mean(
        self, kind: Literal["state", "enrolled", "share"], name: str, element: int | None, values: Array
    ) -> MeanByStage:
        """Average `(trial, stage)` values over the R trials that have one. The error is SD / sqrt(R)."""
        known = [at_stage[~np.isnan(at_stage)] for at_stage in values.T]
        return MeanByStage(
            kind=kind,
            name=name,
            element=element,
            trials=self.trials,
            means=tuple(float(sample.mean()) if len(sample) else np.nan for sample in known),
            errors=tuple(
                float(sample.std(ddof=1) / np.sqrt(len(sample))) if len(sample) > 1 else np.nan
                for sample in known
            ),
            used=tuple(map(len, known)),
        )


def _allocations(plan: ScenarioPlan) -> list[str]:
    """Return the columns that the state assigns: by `allocate`, or by a line that reads no other column."""
    entry = plan.study.timing.entry if plan.study.timing else None
    return [
        name
        for name, line in adaptive_lines(plan.study).items()
        if name != entry and (is_call(line, "allocate") or not names(line) & plan.study.lines.keys())
    ]
