"""The names that a study might look for among a data file's columns."""

from collections.abc import Iterator
from contextlib import suppress

from calibrant.study.errors import InputError
from calibrant.study.expression import Call, Name, Node, calls, is_call, names
from calibrant.study.schema import Study, Weighting
from calibrant.study.terms import formula_nodes
from calibrant.study.weighting import BUILT_IN


def columns_read(study: Study) -> set[str]:
    """Every name that the study reads, apart from its scenario values and parameters."""
    read = names_analysed(study) | names(*study.lines.values(), *study.missing.values())
    for estimand in study.estimands.values():
        for call in calls(estimand.definition, "E") if estimand.definition else ():
            read |= names(call) | {key for key, _ in call.keywords} - {"given", "over"}
    read -= names(*(call for line in study.lines.values() for call in calls(line, "fitted")))
    return read - {*study.parameters, *(name for grid in study.grids.values() for name in grid), "n", "row"}


def factor_columns(study: Study) -> set[str]:
    """The columns that some formula of the weighting calls a factor, as in `C(smoker)`."""
    nodes = _weighting_nodes(study.weighting) if study.weighting else ()
    arguments = [node.args[0] for node in nodes if is_call(node, "C") and node.args]
    return {argument.id for argument in arguments if isinstance(argument, Name)}


def names_analysed(study: Study) -> set[str]:
    """What the analyses, the weighting and the rules read from outside themselves."""
    rules = study.rule_sections(*study.analyses.values())
    in_rules = names(*(node for section in rules for node in section.values()))
    in_rules -= {*study.estimands, *(name for section in rules for name in section)}
    read: set[str] = set()
    for analysis in study.analyses.values():
        lines = analysis.model or {}
        in_lines = names(*lines.values())
        in_rules -= lines.keys()
        read |= (in_lines - lines.keys()) | names(analysis.rows)
        for name, line in lines.items():  # a line that nothing reads is a likelihood
            if isinstance(line, Call) and not line.keyword("observed"):
                read |= {name} - in_lines - study.estimands.keys()
    if weighting := study.weighting:
        own = names(*weighting.diagnostics.values(), *weighting.flags.values()) | in_rules
        own -= {*weighting.diagnostics, *weighting.flags}
        in_rules = {name for name in own if name.partition("@")[0].partition("[")[0] not in BUILT_IN}
        read |= names(*_weighting_nodes(weighting))
    return read | in_rules


def _weighting_nodes(weighting: Weighting) -> Iterator[Node | None]:
    yield from (*map(Name, weighting.treatment), weighting.rows)
    formulas = [weighting.balance]
    for candidate in weighting.candidates.values():
        yield from (candidate.probability, candidate.rows)
        formulas += [candidate.fit, candidate.numerator]
    for its in formulas:
        for formula in [its] if isinstance(its, str) else (its or {}).values():
            with suppress(InputError):  # it is reported with the study's other mistakes
                yield from formula_nodes(formula)
