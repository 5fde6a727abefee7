"""A trial's state: its starting values, and what may be read by the rules that change it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from .errors import Mistakes, Where, mistake
from .language.distributions import RANDOM
from .language.evaluate import evaluate
from .language.expression import Call, Name, Node, calls, downstream, is_call, names, substitute, text
from .language.functions import OVER_PARTICIPANTS, Array
from .language.shapes import Scope
from .model_checks import secret_names
from .program import Likelihood, Program
from .schema import Study
from .variables import variables_named


def earlier_name(name: str) -> str:
    """Return the name under which a look keeps a part of the state as it was before its updates."""
    return f"{name} before the look"


def as_earlier(state: Mapping[str, Array]) -> dict[str, Array]:
    """Return a state's values under the names by which a model and `rows:` read them at a look."""
    return {earlier_name(name): value for name, value in state.items()}


def resolve_state(study: Study, scope: Scope, mistakes: Mistakes) -> dict[str, Array]:
    """Put the state in scope, as values that vary between trials, and return its starting values."""
    starting: dict[str, Array] = {}
    scope.state = frozenset(study.state)
    for name, line in study.state.items():
        with mistakes.at("state", name):
            if name in scope.names:
                raise mistake(f"`{name}` is already defined", "a name is given once; choose another")
            if any(name in (analysis.model or ()) for analysis in study.analyses.values()):
                raise mistake(f"`{name}` is also a line of a model", "a name is given once; choose another")
            scope.broken.add(name)
            known = replace(scope, constants=scope.constants | starting)
            shape = known.axes(line)
            if not known.is_constant(line):
                raise mistake(
                    "a starting value must be the same in every trial", "use numbers and scenario values"
                )
            starting[name] = evaluate(line, known.constants, clean=True)
            if starting[name].dtype == object or not np.isfinite(starting[name]).all():
                raise mistake(
                    f"`{name}` does not start as a number", "shares need weights of 0 or more, not all 0"
                )
            scope.names[name] = shape
            scope.broken.discard(name)
    return starting


def adaptive_lines(study: Study) -> dict[str, Node]:
    """Return the lines of `generate` that read the state, directly or not."""
    reading = downstream(study.lines, study.state)
    return {name: line for name, line in study.lines.items() if name in reading}


def check_adaptive_lines(study: Study, mistakes: Mistakes) -> None:
    """Refuse what cannot be drawn again for those who enter after an update."""
    adaptive = adaptive_lines(study)
    for name, line in adaptive.items():
        with mistakes.at("generate", name):
            _refuse_summaries(line)
            for call in calls(line, "allocate", "accrue"):
                if call is not line and names(call) & {*study.state, *adaptive}:
                    raise mistake(
                        f"`{text(call)}` reads the state within a longer line", "give it a line of its own"
                    )
            if is_call(line, "accrue") and line.keyword("over"):
                raise mistake(
                    "`accrue(over=...)` cannot read the state", "give it a rate, as in accrue(rate)"
                )
    is_redrawn = bool(adaptive) or not names(*study.missing.values()).isdisjoint(study.state)
    for name, condition in study.missing.items() if is_redrawn else ():
        with mistakes.at("missing", name):
            _refuse_summaries(condition)
    for name, delay in study.timing.delay.items() if study.timing else ():
        for part in sorted(names(delay) & study.state.keys()):
            hint = "give the delay a line of `generate`, so that those already enrolled keep theirs"
            mistakes.add(f"the delay reads `{part}`, which a look can change", hint, "timing", "delay", name)
    for name, estimand in study.estimands.items():
        for column in sorted(names(estimand.truth) & adaptive.keys()):
            hint = "write it in parameters and the state, as in tau[chosen]"
            mistakes.add(f"the truth reads `{column}`, which depends on the state", hint, "estimands", name)
        for mean in calls(estimand.definition, "E") if estimand.definition else ():
            lines = {column: line for column, line in study.lines.items() if not mean.keyword(column)}
            if names(mean) & downstream(lines, study.state):
                hint = "set the column that reads it, as in E(y, arm=1), or state the `truth`"
                mistakes.add(f"`{text(mean)}` depends on the state", hint, "estimands", name, "definition")
        if estimand.definition and names(estimand.definition) & study.state.keys() and not estimand.truth:
            mistakes.add("a `definition` cannot read the state", "state the `truth`", "estimands", name)


def _refuse_summaries(node: Node) -> None:
    for summary in calls(node, *OVER_PARTICIPANTS):
        hint = "keep the summary in the state, and update it at a look"
        raise mistake(f"`{text(summary)}` runs over participants who enter under a later state", hint)


def check_course_reads(study: Study, name: str, mistakes: Mistakes) -> None:
    """Refuse a starting value, update, stopping rule or end that reads a true value without `known:`."""
    analysis = study.analyses[name]
    if analysis.follows or analysis.variant_of:
        return
    secret = secret_names(study, analysis) - {*study.lines, *study.state, "row"}
    read: dict[Where, Node] = {("state", part): line for part, line in study.state.items()}
    looks, end = (
        ("analyses", name, key) if getattr(analysis, key) is not None else (key,) for key in ("looks", "end")
    )
    for position, look in enumerate(study.looks_of(analysis)):
        read |= {(*looks, position, "update", part): line for part, line in look.update.items()}
        read |= {(*looks, position, rule): condition for rule, condition in look.rules.items()}
    read |= {(*end, position, "at"): target.at for position, target in enumerate(study.end_of(analysis))}
    own = {*(analysis.model or ()), *variables_named(study.estimands)}
    for where, node in read.items():
        for value in sorted((names(node) - (own if where[0] != "state" else set())) & secret):
            hint = f"a real trial would not know it; if this one does, add `known: [{value}]` to `{name}`"
            mistakes.add(f"this reads `{value}`, which generates the data or the truth", hint, *where)


def rows_before_the_look(rows: Node | None, state: Collection[str]) -> Node | None:
    """Return a `rows:` that reads the state from before a look's updates, so that a look has one sample."""
    return rows and substitute(rows, {name: Name(earlier_name(name)) for name in state})


def with_earlier_state(program: Program, state: Collection[str], model: Scope) -> Program:
    """Return the program with its priors and likelihoods reading the state from before a look's updates."""
    read = [name for name in state if name in program.inputs]
    if not read:
        return program
    earlier = {name: Name(earlier_name(name)) for name in read}
    model.names |= {earlier_name(name): program.inputs[name] for name in read}

    def density(call: Call) -> Call:
        changed = substitute(call, earlier)
        assert isinstance(changed, Call) and changed.function in RANDOM
        return changed

    def before(likelihood: Likelihood) -> Likelihood:
        event, weight, rows = (
            x and substitute(x, earlier) for x in (likelihood.event, likelihood.weight, likelihood.rows)
        )
        return replace(
            likelihood,
            distribution=density(likelihood.distribution),
            observed=substitute(likelihood.observed, earlier),
            event=event,
            weight=weight,
            rows=rows,
            unrestricted=likelihood.unrestricted and before(likelihood.unrestricted),
        )

    return replace(
        program,
        priors={
            name: replace(prior, distribution=density(prior.distribution))
            for name, prior in program.priors.items()
        },
        likelihoods=[before(likelihood) for likelihood in program.likelihoods],
        inputs=program.inputs | {earlier_name(name): program.inputs[name] for name in read},
    )
