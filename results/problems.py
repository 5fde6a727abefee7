"""What went wrong with a fit, as a record and as the text that a stored row holds."""

import re
from dataclasses import dataclass

# The causes on which later steps depend. Any other is only counted and shown.
TIME_LIMIT = "time limit"
CRASH = "crash"

_STORED = re.compile(r"(?P<cause>.*?)(?:: (?P<detail>.*?))?(?: \(at (?P<at>\d+) participants\))?", re.DOTALL)


@dataclass(frozen=True)
class FitProblem:
    """Why a fit failed, did not converge or needed a second try. Failures are counted by their `cause`.

    In a design with looks, `at` is the number of participants at the stage where it happened.
    """

    cause: str
    detail: str = ""
    at: int | None = None

    def __str__(self) -> str:
        reason = f"{self.cause}: {self.detail}" if self.detail else self.cause
        return reason if self.at is None else f"{reason} (at {self.at} participants)"

    @property
    def lost_its_process(self) -> bool:
        """Whether the fit hung or crashed, so that it is not worth trying again."""
        return self.cause in (TIME_LIMIT, CRASH)

    @classmethod
    def from_stored(cls, reason: str) -> "FitProblem":
        """Decode the `reason` column of a stored row. This is the inverse of `str`."""
        parts = _STORED.fullmatch(reason)
        assert parts
        return cls(parts["cause"], parts["detail"] or "", int(parts["at"]) if parts["at"] else None)
