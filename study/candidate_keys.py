"""Which keys of a propensity candidate go together, and what its formulas may read."""

from collections.abc import Iterable

from .errors import mistake
from .language.distributions import RANDOM
from .language.expression import Call, Name, Node, calls, downstream, is_call, names, text
from .schema import Candidate, Study, Weighting

ENTROPY, HELD = "method: entropy", "refit: false"
_EXACT = "entropy weights balance everyone exactly, and have no model of the score"
_NO_FIT = "a stated probability is not fitted"
_EQUAL = "matching gives the weights, which are equal within a matched set"
_CLASHES = {  # pairs of keys that have no meaning together, and why
    (ENTROPY, "learner"): _EXACT,
    (ENTROPY, "folds"): _EXACT,
    (ENTROPY, "trim"): _EXACT,
    (ENTROPY, "match"): _EXACT,
    (ENTROPY, "strata"): _EXACT,
    (ENTROPY, "numerator"): _EXACT,
    (ENTROPY, HELD): _EXACT,
    (ENTROPY, "probability"): "entropy weights balance the terms of `fit:`",
    ("learner", "probability"): _NO_FIT,
    ("folds", "probability"): _NO_FIT,
    ("learner", HELD): "a learner has no coefficients that converge to a limit",
    ("folds", HELD): "a model that is held at its limit is not fitted",
    ("match", "strata"): "each is a way to turn the score into weights",
    ("match", "numerator"): _EQUAL,
    ("match", "truncate"): _EQUAL,
}
_FOR_ONE_TREATMENT = (ENTROPY, "trim", "match", "strata", "outcome")
_NOT_FOR_OVERLAP = {  # why each key cannot serve the overlap population
    ENTROPY: "logistic overlap weights already balance the terms of `fit:` exactly",
    "strata": "strata are cut among the members of the target population, and that one has none",
    "outcome": "the score defines that population, so no estimate for it survives a wrong score",
}


def check_keys(candidate: Candidate, weighting: Weighting, has_outcomes: bool) -> None:
    """Refuse keys that have no meaning together, or none for this treatment, target or study."""
    if (candidate.fit is None) == (candidate.probability is None):
        raise mistake("a candidate is one of `fit:` and `probability:`", "give exactly one")
    if candidate.probability and not candidate.refit:
        raise mistake("`refit:` does not apply to a stated probability", "remove it")
    if candidate.truncate and not 0 <= candidate.truncate[0] < candidate.truncate[1] <= 1:
        raise mistake("`truncate` is not a lower and a higher quantile", "write it as [0.01, 0.99]")
    if candidate.options and not candidate.learner:
        raise mistake("`options` are for a `learner`, and there is none", "name one, or remove them")

    stated = {key for key, value in candidate if value is not None}
    if candidate.method == "entropy":
        stated.add(ENTROPY)
    if not candidate.refit:
        stated.add(HELD)
    for (first, second), reason in _CLASHES.items():
        if {first, second} <= stated:
            raise mistake(f"`{first}` does not go with `{second}`", f"{reason}; remove one of them")
    for key in _FOR_ONE_TREATMENT:
        if key in stated and len(weighting.treatment) > 1:
            raise mistake(f"`{key}` is for one treatment, not several over time", "remove it")
    if candidate.match and weighting.target not in ("att", "atc"):
        raise mistake(
            f"`match` does not estimate `target: {weighting.target}`",
            "it finds matches for the members of one arm; use `target: att` or `target: atc`",
        )
    for key, reason in _NOT_FOR_OVERLAP.items():
        if key in stated and weighting.target == "overlap":
            raise mistake(f"`{key}` does not go with `target: overlap`", f"{reason}; choose another target")
    for key in ("outcome", "censoring"):
        if key in stated and not has_outcomes:
            hint = "give an estimand a `definition`, such as E(y, a=1) - E(y, a=0)"
            raise mistake(f"`{key}` needs an outcome, and no estimand names one", hint)


def refuse_outcome(
    study: Study,
    model: str,
    terms: Iterable[Node],
    outcomes: Iterable[Node],
    treatment: str,
    columns: set[str],
) -> None:
    """Refuse a model whose terms read an outcome of this treatment. `columns` are those of the data.

    An outcome such as `y - baseline` holds a covariate, which a model may read. So a model reads the outcome
    if it reads a part that the treatment affects, or else every part that is not generated before treatment.
    It also reads whatever its columns are computed from.
    """
    assert study.weighting
    order = list(study.lines)
    earlier = set(order[: order.index(treatment)]) if treatment in order else set()
    later = columns - earlier - set(study.weighting.treatment)
    affected = downstream(study.lines, [treatment])

    read = {part for term in terms for part in _parts(term)}
    for name, line in reversed([*study.columns.items(), *study.lines.items()]):
        if Name(name) in read and not calls(line, *RANDOM):
            read |= _parts(line)

    for outcome in outcomes:
        parts = {part for part in _parts(outcome) if names(part) & later}
        offending = {
            part for part in parts if part in read or any(Name(x) in read for x in names(part) & later)
        }
        if offending != parts:
            offending = {part for part in offending if names(part) & affected}
        if offending:
            hint = "remove it: a model that reads the outcome adjusts away the effect that is estimated"
            raise mistake(f"{model} reads the outcome `{min(map(text, offending))}`", hint)


def _parts(node: Node) -> set[Node]:
    """The names that an expression reads. An element such as `y[0]` is a part of its own."""
    if isinstance(node, Name) or (is_call(node, "index") and isinstance(node.args[0], Name)):
        return {node}
    return {part for child in node.children for part in _parts(child)} if isinstance(node, Call) else set()
