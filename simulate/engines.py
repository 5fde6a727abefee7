"""The table of engines, and the ones that this process has built."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cachetools import LRUCache

from calibrant.models.engine import Engine
from calibrant.simulate.plan import Cell

if TYPE_CHECKING:
    from calibrant.models.compiled.target import Target


@dataclass(frozen=True)
class EngineKind:
    """`efforts` are the multiples of the usual draws that a doubtful decision gets in turn.

    `at_once` bounds the replicates whose draws are held in memory together.
    """

    build: Callable[[Cell, int], Engine]
    efforts: tuple[int, ...]
    at_once: int


def _conjugate(cell: Cell, effort: int) -> Engine:
    from calibrant.models.conjugate.engine import ConjugateEngine

    assert cell.planned.program and cell.form
    return ConjugateEngine(cell.planned.program, cell.form, draws=4000 * effort)


def _importance(cell: Cell, effort: int) -> Engine:
    from calibrant.models.importance import ImportanceEngine

    return ImportanceEngine(target_for(cell), cell.planned, effort)


def _nuts(cell: Cell, effort: int) -> Engine:
    from calibrant.models.nuts import NutsEngine

    return NutsEngine(target_for(cell), cell.planned, effort)


ENGINES = {
    "conjugate": EngineKind(_conjugate, (1, 16, 256), 4096),
    "importance": EngineKind(_importance, (1, 4, 16), 64),
    "nuts": EngineKind(_nuts, (1, 8), 8),
}


class _Built(threading.local):
    """Engines keep state, so each thread has its own."""

    def __init__(self) -> None:
        self.engines: LRUCache[tuple[str, str, int], Engine] = LRUCache(256)
        self.targets: LRUCache[str, Target] = LRUCache(64)


_built = _Built()


def engine_for(cell: Cell, name: str, effort: int = 0) -> Engine:
    """The engine of a cell. Scenarios whose models have the same shape share it."""
    if (key := (cell.model_key, f"{name} {cell.planned.spec.sampler!r}", effort)) not in _built.engines:
        _built.engines[key] = ENGINES[name].build(cell, ENGINES[name].efforts[effort])
    return _built.engines[key]


def target_for(cell: Cell) -> "Target":
    """The cell's compiled PyMC model."""
    from calibrant.models.compiled.target import make_target

    if cell.model_key not in _built.targets:
        _built.targets[cell.model_key] = make_target(cell.planned, cell.code)
    return _built.targets[cell.model_key]
