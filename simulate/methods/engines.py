"""The table of engines, and the ones that this process has built."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cachetools import LRUCache

from ...models.conjugate.engine import ConjugateEngine
from ...models.engine import Engine
from ...models.hierarchical.structure import Hierarchy, recognise_hierarchy
from ...models.visits.form import collapses
from ...study.analysis import ResolvedAnalysis
from ...study.errors import mistake
from ...study.language.distributions import REAL, support
from ...study.language.expression import calls, names
from ...study.program import Program
from ..isolation.renewal import FORGETTING
from ..plan import AnalysisPlan

if TYPE_CHECKING:
    from ...models.compiled.target import Target


_HIERARCHICAL = "a hierarchical prior"


@dataclass(frozen=True)
class EngineKind:
    """All that the rest of a run needs to know of an engine."""

    build: Callable[[AnalysisPlan, int], Engine]
    efforts: tuple[int, ...]  # the multiples of the usual draws that a doubtful decision gets in turn
    at_once: int  # replicates whose draws are held in memory together
    large_n: int  # participants in the pre-flight's one very large trial
    compiled: bool = True  # it works on the compiled PyMC model
    needs_audit: bool = False  # it must agree with NUTS in a pilot, and NUTS refits whatever it doubts

    @property
    def greatest_effort(self) -> int:
        """The position of the last of the `efforts`."""
        return len(self.efforts) - 1


def _conjugate(cell: AnalysisPlan, effort: int) -> Engine:
    assert cell.resolved.program and cell.traits.conjugate
    return ConjugateEngine(cell.resolved.program, cell.traits.conjugate, draws=4000 * effort)


def _importance(cell: AnalysisPlan, effort: int) -> Engine:
    from ...models.importance import ImportanceEngine

    return ImportanceEngine(target_for(cell), cell.resolved, effort)


def _hierarchical(cell: AnalysisPlan, effort: int) -> Engine:
    from ...models.hierarchical.engine import HierarchicalEngine

    assert cell.resolved.program
    hierarchy = recognise_hierarchy(cell.resolved.program)
    assert isinstance(hierarchy, Hierarchy)
    return HierarchicalEngine(cell.resolved, hierarchy, effort)


def _collapsed(cell: AnalysisPlan, effort: int) -> Engine:
    from ...models.visits.engine import CollapsedEngine

    return CollapsedEngine(cell.resolved, effort)


def _nuts(cell: AnalysisPlan, effort: int) -> Engine:
    from ...models.nuts import NutsEngine

    return NutsEngine(target_for(cell), cell.resolved, effort)


ENGINES = {
    "conjugate": EngineKind(_conjugate, (1, 16, 256), 4096, 100_000, compiled=False),
    "importance": EngineKind(_importance, (1, 4, 16), 64, 20_000, needs_audit=True),
    "hierarchical": EngineKind(_hierarchical, (1, 4), 16, 20_000, needs_audit=True),
    "collapsed": EngineKind(_collapsed, (1, 4, 16), 32, 20_000, needs_audit=True),
    "nuts": EngineKind(_nuts, (1, 8), 8, 5_000),
}


def sampling_engine(planned: ResolvedAnalysis, situation: str) -> tuple[str, str]:
    """An engine and the reason for it. A fast one is only a candidate until a pilot agrees with NUTS."""
    if planned.spec.sampler:
        return "nuts", "the study states `sampler:`"
    hierarchy = recognise_hierarchy(planned.program) if planned.program else "no `model:` lines"
    if planned.spec.engine == "hierarchical" and isinstance(hierarchy, str):
        cause = f"the hierarchical engine cannot fit this analysis: it has {hierarchy}"
        raise mistake(cause, "remove `engine: hierarchical`")
    if planned.spec.engine != "auto":
        return planned.spec.engine, f"the study states `engine: {planned.spec.engine}`"
    if planned.program and collapses(planned.program):
        return "collapsed", "the model has repeated measures, with means that are linear in normal parameters"
    obstacle = _obstacle(planned.program) if planned.program else None
    if obstacle is None:
        return "importance", situation
    if isinstance(hierarchy, Hierarchy):
        return "hierarchical", "the model's group effects are independent given its other parameters"
    if obstacle == _HIERARCHICAL:
        obstacle += f" with {hierarchy}"
    return "nuts", f"{situation}, and it has {obstacle}"


def _obstacle(program: Program) -> str | None:
    """What makes a posterior liable to have a mode or a funnel that importance sampling would miss."""
    densities = [x.distribution for x in program.priors.values()] + [
        x.distribution for x in program.likelihoods
    ]
    if any(calls(density, "mixture") for density in densities):
        return "a mixture"
    scales = {
        name for name, x in program.priors.items() if not x.size and support(x.distribution) is not REAL
    }
    vectors = {name for name, x in program.priors.items() if x.size}
    products = [[names(x) for x in call.args] for density in densities for call in calls(density, "*")]
    non_centred = any(a & scales and b & vectors for pair in products for a, b in (pair, pair[::-1]))
    if non_centred or any(program.parameters_in(prior.distribution) for prior in program.priors.values()):
        return _HIERARCHICAL
    return None


class _Built(threading.local):
    """Engines keep state, so each thread has its own."""

    def __init__(self) -> None:
        self.engines: LRUCache[tuple[str, str, int], Engine] = LRUCache(256)
        self.targets: LRUCache[str, Target] = LRUCache(64)


_built = _Built()


def _forget() -> None:
    _built.engines.clear()
    _built.targets.clear()


FORGETTING.append(_forget)


def engine_for(cell: AnalysisPlan, name: str, effort: int = 0) -> Engine:
    """The engine of a cell. Scenarios whose models have the same shape share it."""
    if (key := (cell.model_key, f"{name} {cell.resolved.spec.sampler!r}", effort)) not in _built.engines:
        _built.engines[key] = ENGINES[name].build(cell, ENGINES[name].efforts[effort])
    return _built.engines[key]


def target_for(cell: AnalysisPlan) -> "Target":
    """The cell's compiled PyMC model."""
    from ...models.compiled.target import make_target

    if cell.model_key not in _built.targets:
        _built.targets[cell.model_key] = make_target(cell.resolved, cell.traits.code)
    return _built.targets[cell.model_key]
