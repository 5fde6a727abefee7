"""What every engine is: a batch of data sets in, a posterior and a record of each fit out."""

import hashlib
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..results.problems import FitProblem
from ..study.language.functions import Array
from .batch import Batch
from .posterior import Posterior


@dataclass(frozen=True)
class Seeds:
    """A source of independent random streams, each named by a path of keys. Nothing here has state."""

    path: tuple[str | int, ...]

    def child(self, *keys: str | int) -> "Seeds":
        return Seeds((*self.path, *(key if isinstance(key, str) else int(key) for key in keys)))

    def integer(self, *keys: str | int, size: int = 8) -> int:
        digest = hashlib.blake2b(repr(self.child(*keys).path).encode(), digest_size=size)
        return int.from_bytes(digest.digest())

    def generator(self, *keys: str | int) -> np.random.Generator:
        """A stream. One for a single fit takes the replicate's number, not its position, as a key."""
        return np.random.Generator(np.random.SFC64(self.integer(*keys, size=16)))


@dataclass
class FitInfo:
    """How each fit of a batch went.

    `failed` and `unconverged` give the problem by position in the batch. A failed fit has no answer, and
    whatever the posterior says of it is ignored. `notes` tells of trouble that a retry overcame.
    `diagnostics` holds one array per name, a value per fit.
    """

    failed: dict[int, FitProblem] = field(default_factory=dict)
    unconverged: dict[int, FitProblem] = field(default_factory=dict)
    notes: dict[int, FitProblem] = field(default_factory=dict)
    diagnostics: dict[str, Array] = field(default_factory=dict)


class Engine(Protocol):
    """An engine is built once per analysis and worker, and may keep what it has compiled or solved."""

    def fit(self, batch: Batch, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        """Fit each replicate. Its answer depends on its own data and number alone, never on the rest."""
        ...
