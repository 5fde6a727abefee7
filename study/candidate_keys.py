"""Which keys of a propensity candidate go together, and what its formulas may read."""

from collections.abc import Iterable

from .errors import mistake
from .language.distributions import RANDOM
from .language.expression import (
    COMPARISONS,
    Call,
    Name,
    Node,
    Number,
    calls,
    downstream,
    element,
    is_call,
    names,
    rewrite,
    substitute,
    text,
)
from .schema import Candidate, Study, Weighting
from .true_scores import is_bernoulli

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
_MAY_MIX = ("+", "*", "and", "minimum", "maximum")  # these may have a covariate on either side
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
    if it reads what that measures, a part that a drawn treatment affects, or else every part that is not
    generated before treatment. Terms and outcomes also stand for whatever their columns are computed from.
    """
    assert study.weighting
    order = list(study.lines)
    earlier = set(order[: order.index(treatment)]) if treatment in order else set()
    later = columns - earlier - set(study.weighting.treatment)
    affected = downstream(study.lines, [treatment])
    may_respond = later - (study.lines.keys() - affected)
    read = {part for term in terms for form in _forms(study, term) for part in _parts(form)}

    def those_read(parts: set[Node]) -> set[Node]:
        return {part for part in parts if part in read or any(Name(x) in read for x in names(part) & later)}

    for outcome in outcomes:
        forms = _forms(study, outcome)
        parts = {part for part in _parts(outcome) if names(part) & later}
        offending = those_read({part for form in forms for part in _measured(form, may_respond)})
        if not offending and those_read(parts) == parts:
            offending = parts
        if not offending and is_bernoulli(study, treatment):  # groups of fixed size may differ at baseline
            offending = {part for part in those_read(parts) if names(part) & affected}
        if offending:
            name = min(map(text, offending))
            hint = "remove it: a model that reads the outcome adjusts away the effect that is estimated"
            if any(calls(form, "-") for form in forms) and len(_parts(forms[-1])) > 1:
                hint += f". If `{name}` is the baseline, put it second, as in -(later - {name})"
            raise mistake(f"{model} reads the outcome `{name}`", hint)


def _forms(study: Study, node: Node) -> list[Node]:
    """An expression, and what it becomes as each computed column is written out, from the last upwards."""

    def picked(part: Node) -> Node | None:
        match part:
            case Call("index", (Call("list") as listed, Number(position))) if position >= 0:
                return element(listed, int(position))
        return None

    forms = [node]
    for name, line in reversed([*study.columns.items(), *study.lines.items()]):
        if name in names(forms[-1]) and not calls(line, *RANDOM):
            forms.append(rewrite(substitute(forms[-1], {name: line}), picked))
    return forms


def _measured(outcome: Node, may_respond: set[str]) -> set[Node]:
    """The parts that an outcome measures, as far as its form shows.

    A difference, a ratio or a comparison measures its first side against its second, and a composite such as
    `death or stroke` measures each part. Where columns are mixed in other ways, any may be a covariate.
    """
    if not names(outcome) & may_respond:
        return set()
    if not isinstance(outcome, Call) or _parts(outcome) == {outcome}:
        return {outcome}
    arguments = outcome.args[1:] if outcome.function == "where" else outcome.args
    sides = [side for side in arguments if names(side) & may_respond]
    if outcome.function in ("-", "/", *COMPARISONS):
        sides = sides[:1]
    elif outcome.function == "index" or (outcome.function in _MAY_MIX and len(sides) > 1):
        sides = []
    return {part for side in sides for part in _measured(side, may_respond)}


def _parts(node: Node) -> set[Node]:
    """The names that an expression reads. An element such as `y[0]` is a part of its own."""
    if isinstance(node, Name) or (is_call(node, "index") and isinstance(node.args[0], Name)):
        return {node}
    return {part for child in node.children for part in _parts(child)} if isinstance(node, Call) else set()
