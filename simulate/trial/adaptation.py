"""How the state and the allocation change from stage to stage, on average over some trials."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ...models.batch import Batch
from ...results.records import MeanByStage
from ...study.language.functions import Array
from ..plan import AnalysisPlan, ScenarioPlan
from .course import UNKNOWN
from .final_state import arm_levels
from .loop import Step


class AdaptationRecorder:
    """Keeps each trial's state and the size of each of its arms, at every stage.

    A trial keeps its last values through the stages that it skips. One whose course is unknown, since a fit
    failed at a look, is left out.
    """

    def __init__(self, plan: ScenarioPlan, analysis: AnalysisPlan) -> None:
        self.stage_count = len(analysis.resolved.stages)
        updated = {update.name for look in analysis.resolved.looks for update in look.updates}
        self.updated = [name for name in plan.study.state if name in updated]
        self.arm_levels = arm_levels(plan) if updated else {}
        self.states: dict[str, list[Array]] = defaultdict(list)  # a (trial, stage, element) array per batch
        self.arm_sizes: dict[str, list[Array]] = defaultdict(list)  # a (trial, stage, arm) array per batch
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
        for name, levels in self.arm_levels.items():
            arm = np.broadcast_to(last_seen.values[name], (len(last_seen), last_seen.n, 1))
            among_the_first = np.pad((arm == np.arange(levels)).cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
            sizes = np.take_along_axis(among_the_first, self._enrolled[..., None], axis=1)
            self.arm_sizes[name].append(sizes[self._is_known])

    def means(self) -> Iterator[MeanByStage]:
        """Yield the mean of each element of the state, and of each arm's share of a stage's entrants."""
        for name, batches in self.states.items():
            states = np.concatenate(batches)
            is_vector = states.shape[2] > 1
            for element in range(states.shape[2]):
                yield self._mean("state", name, element if is_vector else None, states[..., element])
        for name, batches in self.arm_sizes.items():
            entrants = np.diff(np.concatenate(batches), axis=1, prepend=0)
            total = entrants.sum(axis=2, keepdims=True)
            shares = entrants / np.where(total > 0, total, np.nan)
            for arm in range(shares.shape[2]):
                yield self._mean("share", name, arm, shares[..., arm])

    def _mean(
        self, kind: Literal["state", "share"], name: str, element: int | None, values: Array
    ) -> MeanByStage:
        """Average `(trial, stage)` values over the R trials that have one. The error is SD / sqrt(R)."""
        samples = [at_stage[~np.isnan(at_stage)] for at_stage in values.T]
        means = [sample.mean() if len(sample) else np.nan for sample in samples]
        errors = [
            sample.std(ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else np.nan for sample in samples
        ]
        return MeanByStage(
            kind=kind,
            name=name,
            element=element,
            trials=self.trials,
            means=tuple(map(float, means)),
            errors=tuple(map(float, errors)),
            used=tuple(map(len, samples)),
        )
