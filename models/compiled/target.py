"""The posterior that the sampling engines aim at: a PyMC model, compiled once, with one data set loaded."""

import threading
from dataclasses import replace
from typing import Protocol
from weakref import WeakSet

import pytensor.tensor as pt
from cachetools import LRUCache

from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.language.functions import Array
from ...study.program import Program
from ..batch import Batch
from ..graph import build_model
from ..slots import Slots
from ..usercode import UserCode
from .compact import compact
from .kernel import Kernel, Loaded
from .leaves import Leaves
from .lowering import Graphs
from .simplify import Tensor, substitute
from .usermodel import UserTarget
from .verify import check_density


class Target(Protocol):
    def load(self, batch: Batch, position: int) -> Loaded | FitProblem:
        """The model with one replicate's data, or the problem that keeps it from being fitted."""
        ...


def make_target(resolved: ResolvedAnalysis, code: UserCode | None) -> Target:
    if resolved.program:
        return CheckedTarget(ProgramTarget(resolved.program))
    assert code
    return CheckedTarget(UserTarget(resolved, code))


class CheckedTarget:
    """A target that compares each of its compiled densities with PyMC's own, on its first data set."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._checked: WeakSet[object] = WeakSet()

    def load(self, batch: Batch, position: int) -> Loaded | FitProblem:
        loaded = self._target.load(batch, position)
        if isinstance(loaded, Loaded) and loaded.density not in self._checked:
            check_density(loaded)
            self._checked.add(loaded.density)
        return loaded


class _Kept(threading.local):
    """This thread's kernels, by identity. Models that differ only in their priors' numbers share one."""

    def __init__(self) -> None:
        self.kernels: LRUCache[str, Kernel] = LRUCache(64)


_kept = _Kept()


class ProgramTarget:
    """A `model:` of the study language."""

    def __init__(self, program: Program) -> None:
        self.slots = Slots(compact(program))
        self._sizes = {name: prior.size or 1 for name, prior in program.priors.items()}
        self._kernel: Kernel | None = None

    def load(self, batch: Batch, position: int) -> Loaded:
        return self.load_slots(self.slots.data(batch, position))

    def load_slots(self, data: dict[str, Array]) -> Loaded:
        """The model with these arrays in its slots."""
        slots = self.slots
        if self._kernel is None:
            shapes = [(slots.varies(name), value.shape[1]) for name, value in data.items()]
            identity = repr([slots.program, shapes])
            if identity not in _kept.kernels:
                _kept.kernels[identity] = Kernel(
                    identity, [*slots.program.priors], lambda: self._graphs(data)
                )
            self._kernel = _kept.kernels[identity]
        return replace(self._kernel.load(list(data.values())), sizes=self._sizes)

    def _graphs(self, data: dict[str, Array]) -> Graphs:
        """The model's graphs, with one input for each slot.

        PyMC derives the starting point from a copy of the priors, so a slot that a prior reads is at
        two leaves of one name.
        """
        leaves = Leaves(build_model(self.slots, data), list(self.slots.program.priors), constants=False)
        graphs = leaves.graphs()
        inputs: dict[str, Tensor] = {}
        merged = {
            variable: inputs.setdefault(leaf.name, variable)
            for leaf, variable in zip(leaves.variables, graphs.data, strict=True)
        }
        logp, landmarks, *rest = substitute(
            [graphs.logp, graphs.landmarks, *graphs.start, *graphs.outputs], merged
        )
        start, outputs = rest[: len(graphs.start)], rest[len(graphs.start) :]
        return Graphs(
            graphs.values, [inputs.get(name, pt.matrix()) for name in data], logp, start, outputs, landmarks
        )
