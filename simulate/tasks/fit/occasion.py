"""Which stage of its plan a real trial is at. It follows from what the looks count, or the user says."""

from dataclasses import dataclass

import numpy as np

from ....study.analysis import ResolvedAnalysis
from ....study.counting import PARTICIPANTS, Counted
from ....study.errors import InputError, mistake, suggest
from ....study.language import rounding
from ....study.language.expression import names
from ....study.stages import Stage
from ...trial.course import CONTINUES
from ..labels import END, Label
from .carried import Carried
from .progress import Progress

NO_STOP = "none"
MOST_CHOICES = 6  # that a hint lists


@dataclass(frozen=True)
class Occasion:
    """The `look` that is judged, if any, and whether the decisions are taken whatever has been counted."""

    look: Stage | None
    is_the_end: bool


def occasion_of(
    analysis: ResolvedAnalysis, progress: Progress, carried: Carried, at: Label | None
) -> Occasion | None:
    """Return the stage that `at` names, or else the one that the count shows; None if there is none."""
    if at == END:
        return Occasion(None, True)
    if at is not None:
        return _named(analysis, progress, at)
    final = analysis.stages[-1]
    if progress.is_closed:
        return Occasion(None, True) if progress.is_over else None
    so_far = progress.count(final.counting)
    if progress.is_over:
        so_far = min(so_far, final.label)
    look = _look_at(analysis, so_far)
    if look is None or _has_passed(look, progress):
        return Occasion(None, True) if progress.is_over else None
    if carried.look is None and _could_be_the_end(analysis, look, progress):
        cause = (
            f"nothing is pending, so this could be the look at {look.label:,} or the end of a trial whose "
            "enrolment was closed"
        )
        raise mistake(cause, f"say which: `--at {look.label}` or `--at {END}`")
    return Occasion(look, False)


def _named(analysis: ResolvedAnalysis, progress: Progress, at: Label) -> Occasion | None:
    assert not isinstance(at, str)
    look, final = _look_at(analysis, at), analysis.stages[-1]
    if at == final.label:
        if look is None or _has_passed(look, progress):
            return Occasion(None, True)
        ends_with_it = not progress.can_wait or any(
            end.counting == look.counting and not end.counting.is_of_entries for end in final.ends
        )
        return Occasion(look, ends_with_it and not _end_reads_state(analysis, progress))
    if look is None:
        return None
    so_far = progress.count(look.counting)
    if so_far >= final.label > at and (look.counting == PARTICIPANTS or progress.is_over):
        hint = "give that look's `--cutoff`" if progress.time is not None else "give that look's rows"
        raise mistake(f"{counted(look, so_far)} are the whole trial, not its look at {at:,}", hint)
    return Occasion(look, False)


def _look_at(analysis: ResolvedAnalysis, count: float) -> Stage | None:
    matches = (look for look in analysis.looks if rounding.tied(np.array(1.0 * look.label), np.array(count)))
    return next(matches, None)


def _has_passed(look: Stage, progress: Progress) -> bool:
    """Whether a look that falls as someone enters lies behind a trial that is over."""
    return look.counting.is_of_entries and progress.can_wait and progress.is_over and not progress.pending


def _could_be_the_end(analysis: ResolvedAnalysis, look: Stage, progress: Progress) -> bool:
    """Whether an earlier stop could have closed enrolment, and follow-up have ended at this look's count."""
    earlier = analysis.looks[: analysis.looks.index(look) + (1 if look.counting.is_of_entries else 0)]
    can_close = any(stop.then == "follow_up" for stage in earlier for stop in stage.stops)
    return can_close and progress.can_wait and not progress.pending


def _end_reads_state(analysis: ResolvedAnalysis, progress: Progress) -> bool:
    return not names(*(end.at for end in analysis.stages[-1].ends)).isdisjoint(progress.plan.study.state)


def counted(stage: Stage, count: float) -> str:
    """Return a count of what a stage counts, in words."""
    if stage.counting.kind is Counted.CLOCK:
        return f"the data at time {count:.6g}"
    return f"{count:,} {'rows' if stage.counting == PARTICIPANTS else stage.unit}"


