"""Work that is done once for all the scenarios and batches that would give it the same answer."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from cachetools import LRUCache

from ....study.language.expression import Node, names
from ....study.language.functions import Array
from ....study.rules import Rule, Term, terms_in
from ...data.truth import ancestors
from ...plan import AnalysisPlan, ScenarioPlan
from ...rule_dependencies import term_reads, with_predicted


class _Cache(threading.local):
    def __init__(self) -> None:
        self.entries: LRUCache[Hashable, Any] = LRUCache(128)


_cache = _Cache()


def shared[T](key: Hashable, make: Callable[[], T]) -> T:
    """Return what `make` gives, made once in a worker for each key."""
    if key not in _cache.entries:
        _cache.entries[key] = make()
    return cast(T, _cache.entries[key])


class Signature(NamedTuple):
    """Everything that decides what an analysis makes of given outcomes.

    The cache outlives a study, so whatever is missing here can give one study another's numbers. How the
    outcome is generated is left out on purpose: that lets scenarios with different true effects share fits.
    The keys that `is_understood` refuses are not covered, and nor are the values in supplied columns.
    """

    model: str  # the analysis's settings, model lines and estimands
    engine: str
    level: float
    n: int
    terms: tuple[Term, ...]  # of the rules, and of the decisions that they predict
    logic: tuple[tuple[str, Node], ...]  # of the rules whose verdicts matter, by name
    read: frozenset[str]  # the names that all those read, and the names that these follow from
    lines: tuple[tuple[str, Node], ...]  # what generates each of them that is not a constant or the outcome
    constants: tuple[tuple[str, Hashable], ...]  # the value of each that is a constant
    missing: tuple[tuple[str, Node], ...]
    supplied: frozenset[str]  # the columns that come from a file or from Python


def signature(
    plan: ScenarioPlan,
    analysis: AnalysisPlan,
    rules: Sequence[Rule],
    *,
    judged: bool,
    also: Iterable[Node] = (),
) -> Signature:
    """Return a key that is equal wherever the same outcomes give these rules the same terms.

    If `judged`, they give the same verdicts too. The verdicts of a predicted decision always count, since a
    term depends on them. `also` adds the columns that it reads, but not its constants.
    """
    resolved, study, constants = analysis.resolved, plan.study, plan.constants
    program = resolved.program
    assert program
    with_decisions = with_predicted(resolved, rules)
    predicted = with_decisions[len(rules) :]
    logic = tuple((rule.name, rule.logic) for rule in (with_decisions if judged else predicted))
    terms = terms_in(with_decisions)

    read = set(program.inputs) | names(resolved.spec.rows)
    read |= names(*map(resolved.expression, resolved.estimands)) - program.priors.keys()
    read |= term_reads(resolved, *terms) | names(*(node for _, node in logic))
    read |= names(*also) - constants.keys()
    outcomes = names(*(likelihood.observed for likelihood in program.likelihoods if likelihood.axes.rows))
    read |= ancestors(plan, read - outcomes - constants.keys())
    generated = read - outcomes - constants.keys()
    return Signature(
        model=analysis.model_key,
        engine=analysis.engine,
        level=study.level,
        n=plan.resolved.n,
        terms=tuple(terms),
        logic=logic,
        read=frozenset(read),
        lines=tuple(item for item in (study.parameters | study.lines).items() if item[0] in generated),
        constants=tuple((name, _by_value(constants[name])) for name in sorted(read & constants.keys())),
        missing=tuple(study.missing.items()),
        supplied=frozenset(plan.supplied.axes),
    )


def _by_value(constant: Array) -> Hashable:
    """Return an array's contents. The bytes of an array of words would be only their addresses."""
    return tuple(constant.flat) if constant.dtype == object else constant.tobytes()
