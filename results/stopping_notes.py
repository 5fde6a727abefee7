"""The note on a decision's rate where stopped trials never took that decision."""

from ..study.language.expression import calls, names
from ..study.language.functions import OVER_PARTICIPANTS
from ..study.looks import stop_concludes
from ..study.rules import OF_THE_FIT
from ..study.schema import Study
from .stored_analysis import StoredAnalysis

NOT_TAKEN = "not taken in trials stopped by "


def untaken(study: Study, cell: StoredAnalysis) -> dict[str, str]:
    """The notes by quantity. They say what a figure means, and cast no doubt on it."""
    own = study.analyses.get(cell.entry.analysis)
    decisions = study.decisions | (own.decisions if own else {})
    stops = dict.fromkeys(name for look in study.looks for name in look.rules)
    reading: set[str] = set()
    for name, node in decisions.items():
        if name not in stops and (calls(node, *OF_THE_FIT, *OVER_PARTICIPANTS) or names(node) & reading):
            reading.add(name)
    abandons = {
        name
        for look in study.looks
        for name, stop in look.stops.items()
        if not stop_concludes(name, stop, decisions)
    }
    abandoning = [
        f"`{name}`"
        for name in (stops if reading else ())
        if name in abandons and (cell.column(name) == 1).any()
    ]
    note = f"{NOT_TAKEN}{' or '.join(abandoning)}, which count as no"
    return {label: note for label in cell.quantities if abandoning and label.partition("[")[0] in reading}
