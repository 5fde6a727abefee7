"""Work that is done once for all the scenarios and blocks that would give it the same answer."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, cast

from cachetools import LRUCache

from ....study.language.expression import Node, names
from ....study.rules import Rule, terms_in
from ...data.truth import ancestors
from ...plan import AnalysisPlan, ScenarioPlan
from ...rule_dependencies import term_reads, with_predicted


class _Shared(threading.local):
    def __init__(self) -> None:
        self.kept: LRUCache[Hashable, Any] = LRUCache(128)


_shared = _Shared()


def shared[T](key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gives, made once in a worker for each key."""
    if key not in _shared.kept:
        _shared.kept[key] = make()
    return cast(T, _shared.kept[key])


def signature(
    plan: ScenarioPlan, cell: AnalysisPlan, rules: Sequence[Rule], *, judged: bool, also: Iterable[Node] = ()
) -> Hashable:
    """The same for scenarios in which the same data give the same terms and, if `judged`, verdicts.

    A prediction is a term that depends on its decision's verdicts. `also` adds the columns that it reads.
    """
    planned, study, constants = cell.resolved, plan.study, plan.constants
    assert planned.program
    every = with_predicted(planned, rules)
    logic = tuple((rule.name, rule.logic) for rule in (every if judged else every[len(rules) :]))
    terms = terms_in(every)
    read = names(planned.spec.rows, *(node for _, node in logic)) | planned.program.inputs.keys()
    read |= term_reads(planned, *terms) | (names(*also) - constants.keys())
    outcomes = names(*(each.observed for each in planned.program.likelihoods if each.axes.rows))
    read |= ancestors(plan, read - outcomes - constants.keys())
    lines = tuple((name, line) for name, line in study.lines.items() if name in read - outcomes)
    values = tuple((name, constants[name].tobytes()) for name in sorted(read & constants.keys()))
    design = (plan.resolved.n, frozenset(read), frozenset(study.missing), frozenset(plan.supplied.axes))
    return cell.model_key, cell.engine, study.level, design, tuple(terms), logic, lines, values
