"""The table of engines, and the ones that this process has built."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cachetools import LRUCache

from calibrant.models.engine import Engine
from calibrant.simulate.plan import AnalysisPlan

if TYPE_CHECKING:
    from calibrant.models.compiled.target import Target


@dataclass(frozen=True)
class EngineKind:
    """All that the rest of a run needs to know of an engine."""

    build: Callable[[AnalysisPlan, int], Engine]
    efforts: tuple[int, ...]  # the multiples of the usual draws that a doubtful decision gets in turn
    at_once: int  # replicates whose draws are held in memory together
    large_n: int  # participants in the pre-flight's one very large trial
    compiled: bool = True  # it works on the compiled PyMC model
    needs_audit: bool = (
        False  # it must agree with NUTS in a pilot, and NUTS takes over any fit that it doubts
    )


def _conjugate(cell: AnalysisPlan, effort: int) -> Engine:
    from calibrant.models.conjugate.engine import ConjugateEngine

    assert cell.resolved.program and cell.form
    return ConjugateEngine(cell.resolved.program, cell.form, draws=4000 * effort)


def _importance(cell: AnalysisPlan, effort: int) -> Engine:
    from calibrant.models.importance import ImportanceEngine

    return ImportanceEngine(target_for(cell), cell.resolved, effort)


def _nuts(cell: AnalysisPlan, effort: int) -> Engine:
    from calibrant.models.nuts import NutsEngine

    return NutsEngine(target_for(cell), cell.resolved, effort)


ENGINES = {
    "conjugate": EngineKind(_conjugate, (1, 16, 256), 4096, 100_000, compiled=False),
    "importance": EngineKind(_importance, (1, 4, 16), 64, 20_000, needs_audit=True),
    "nuts": EngineKind(_nuts, (1, 8), 8, 5_000),
}


def is_compiled(engine: str) -> bool:
    """Not so for a propensity candidate or a user's estimator, whose `engine` is not in the table."""
    return engine in ENGINES and ENGINES[engine].compiled


def needs_audit(engine: str) -> bool:
    return engine in ENGINES and ENGINES[engine].needs_audit


class _Built(threading.local):
    """Engines keep state, so each thread has its own."""

    def __init__(self) -> None:
        self.engines: LRUCache[tuple[str, str, int], Engine] = LRUCache(256)
        self.targets: LRUCache[str, Target] = LRUCache(64)


_built = _Built()


def engine_for(cell: AnalysisPlan, name: str, effort: int = 0) -> Engine:
    """The engine of a cell. Scenarios whose models have the same shape share it."""
    if (key := (cell.model_key, f"{name} {cell.resolved.spec.sampler!r}", effort)) not in _built.engines:
        _built.engines[key] = ENGINES[name].build(cell, ENGINES[name].efforts[effort])
    return _built.engines[key]


def target_for(cell: AnalysisPlan) -> "Target":
    """The cell's compiled PyMC model."""
    from calibrant.models.compiled.target import make_target

    if cell.model_key not in _built.targets:
        _built.targets[cell.model_key] = make_target(cell.resolved, cell.code)
    return _built.targets[cell.model_key]