def no_occasion(analysis: ResolvedAnalysis, progress: Progress, at: Label | None) -> InputError:
    """Return the mistake for data that are at no stage, with the nearest stages as its hint."""
    final = analysis.stages[-1]
    so_far = progress.count(final.counting)
    nearest = sorted(analysis.looks, key=lambda look: abs(look.label - so_far))[: MOST_CHOICES - 1]
    labels: list[Label] = [*sorted(look.label for look in nearest)]
    labels.append(final.label if analysis.is_plain else END)
    choices = " or ".join(f"`--at {label}`" for label in dict.fromkeys(labels))
    if at is not None:
        return mistake(f"no analysis is planned at {at:,}", f"give {choices}")
    if progress.is_closed:
        cause = f"enrolment has closed, but the trial has not ended: {progress.pending:,} are still pending"
        return mistake(cause, f"wait for them, or take the decisions now with `--at {END}`")
    hint = f"say which they are: {choices}"
    if _end_reads_state(analysis, progress):
        hint += "; the end depends on the state, which `--state` gives"
    the_end = "the planned n" if analysis.is_plain else "the end"
    return mistake(f"{counted(final, so_far)} are neither a look nor {the_end}", hint)


def check_carried(
    analysis: ResolvedAnalysis, progress: Progress, carried: Carried, look: Stage | None
) -> None:
    """Refuse to go on from a state that some look since then could have changed. No `look` means the end."""
    if look is not None:
        earlier = analysis.looks[: analysis.looks.index(look)]
        if carried.look is not None and carried.look >= look.label:
            cause = (
                f"`--state` comes from the look at {carried.look:,}, and this is the look at {look.label:,}"
            )
            raise mistake(cause, "give the folder of the look before, and keep a folder for each look")
    else:
        so_far = progress.count(analysis.stages[-1].counting)
        earlier = tuple(stage for stage in analysis.looks if stage.label <= so_far)
        if progress.is_closed and carried.look is not None:
            return
    updating = [stage.label for stage in earlier if stage.updates]
    if updating and carried.state is None:
        hint = (
            'give the last look\'s folder, as in `--state look-1`, or values, as in --state "{open: [1, 0]}"'
        )
        raise mistake(f"the look at {updating[-1]:,} may have changed the state, and none is given", hint)
    if updating and carried.look is not None and carried.look < updating[-1]:
        cause = (
            f"`--state` comes from the look at {carried.look:,}, but the one at {updating[-1]:,} came later"
        )
        raise mistake(cause, "give that look's folder; if it was not held, give the state as values")


def closing_stop(
    analysis: ResolvedAnalysis, progress: Progress, carried: Carried, stopped: str | None
) -> int:
    """Return the ending of the stop that closed enrolment before the trial's end, or `CONTINUES`.

    It must be known if a decision or an output reads it, as `reversal: enough and not success` does.
    """
    endings = {
        stop.name: look.first_stop + position
        for look in analysis.looks
        for position, stop in enumerate(look.stops)
        if stop.then == "follow_up"
    }
    if stopped is not None and endings:
        if stopped not in endings and stopped != NO_STOP:
            cause = f"`{stopped}` is not a rule that closes enrolment"
            raise mistake(cause, suggest(stopped, [*endings, NO_STOP]))
        return endings.get(stopped, CONTINUES)
    if carried.stop in endings:
        return endings[carried.stop]
    rules = [*analysis.decisions.values(), *analysis.outputs.values()]
    read = sorted(names(*(rule.logic for rule in rules)) & endings.keys())
    last_look = analysis.looks[-1] if analysis.looks else None
    went_past_all = (
        last_look is None
        or carried.look == last_look.label
        or (
            last_look.counting.is_of_entries
            and progress.count(last_look.counting) > last_look.label
            and progress.seen.n >= progress.plan.resolved.n
        )
    )
    if read and not went_past_all:
        hint = (
            f"say `--stopped {read[0]}` or `--stopped {NO_STOP}`, or give the last look's folder as `--state`"
        )
        raise mistake(f"the decisions read `{read[0]}`, and the data do not show whether it held", hint)
    return CONTINUES
