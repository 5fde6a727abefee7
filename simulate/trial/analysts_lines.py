"""The lines by which a prediction computes the columns of those to come."""

from collections.abc import Set

from ...study.language.distributions import RANDOM
from ...study.language.expression import Node, calls, names, substitute
from ...study.schema import Study
from ..plan import ScenarioPlan


def analysts_lines(plan: ScenarioPlan, generated: Set[str]) -> dict[str, Node]:
    """Return the lines that make the columns, as an analyst would use them.

    In one that computes a column, `missing(y)` asks whether `y` is blank, and knows nothing of why. A
    computed column that a real file lacks is written out in the lines that read it.
    """
    lines = _derived_from(plan.study, generated) | plan.study.lines
    absent, columns = dict[str, Node](), set(plan.resolved.columns)
    for name, line in lines.items():
        if not calls(line, *RANDOM):
            lines[name] = substitute(plan.resolved.stated_lines.get(name, line), absent)
            if name not in columns:
                absent[name] = lines[name]
    return lines


def _derived_from(study: Study, generated: Set[str]) -> dict[str, Node]:
    """Return the lines of `columns:` that follow from the outcomes, unless `generate` has their columns too.

    A line that reads a file's column before something replaces it does not read that outcome.
    """
    replaced = {*study.columns, *(study.lines if study.cohort else ())}
    following, lines = set(generated), {}
    for name, line in study.columns.items():
        if name not in study.lines and names(line) & following and names(line).isdisjoint(replaced):
            following.add(name)
            lines[name] = line
        if not (study.cohort and name in study.lines):
            replaced.remove(name)
    return lines
