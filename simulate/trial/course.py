"""How trials end: the step from one stage to the next, and the record of each trial's last stage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...results.fits import Fits, concatenate
from ...study.language.functions import Array
from ...study.stages import Stage
from ..judging import Values, judge_in_turn

# An ending is the number of the stopping rule that held, counted through the looks from 0. A trial that
# reaches
# its final stage has the number after the last. These two stand for the other cases.
CONTINUES = -1
UNKNOWN = -2


def advance(stage: Stage, fits: Fits, constants: Values) -> Array:
    """The ending of each trial at this stage, or `CONTINUES`.

    The first stopping rule that holds ends the trial. The ending is `UNKNOWN` if the fit at a look failed, or
    if a rule is unknown and none before it holds.
    """
    if stage.is_final:
        return np.full(len(fits), stage.first_stop)
    endings = np.where(fits.failed, UNKNOWN, CONTINUES)
    for position, outcome in enumerate(judge_in_turn(stage.stops, fits, constants).values()):
        undecided, outcome = endings == CONTINUES, outcome[:, 0, 0]
        endings[undecided & outcome.holds] = stage.first_stop + position
        endings[undecided & outcome.unknown] = UNKNOWN
    return endings


def follows_up(stage: Stage, endings: Array) -> Array:
    """Where an ending at this stage only closes enrolment, so that the trial's last fit is still to come."""
    numbers = [stage.first_stop + place for place, stop in enumerate(stage.stops) if stop.then == "follow_up"]
    return np.isin(endings, numbers)


@dataclass(frozen=True)
class Course:
    """Trials that have ended: each one's last fit, its ending, and its size, or NaN if that is unknown."""

    fits: Fits
    endings: Array
    sample_size: Array

    @classmethod
    def ended_at(cls, stage: Stage, fits: Fits, endings: Array) -> "Course":
        """Those of a stage's trials that do not continue."""
        ended = endings != CONTINUES
        sample_size = np.where(endings[ended] == UNKNOWN, np.nan, float(stage.at))
        return cls(fits if ended.all() else fits.take(ended), endings[ended], sample_size)

    @classmethod
    def joined(cls, parts: Sequence["Course"]) -> "Course":
        """The trials of all the parts in turn."""
        return cls(
            concatenate([part.fits for part in parts]),
            np.concatenate([part.endings for part in parts]),
            np.concatenate([part.sample_size for part in parts]),
        )

    def take(self, which: Array) -> "Course":
        return Course(self.fits.take(which), self.endings[which], self.sample_size[which])

    @property
    def is_known(self) -> Array:
        return np.asarray(self.endings != UNKNOWN)
