"""The keys of a study file under which a trial is a fixed design: the only kind that is worked out exactly.

Every exact figure and exact prediction assumes that look k sees the first n_k participants with all their
values, that n_k and the allocation are fixed in advance, and that a look can only stop the trial. A key that
is not listed here may break any of those, so a study that sets one is left to simulation. List a new key only
once the exact code allows for it, or if it cannot change what an analysis sees or decides.
"""

from collections.abc import Set

from ....study.language.expression import Number
from ....study.schema import Analysis, Look, Section, Study, Timing

STUDY_KEYS = {
    # These change no trial.
    *("title", "text", "seed", "replicates", "random_numbers", "preflight", "require", "combine"),
    # These make the data. `fixed_group_design` examines each line that is read.
    *("scenarios", "cohort", "parameters", "generate", "missing", "timing"),
    *("columns", "blank", "fits"),
    # These analyse and judge them.
    *("level", "priors", "estimands", "analyses", "weighting", "looks", "decisions", "subsets"),
}
ANALYSIS_KEYS = {
    *("model", "estimator", "estimands", "known", "rows", "decisions"),
    *("engine", "sampler", "convergence", "audit", "time_limit"),
}
ESTIMAND_KEYS = {"truth", "definition", "units"}
LOOK_KEYS = {"at"}  # beside the names of its stopping rules
STOP_KEYS = {"condition", "then"}
STOP_EFFECTS = {None, "conclude", "abandon"}
TIMING_KEYS = {"delay"}


def is_understood(study: Study, analysis: Analysis) -> bool:
    """Return whether the study and this analysis of it set no keys but those listed above."""
    return (
        _sets_only(study, STUDY_KEYS)
        and _sets_only(analysis, ANALYSIS_KEYS)
        and all(_sets_only(estimand, ESTIMAND_KEYS) for estimand in study.estimands.values())
        and all(_only_stops(look) for look in study.looks)
        and (study.timing is None or _delays_nothing(study.timing))
    )


def _sets_only(section: Section, keys: Set[str]) -> bool:
    return section.model_fields_set <= keys


def _only_stops(look: Look) -> bool:
    return _sets_only(look, LOOK_KEYS | look.stops.keys()) and all(
        _sets_only(stop, STOP_KEYS) and stop.then in STOP_EFFECTS for stop in look.stops.values()
    )


def _delays_nothing(timing: Timing) -> bool:
    return _sets_only(timing, TIMING_KEYS) and all(delay == Number(0) for delay in timing.delay.values())
