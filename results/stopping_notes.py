"""The note on a decision's rate where stopped trials never took that decision."""

from ..study.language.expression import calls, names
from ..study.language.functions import OVER_PARTICIPANTS
from ..study.looks import stop_concludes
from ..study.rules import OF_THE_FIT
from ..study.schema import Study
from .notes import not_taken
from .quantities import Quantity
from .stored_analysis import StoredAnalysis


def untaken(study: Study, analysis: StoredAnalysis) -> dict[str, str]:
    """Return the note of each decision that reads a trial, if some trials were abandoned before taking it."""
    stated = study.analyses.get(analysis.entry.analysis)
    decisions = study.decisions | (stated.decisions if stated else {})
    stops = dict.fromkeys(name for look in study.looks for name in look.rules)
    reading_the_trial: set[str] = set()
    for name, node in decisions.items():
        if name not in stops and (
            calls(node, *OF_THE_FIT, *OVER_PARTICIPANTS) or names(node) & reading_the_trial
        ):
            reading_the_trial.add(name)
    if not reading_the_trial:
        return {}
    can_abandon = {
        name
        for look in study.looks
        for name, stop in look.stops.items()
        if not stop_concludes(name, stop, decisions)
    }
    did_abandon = [name for name in stops if name in can_abandon and (analysis.column(name) == 1).any()]
    if not did_abandon:
        return {}
    quantities = {label: Quantity.from_stored(label) for label in analysis.quantities}
    return {
        label: not_taken(did_abandon)
        for label, quantity in quantities.items()
        if quantity.name in reading_the_trial and quantity.look is None
    }
