"""The values among which `solve` searches: decimals, or the whole counts that fit the design."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ....study import limits
from ....study.counting import Counted, Counting
from ....study.errors import mistake
from ....study.language.evaluate import evaluate
from ....study.language.expression import Name, Node, calls, downstream, names, upstream
from ....study.language.functions import Array
from ....study.scenarios import spell
from ....study.schema import Look, Steps
from ...plan import AnalysisPlan, ScenarioPlan
from ...trial.sufficient.fixed_groups import one_block

type Values = Mapping[str, Array]  # the candidates run along the first axis of whatever follows from them

DIGITS = 4  # decimals searched, beyond the first digit of the bracket's width
ROUNDING = 1e-9  # a count this near a whole number is one, as it is in a study file


def values_between(plans: Sequence[ScenarioPlan], name: str, low: float, high: float) -> tuple[Array, bool]:
    """The values to search among, and whether they are whole counts of participants, outcomes or events."""
    if not _is_a_count(plans[0], name):
        scale = 10.0 ** (DIGITS - math.floor(math.log10(high - low) + 1e-9))
        inner = np.arange(math.floor(low * scale), math.ceil(high * scale)) / scale
        decimals = np.concatenate([[low], inner[(inner > low) & (inner < high)], [high]])
        return _fitting(plans, name, decimals, low, high) if _moves_a_date(
            plans[0], name
        ) else decimals, False
    counts = np.arange(max(math.ceil(low), 1), min(math.floor(high), limits.PARTICIPANTS) + 1, dtype=float)
    return _fitting(plans, name, counts, low, high), True


def _fitting(plans: Sequence[ScenarioPlan], name: str, candidates: Array, low: float, high: float) -> Array:
    """Those candidates that fit every design; and of them, if there are two, those that complete blocks."""
    possible, balanced = np.ones(len(candidates), bool), np.ones(len(candidates), bool)
    for plan in plans:
        values = _with_candidates(plan, name, candidates)
        for analysis in _stated_analyses(plan):
            possible &= _is_in_order(plan, analysis, values)
            balanced &= _completes_blocks(plan, analysis, values)
    preferred = possible & balanced
    fitting = candidates[preferred if np.count_nonzero(preferred) > 1 else possible]
    if len(fitting) < 2:
        hint = "widen `--between`; each look must be a whole number, after the one before and not past n"
        raise mistake(
            f"fewer than two values of `{name}` from {spell(low)} to {spell(high)} fit the design", hint
        )
    return np.asarray(fitting)


def _is_a_count(plan: ScenarioPlan, name: str) -> bool:
    """Whether the name is `n`, or the count at which a look or an end falls.

    A name that only moves a count, as a fraction of `n` does, is refused: few of its values give whole ones.
    """
    if name == "n":
        return True
    counts = [at for at, counting in _schedule(plan) if counting.kind is not Counted.CLOCK]
    starts = [plan.study.state.get(at.id, at) for at in counts if isinstance(at, Name)]
    if Name(name) in (*counts, *starts):
        return True
    fixed = [at for at in counts if names(at).isdisjoint(plan.study.state)]
    if name in upstream(plan.study.parameters, names(*fixed)):
        hint = "solve for a name that is the `at:` of a look or of the end"
        raise mistake(f"`{name}` moves a look without being its size", hint)
    return False


def _moves_a_date(plan: ScenarioPlan, name: str) -> bool:
    return name in upstream(plan.study.parameters, names(*(at for at, _ in _schedule(plan))))


def _schedule(plan: ScenarioPlan) -> list[tuple[Node, Counting]]:
    """Every expression that places a look or an end, with what it counts."""
    schedule = []
    for analysis in _stated_analyses(plan):
        final = analysis.resolved.stages[-1]
        schedule += [(at, final.counting) for look in _looks(plan, analysis) for at in look.counts]
        schedule += [(end.at, end.counting) for end in final.ends]
    return schedule


def _stated_analyses(plan: ScenarioPlan) -> list[AnalysisPlan]:
    """The analyses that have a schedule of their own, and not a copy of another's."""
    return [
        analysis
        for analysis in plan.analyses.values()
        if not (analysis.resolved.spec.follows or analysis.resolved.spec.variant_of)
    ]


def _looks(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[Look]:
    return plan.study.looks_of(analysis.resolved.spec)


def _with_candidates(plan: ScenarioPlan, name: str, candidates: Array) -> Values:
    """The scenario's constants, with the name and the parameters that follow from it at each candidate."""
    values = {**plan.constants, name: candidates[:, None, None]}
    following = downstream(plan.study.parameters, [name])
    for parameter, line in plan.study.parameters.items():
        if parameter in values and parameter in following:
            values[parameter] = evaluate(line, values)
    return values


def _at(node: Node, values: Values) -> Array:
    return np.asarray(evaluate(node, values)[:, 0, 0])


def _is_whole(count: Array) -> Array:
    return np.asarray((np.abs(count - count.round()) < ROUNDING) & (count >= 1))


def _is_in_order(plan: ScenarioPlan, analysis: AnalysisPlan, values: Values) -> Array:
    """Where an analysis's looks come in order, and its counts are whole numbers that `n` allows.

    A look may not be past an end that counts the same thing, since it would then never be reached.
    """
    final, n = analysis.resolved.stages[-1], _at(Name("n"), values)
    by_the_clock = final.counting.kind is Counted.CLOCK
    fits, previous = _is_whole(n), np.zeros(1)
    for look in _looks(plan, analysis):
        stated = [_at(node, values) for node in look.counts]
        for count in [] if by_the_clock else stated:
            fits = fits & _is_whole(count)
        if isinstance(look.at, Steps):
            first, last, step = stated
            with np.errstate(all="ignore"):
                steps = np.floor((last - first) / step + ROUNDING)
            fits = fits & (first > previous) & (step > 0) & (steps >= 0) & (steps < limits.LOOKS)
            previous = first + steps * step
        else:
            for count in stated:
                fits, previous = fits & (count > previous), count
    if not by_the_clock:
        fits = fits & (previous <= n)
    for end in final.ends:
        if names(end.at).isdisjoint(plan.study.state):
            count = _at(end.at, values)
            fits = fits & (count > 0 if end.counting.kind is Counted.CLOCK else _is_whole(count))
            if end.counting.kind is Counted.PARTICIPANTS:
                fits = fits & (count <= n)
            if end.counting == final.counting and len(count) > 1:
                fits = fits & (previous <= count)
    return np.asarray(fits)


def _completes_blocks(plan: ScenarioPlan, analysis: AnalysisPlan, values: Values) -> Array:
    """Where each size that the name moves ends on a whole allocation block, unless the state sets those."""
    study, final = plan.study, analysis.resolved.stages[-1]
    allocations = [call for line in study.lines.values() for call in calls(line, "allocate")]
    block = math.lcm(
        *(len(one_block(plan, call)) for call in allocations if not names(*call.args) & study.state.keys())
    )
    sizes: list[Node] = [Name("n")]
    sizes += [end.at for end in final.ends if end.counting.kind is Counted.PARTICIPANTS]
    if final.counting.kind is Counted.PARTICIPANTS:
        sizes += [at for look in _looks(plan, analysis) for at in look.counts]
    completes = np.ones(1, bool)
    for size in (_at(node, values) for node in sizes if names(node).isdisjoint(study.state)):
        if len(size) > 1:  # a size that the name does not move is the same at every candidate
            completes = completes & (size.round() % block == 0)
    return completes
