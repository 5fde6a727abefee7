"""The names that a study might look for among a data file's columns."""

from calibrant.study.expression import Call, calls, names
from calibrant.study.schema import Study


def columns_read(study: Study) -> set[str]:
    """Every name that the study reads and does not itself define."""
    read = names(*study.lines.values(), *study.missing.values(), *study.decisions.values())
    for estimand in study.estimands.values():
        for call in calls(estimand.definition, "E") if estimand.definition else ():
            read |= names(call) | {key for key, _ in call.keywords} - {"given", "over"}
    for analysis in study.analyses.values():
        lines = analysis.model or {}
        read |= (names(*lines.values()) - lines.keys()) | names(analysis.rows)
        read |= {name for name, line in lines.items() if isinstance(line, Call) and name not in names(*lines.values())}
    grids = study.scenarios if isinstance(study.scenarios, list) else [study.scenarios]
    defined = {*study.parameters, *study.estimands, *study.decisions, *(name for grid in grids for name in grid)}
    return read - defined - {"n", "row"}
