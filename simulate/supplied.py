"""What a study takes from outside its own lines: the columns of a `cohort` file or of a Python generator."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..models.usercode import UserCode
from ..study.language.functions import Array
from ..study.language.shapes import ValueShape
from .isolation.child import DEFAULT_LIMIT


@dataclass(frozen=True)
class Supplied:
    """`cohort` holds a file's columns, which are `resampled` when the scenario gives `n`.

    `time_limit` is the seconds that one call of the `generator` may take.
    """

    cohort: Mapping[str, Array] = field(default_factory=dict)
    resampled: bool = False
    generator: UserCode | None = None
    axes: Mapping[str, ValueShape] = field(default_factory=dict)
    time_limit: float = DEFAULT_LIMIT

    @property
    def rows(self) -> int | None:
        return next((column.shape[1] for column in self.cohort.values()), None)

    @property
    def fingerprints(self) -> dict[str, str]:
        digest = hashlib.sha256()
        for name, column in sorted(self.cohort.items()):
            digest.update(
                name.encode()
                + (repr(column.tolist()).encode() if column.dtype == object else column.tobytes())
            )
        found = {"cohort": digest.hexdigest()[:16] if self.cohort else ""}
        return found | {"generator code": self.generator.fingerprint if self.generator else ""}
