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
    looks = study.looks_of(stated) if stated else study.looks
    stops = dict.fromkeys(name for look in looks for name in look.rules)
    reading_the_trial: set[str] = set()
    for name, node in decisions.items():
        if name not in stops and (
            calls(node, *OF_THE_FIT, *OVER_PARTICIPANTS) or names(node) & reading_the_trial
        ):
            reading_the_trial.add(name)
    if not reading_the_trial:
        return {}
    leader = study.analyses[stated.follows] if stated and stated.follows else stated
    deciding = study.decisions | (leader.decisions if leader else {})
    can_abandon = {
        name
        for look in looks
        for name, stop in look.stops.items()
        if stop.then != "follow_up" and not stop_concludes(name, stop, deciding)
    }
    did_abandon = [name for name in stops if name in can_abandon and _ever_stopped(analysis, name)]
    if not did_abandon:
        return {}
    quantities = {label: Quantity.from_stored(label) for label in analysis.quantities}
    return {
        label: not_taken(did_abandon)
        for label, quantity in quantities.items()
        if quantity.name in reading_the_trial and quantity.look is None
    }


def _ever_stopped(analysis: StoredAnalysis, rule: str) -> bool:
    """Whether a rule stopped any trial. A follower has no rate of the rule, but it has the rule's subset."""
    return bool((analysis.column(f"subset.stopped: {rule}") == 1).any())
