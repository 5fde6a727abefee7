"""The names that a study might look for among a data file's columns."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from .cohort_fits import READERS, sides_of
from .errors import InputError
from .formulas import formula_nodes
from .language.expression import Call, Name, Node, Text, calls, is_call, names
from .schema import Study, Weighting
from .weighting import BUILT_IN


def columns_read(study: Study) -> set[str]:
    """Every name that the study reads, apart from its scenario values and parameters."""
    read = names_analysed(study) | names_scheduled(study)
    read |= names(*study.lines.values(), *study.missing.values())
    for estimand in study.estimands.values():
        for call in calls(estimand.definition, "E") if estimand.definition else ():
            read |= names(call) | {key for key, _ in call.keywords} - {"given", "over"}
    read -= names(
        *(name for line in study.lines.values() for call in calls(line, *READERS) for name in call.args)
    )
    read |= names(*_regression_nodes(study))
    return read - {
        *study.parameters,
        *(name for grid in study.grids.values() for name in grid),
        *study.state,
        "n",
        "row",
    }


def names_scheduled(study: Study) -> set[str]:
    """What says when values are known, and where the looks and the ends fall."""
    read = names(*(node for analysis in study.analyses.values() for node in study.schedule_of(analysis)))
    timing = study.timing
    if timing and timing.entry:
        read |= {timing.entry, *timing.delay, *timing.events, *timing.events.values()}
        read |= names(*timing.delay.values(), timing.at_most)
    return read - ({"clock", "participants"} - study.lines.keys())


def factor_columns(study: Study) -> set[str]:
    """The columns that the study calls factors, by `C(smoker)` in a formula or by `smoker == "Yes"`."""
    expressions = expressions_of(study)
    in_formulas = [node for term in expressions if is_call(term, "C") for node in term.args[:1]]
    return {node.id for node in in_formulas if isinstance(node, Name)} | set(texts_compared(expressions))


def texts_compared(expressions: Iterable[Node]) -> dict[str, set[str]]:
    """The texts that each name is compared with, as in `smoker == "Yes"`."""
    texts: dict[str, set[str]] = {}
    for expression in expressions:
        for comparison in calls(expression, "==", "!="):
            match comparison.args:
                case (Name(name), Text(level)) | (Text(level), Name(name)):
                    texts.setdefault(name, set()).add(level)
    return texts


def expressions_of(study: Study) -> list[Node]:
    """Every expression of the study that can read a column, apart from the lines of `columns`."""
    nodes: list[Node | None] = [*study.lines.values(), *study.missing.values()]
    nodes += _regression_nodes(study)
    nodes += [estimand.definition for estimand in study.estimands.values()]
    for rules in study.rule_sections(*study.analyses.values()):
        nodes += rules.values()
    for analysis in study.analyses.values():
        nodes += [*(analysis.model or {}).values(), *analysis.predict_with.values(), analysis.rows]
        nodes += study.schedule_of(analysis)
    if study.weighting:
        nodes += [*study.weighting.diagnostics.values(), *study.weighting.flags.values()]
        nodes += _weighting_nodes(study.weighting)
    return [node for node in nodes if node is not None]


def names_analysed(study: Study) -> set[str]:
    """What the analyses, the weighting and the rules read from outside themselves."""
    rules = study.rule_sections(*study.analyses.values())
    in_rules = names(*(node for section in rules for node in section.values()))
    in_rules -= {*study.estimands, *(name for section in rules for name in section)}
    read: set[str] = set()
    for analysis in study.analyses.values():
        in_rules -= (analysis.model or {}).keys()
        read |= names(analysis.rows)
        for lines in (analysis.model or {}, analysis.predict_with):
            in_lines = names(*lines.values())
            read |= in_lines - lines.keys()
            for name, line in lines.items():  # a line that nothing reads is a likelihood
                if isinstance(line, Call) and not line.keyword("observed"):
                    read |= {name} - in_lines - study.estimands.keys()
    if weighting := study.weighting:
        in_rules |= names(*weighting.diagnostics.values(), *weighting.flags.values())
        in_rules -= {*weighting.diagnostics, *weighting.flags}
        in_rules = {name for name in in_rules if name.partition("@")[0].partition("[")[0] not in BUILT_IN}
        read |= names(*_weighting_nodes(weighting))
    return read | in_rules


def _regression_nodes(study: Study) -> Iterator[Node]:
    """The outcome and each factor of each regression under `fits`."""
    for regression in study.fits.values():
        with suppress(InputError):  # it is reported when the regression is fitted
            outcome, formula = sides_of(regression)
            yield from (outcome, *formula_nodes(formula))


def _weighting_nodes(weighting: Weighting) -> Iterator[Node | None]:
    """The treatments, the conditions on rows, the stated probabilities and each factor of each formula."""
    yield from (*map(Name, weighting.treatment), weighting.rows)
    formulas = [weighting.balance]
    for candidate in weighting.candidates.values():
        yield from (candidate.probability, candidate.rows)
        formulas += [candidate.fit, candidate.numerator, candidate.outcome, candidate.censoring]
    for stated in formulas:
        for formula in [stated] if isinstance(stated, str) else (stated or {}).values():
            with suppress(InputError):  # it is reported with the study's other mistakes
                yield from formula_nodes(formula)
