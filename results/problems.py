"""What went wrong with a fit, as a record and as the text that a stored row holds."""

import re
from dataclasses import dataclass, replace

# The causes on which later steps depend. Any other is only counted and shown.
TIME_LIMIT = "time limit"
CRASH = "crash"

_STORED = re.compile(
    r"(?P<cause>.*?)(?:: (?P<detail>.*?))?"
    r"(?: \(at (?:(?P<at>\d+) (?P<counting>participants|outcomes|events)|time (?P<time>[\d.e+-]+))\))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class FitProblem:
    """Why a fit failed, did not converge or needed a second try. Failures are counted by their `cause`.

    In a design with looks, `at` labels the stage where it happened, by its time or by what it is `counting`.
    """

    cause: str
    detail: str = ""
    at: float | None = None
    counting: str = "participants"

    def __str__(self) -> str:
        reason = f"{self.cause}: {self.detail}" if self.detail else self.cause
        stage = f"time {self.at}" if self.counting == "time" else f"{self.at} {self.counting}"
        return reason if self.at is None else f"{reason} (at {stage})"

    @property
    def lost_its_process(self) -> bool:
        """Whether the fit hung or crashed, so that it is not worth trying again."""
        return self.cause in (TIME_LIMIT, CRASH)

    @classmethod
    def from_stored(cls, reason: str) -> "FitProblem":
        """Decode the `reason` column of a stored row. This is the inverse of `str`."""
        parts = _STORED.fullmatch(reason)
        assert parts
        problem = cls(parts["cause"], parts["detail"] or "")
        if parts["time"]:
            time = float(parts["time"])
            return replace(problem, at=int(time) if time.is_integer() else time, counting="time")
        return replace(problem, at=int(parts["at"]), counting=parts["counting"]) if parts["at"] else problem
