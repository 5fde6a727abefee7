"""What a stop does, and the checks that an analysis at a look means what its author takes it to mean."""

from collections.abc import Iterator, Mapping, Set
from itertools import chain

from .errors import Mistakes, Where, mistake
from .language.distributions import without_draws
from .language.expression import Call, Name, Node, calls, downstream, is_call, names, text, upstream
from .language.functions import OVER_PARTICIPANTS
from .program import Program
from .rules import OF_THE_FIT, SUMMARIES, Then
from .schema import Analysis, Stop, Study

ORDERINGS = ("<", "<=", ">", ">=")


def stop_concludes(name: str, stop: Stop, decisions: Mapping[str, Node]) -> bool:
    """Whether a stop takes the decisions on its look's fit, as a bare one named after a decision does."""
    if stop.then is not None:
        return stop.then == "conclude"
    return name in decisions and name != "futility"


def effect_of_stop(study: Study, analysis: Analysis, name: str, stop: Stop) -> Then:
    """What a stop does to its trial. A bare condition is refused unless that is plain."""
    decisions = study.decisions | analysis.decisions
    if stop.then is None and name != "futility":
        spelt = f'`{name}: {{if: "{text(stop.condition)}", then: conclude}}`'
        hint = (
            f"write {spelt} to take the decisions on the fit at that look, "
            "or `then: abandon` to count them as no"
        )
        if name not in decisions:
            if decisions:
                hint += f"; if the stop itself is the claim `{next(iter(decisions))}`, give it that name"
            raise mistake(f"it is not plain what a stop by `{name}` does to the trial", hint)
        following = downstream(decisions, [name])
        for other, condition in decisions.items():
            if other not in following and calls(condition, *OF_THE_FIT, *OVER_PARTICIPANTS):
                raise mistake(f"it is not plain whether a trial stopped by `{name}` can have `{other}`", hint)
    if stop.then == "follow_up" and name in decisions:
        hint = (
            "a trial in follow-up can still fail; give the stop another name, as in `enough`, and keep "
            f"`{name}`"
        )
        raise mistake(f"`{name}` is a decision, so a stop by it cannot go on to follow-up", hint)
    return stop.then or ("conclude" if stop_concludes(name, stop, decisions) else "abandon")


def check_planned_size(study: Study, name: str, program: Program | None, mistakes: Mistakes) -> None:
    """Refuse `n` beside a summary of the data at a look, where it is easily taken for the size so far.

    An expression that also reads `count()` tells the two apart, and `known: [n]` says that the plan's is
    meant.
    """
    analysis = study.analyses[name]
    sizes = downstream(study.parameters, ["n"]) - {*analysis.known, *(analysis.model or ())}
    if "n" in analysis.known:
        return
    for where, nodes in _evaluated_at_looks(study, name, program):
        summaries = [call for node in nodes for call in calls(node, *OVER_PARTICIPANTS, *SUMMARIES, "z")]
        read = names(*nodes) & sizes
        if read and summaries and Call("count", ()) not in summaries:
            cause = (
                f"`{min(read)}` is about the trial's final size, but `{text(summaries[0])}` is about a look"
            )
            hint = f"write count() for those so far; if the final size is meant, add `known: [n]` to `{name}`"
            mistakes.add(cause, hint, *where)
            return


def check_whole_trial_columns(study: Study, read: Set[str], reader: str, mistakes: Mistakes) -> None:
    """Refuse a column such as `x - mean(x)` to a `reader` that may see fewer than all `n` participants.

    The summary in it runs over all of them. One that only shapes a draw is part of the truth, and is allowed.
    """
    computed = without_draws(study.lines)
    for name in sorted(upstream(computed, read) & computed.keys()):
        for summary in calls(computed[name], *OVER_PARTICIPANTS):
            sources = upstream(computed, names(summary)) - computed.keys()
            if sources - {"n", "row", *study.parameters, *chain(*study.grids.values())}:
                cause = f"`{reader}` reads `{name}`, whose `{text(summary)}` takes in those not yet enrolled"
                hint = "write the expression itself where it is read, or use a fixed number for the summary"
                mistakes.add(cause, hint, "generate", name)
                return


