"""What a study takes from outside its own lines: the columns of a `cohort` file or of a Python generator."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..models.usercode import UserCode
from ..results.records import CohortFigure
from ..study.language.functions import Array
from ..study.language.shapes import ValueShape
from .isolation.child import DEFAULT_LIMIT


@dataclass(frozen=True)
class Supplied:
    """`cohort` holds a file's columns, which are `resampled` when the scenario gives `n`.

    The rest is about a `generator`. `axes` covers its truths as well as the columns, and `time_limit` is the
    seconds that one call may take. `generated_rows` is the size of one of its trials. Others may differ,
    unless the size is fixed by a part of the study, such as its looks. It is given `n` if the scenario has
    one.
    """

    cohort: Mapping[str, Array] = field(default_factory=dict)
    resampled: bool = False
    generator: UserCode | None = None
    axes: Mapping[str, ValueShape] = field(default_factory=dict)
    time_limit: float = DEFAULT_LIMIT
    generated_rows: int = 0
    size_fixed_by: str = ""
    has_n: bool = True
    figures: Sequence[CohortFigure] = ()  # of the regressions on the cohort, for the manifest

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
