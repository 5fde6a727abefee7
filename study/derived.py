"""The lines of `columns:`, as far as they can be checked without the data file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from .errors import Mistakes, mistake
from .language.expression import Call, Node, Number, Text, calls, is_call, names, rewrite, text
from .language.functions import ACROSS_ELEMENTS, OVER_PARTICIPANTS
from .language.shapes import BROKEN, Scope, ValueShape
from .schema import Study

ORDERINGS = ("<", "<=", ">", ">=")


def sources_of(columns: Mapping[str, Node]) -> set[str]:
    """Return the file's own columns that the lines read. A line may read the one that it replaces."""
    sources: set[str] = set()
    for name, line in reversed(list(columns.items())):
        sources = (sources - {name}) | names(line)
    return sources


def reserved_names(study: Study) -> set[str]:
    """Return the names that the study gives to something other than a column."""
    in_scenarios = {name for grid in study.grids.values() for name in grid} - {"name"}  # that is its title
    return {"n", "row", *study.parameters, *study.state, *in_scenarios}


def check_derived(
    study: Study, mistakes: Mistakes, sizes: Mapping[str, int] | None = None
) -> dict[str, ValueShape]:
    """Check each line, and return its axes. `sizes` holds the lengths of the file's own vectors.

    Without a file, a column that a line indexes is taken for a vector of any length, and that line is passed.
    """
    sources = sources_of(study.columns)
    scope = Scope({name: ValueShape(True, (sizes or {}).get(name)) for name in sources}, broken={BROKEN})
    if sizes is None:
        scope.broken |= _read_as_vectors(study.columns.values()) & sources
    shapes = {}
    for name, line in study.columns.items():
        with mistakes.at("columns", name):
            _check_name_and_summaries(study, name, line)
            shapes[name] = replace(scope.axes(rewrite(line, _without_dates)), rows=True)
        scope.names[name] = shapes.get(name, ValueShape(rows=True))
        scope.broken = scope.broken - {name} if name in shapes else scope.broken | {name}
    return shapes


def _check_name_and_summaries(study: Study, name: str, line: Node) -> None:
    if name in reserved_names(study) | study.estimands.keys():
        raise mistake(f"`{name}` is already defined", "a name is given once; choose another")
    summaries = calls(line, *OVER_PARTICIPANTS)
    if summaries and (study.all_looks or study.timing):
        cause = f"`{text(summaries[0])}` would read rows that a look does not see"
        raise mistake(cause, "use a fixed number in its place")


def _read_as_vectors(lines: Iterable[Node]) -> set[str]:
    indexed = (call.args[:1] for line in lines for call in calls(line, "index", *ACROSS_ELEMENTS))
    return names(*(vector for arguments in indexed for vector in arguments))


def _without_dates(node: Node) -> Node | None:
    """Put a number for the text in `entered < "2024-03-04"`, which only the file can show to be a date."""
    if is_call(node, *ORDERINGS) and any(isinstance(side, Text) for side in node.args):
        sides = (Number(0) if isinstance(side, Text) else side for side in node.args)
        return Call(node.function, tuple(sides))
    return None