def check_enrolled_size(study: Study, name: str, mistakes: Mistakes) -> None:
    """Refuse an end by participants that is worked out from `count()` where `rows:` leaves some of them out.

    In `count() + 50` it would pass for the number enrolled. Beside another summary it is plainly a divisor.
    """
    analysis, size = study.analyses[name], Call("count", ())
    if analysis.rows is None or analysis.follows or analysis.variant_of:
        return
    by_participants = [end for end in study.end_of(analysis) if end.counting in (None, Name("participants"))]
    planned = names(*(end.at for end in by_participants))
    looks = ("looks",) if analysis.looks is None else ("analyses", name, "looks")
    for position, look in enumerate(study.looks_of(analysis)):
        for part in sorted(upstream(look.update, planned) & look.update.keys()):
            line = look.update[part]
            is_operand = any(size in call.args for call in calls(line, "+", "-", "*", "/"))
            if is_operand and set(calls(line, *OVER_PARTICIPANTS)) == {size}:
                cause = f"`count()` is the number that `{name}` analyses, but the `end` counts all who enrol"
                hint = (
                    f"write count({text(analysis.rows)}) if that is meant; to count all who enrolled, move "
                    "the condition from `rows:` into the likelihood, as `rows=`"
                )
                mistakes.add(cause, hint, *looks, position, "update", part)


def _evaluated_at_looks(
    study: Study, name: str, program: Program | None
) -> Iterator[tuple[Where, list[Node]]]:
    """Each line of the model, and each comparison in a rule that a look can judge, with its place."""
    analysis = study.analyses[name]
    if program:
        for likelihood in program.likelihoods:
            yield ("analyses", name, "model", likelihood.name), likelihood.nodes
        for line, node in program.derived.items():
            yield ("analyses", name, "model", line), [node]
    decisions = study.decisions | analysis.decisions
    rules: dict[Where, Node] = {("subsets", subset): node for subset, node in study.subsets.items()}
    rules |= {("outputs", output): node for output, node in study.outputs.items()}
    looks = ("looks",) if analysis.looks is None else ("analyses", name, "looks")
    for position, look in enumerate(study.looks_of(analysis)):
        rules |= {(*looks, position, "update", part): node for part, node in look.update.items()}
        for rule, stop in look.stops.items():
            rules[(*looks, position, rule)] = stop.condition
            for other in (
                other for other in decisions if other != rule and stop_concludes(rule, stop, decisions)
            ):
                owner = ("analyses", name) if other in analysis.decisions else ()
                rules[(*owner, "decisions", other)] = decisions[other]
    if analysis.follows:  # the looks' own rules are checked with the analysis whose course it takes
        rules = {where: rule for where, rule in rules.items() if where[: len(looks)] != looks}
    if (
        analysis.follows
        or study.end_of(analysis)
        or any(stop.then == "follow_up" for look in study.looks_of(analysis) for stop in look.stops.values())
    ):
        rules |= {("decisions", other): condition for other, condition in decisions.items()}
    for where, condition in rules.items():
        is_number = "update" in where or where[0] == "outputs"
        for comparison in [condition] if is_number else calls(condition, *ORDERINGS, "==", "!="):
            yield where, [comparison]


def check_censoring(study: Study, name: str, program: Program | None, mistakes: Mistakes, real: bool) -> None:
    """Refuse a look at a censored outcome unless `timing:` says when it is seen.

    A look takes whole participants, so it would otherwise see events that happen long after its day. A real
    file holds the data of that day, and is refused only where the rest of the follow-up must be predicted.
    """
    conditions = [
        condition for look in study.looks_of(study.analyses[name]) for condition in look.rules.values()
    ]
    if real and not any(calls(condition, "predictive") for condition in conditions):
        return
    censored = _censored_columns(study)
    if program:
        censored &= program.inputs.keys() | names(*conditions)
        for likelihood in program.likelihoods:
            if likelihood.event and likelihood.axes.rows:
                read = names(likelihood.as_written.observed, likelihood.as_written.event)
                censored |= {column for column in read if program.inputs[column].rows}
    untimed = sorted(censored - (study.timing.delay.keys() if study.timing else set()))
    if untimed:
        delays = ", ".join(f"{text(Name(column))}: 0" for column in sorted(censored))
        cause = f"a look would see all the follow-up of `{untimed[0]}`, even what happens after its day"
        hint = (
            "give the trial a clock, as in `timing: {entry: entry, events: {time: died}}`; or, if each "
            "look waits "
            f"until its participants' follow-up is over, add `timing: {{delay: {{{delays}}}}}`"
        )
        mistakes.add(cause, hint, "looks")


def _censored_columns(study: Study) -> set[str]:
    """The pairs of generated columns `minimum(a, b)` and `a <= b`: a censored time, and its indicator."""
    columns = set()
    for time, earlier in study.lines.items():
        for indicator, comparison in study.lines.items() if is_call(earlier, "minimum") else ():
            assert isinstance(earlier, Call)
            if is_call(comparison, *ORDERINGS) and set(comparison.args) == set(earlier.args):
                columns |= {time, indicator}
    return columns
