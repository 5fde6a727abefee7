"""All that the stress tests take from behind Calibrant's public interface."""

import ctypes
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pandas as pd

from calibrant import cli
from calibrant.simulate.data.generate import _generate, as_observed, blocks, first_replicates
from calibrant.simulate.data.streams import Noise
from calibrant.simulate.data.timeline import Timeline, as_generated
from calibrant.simulate.methods.engines import target_for
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.loop import recruitment_for, walk
from calibrant.simulate.trial.rows import analyse
from calibrant.study.language.distributions import DISTRIBUTIONS

__all__ = ["Timeline"]  # in which the tests of the harness plant faults

ALL_DISTRIBUTIONS = list(DISTRIBUTIONS)
CONTINUOUS_DISTRIBUTIONS = [name for name, row in DISTRIBUTIONS.items() if not row.support.discrete]


def command_line():
    """The `calibrant` program, without its changes to the settings of this process."""
    with mock.patch.object(cli, "_tune_process"):
        cli.main()


class FirstTrial:
    """The first replicate of a study's first scenario. Each value has the shape (participant, vector)."""

    def __init__(self, study):
        _, (self._plan, *_) = make_plans(study)
        self._block = as_observed(self._plan, first_replicates(self._plan, 1))
        self.columns = {
            name: np.broadcast_to(self._block.values[name][0], (self._block.n, value.shape[-1]))
            for name, value in self._block.values.items()
            if name in study["generate"]
        }

    def _analysed(self, analysis):
        return self._block.where(self._plan.analyses[analysis].resolved.spec.rows)

    def data(self, analysis):
        """The scenario's values, the parameters, and the columns of those whom the analysis keeps."""
        block = self._analysed(analysis)
        kept = np.broadcast_to(block.mask[0, :, 0], block.n)
        constants = {name: value[0] for name, value in block.values.items() if name not in block.columns}
        return constants | {name: column[kept] for name, column in self.columns.items()}

    def compiled_density(self, analysis):
        """The machine code that the samplers call, as a function of an unconstrained point; and its start."""
        loaded = target_for(self._plan.analyses[analysis]).load(self._analysed(analysis), 0)
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
        function = signature(loaded.density.address)

        def at(point):
            density, gradient = np.full(1, np.nan), np.full(len(point), np.nan)
            arrays = (point, gradient, density, loaded.table)
            function(len(point), *(array.ctypes.data for array in arrays))
            return float(density[0]), gradient

        return at, np.array(loaded.start)


class _GivenUniforms(Noise):
    """Every draw is made by inversion, from the uniforms that a function gives for its line."""

    def __init__(self, uniforms):
        self._uniforms = uniforms

    def uniform(self, key, shape):
        return self._uniforms(key, shape)


@dataclass
class Step:
    """A look, or the end, which has no `at`. Every array has a row for each of the trials in `positions`."""

    at: float | None
    positions: np.ndarray
    enrolled: np.ndarray
    time: np.ndarray | None
    seen: dict
    state: dict
    results: dict  # the fit, the terms of the rules, and the ending
    can_end: bool


class Scenario:
    """The first scenario of a study, simulated with no pre-flight checks and nothing stored."""

    def __init__(self, study):
        _, (self._plan, *_) = make_plans(study)
        self.analyses = list(self._plan.analyses)
        self.leaders = [name for name, plan in self._plan.analyses.items() if not plan.resolved.spec.follows]

    def rows(self, start, stop):
        """The rows that a run would store for these replicates, by analysis."""
        parts = [analyse(self._plan, self.analyses, block) for block in blocks(self._plan, start, stop)]
        return {
            name: pd.concat([pd.DataFrame(part[name]) for part in parts], ignore_index=True)
            for name in self.analyses
        }

    def trials(self, count):
        return first_replicates(self._plan, count)

    def trials_from(self, uniforms, count):
        """Trials drawn from `uniforms(key, shape)`. A key is the name of a line, a dot and more."""
        return _generate(self._plan, np.arange(count), _GivenUniforms(uniforms))

    @staticmethod
    def with_values(trials, values):
        return replace(trials, values={**trials.values, **values})

    def walk(self, name, trials):
        """Each step of an analysis, and the complete values of the participants whom it came to enrol."""
        analysis, observed = self._plan.analyses[name], as_observed(self._plan, trials)
        recruitment, steps = recruitment_for(self._plan, analysis, observed), []
        for step in walk(self._plan, analysis, observed, recruitment=recruitment):
            view = step.view

            def copied(names, view=view):
                values = {name: view.seen.values[name] for name in names}
                return {
                    x: np.broadcast_to(v, (len(view.seen), *v.shape[1:])).copy() for x, v in values.items()
                }

            results = step.fits.columns(analysis.resolved.estimands) | {"ending": step.endings}
            steps.append(
                Step(
                    None if step.stage.is_final else step.stage.label,
                    view.positions,
                    view.enrolled,
                    view.time,
                    copied(view.seen.columns.intersection(self._plan.study.lines)),
                    copied(self._plan.study.state),
                    {name: np.array(column) for name, column in results.items()},
                    step.stage.can_end,
                )
            )
        enrolled = recruitment.participants.trials if hasattr(recruitment, "participants") else trials
        return steps, as_generated(enrolled)
