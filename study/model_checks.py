"""Checks of a whole `model:`: that every prior is used and fits its use, and that it reads only what an
analyst would have.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

import numpy as np

from calibrant.study.blanks import NEVER
from calibrant.study.distributions import DISTRIBUTIONS, UNIT, components, support
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import (
    Call,
    Name,
    Node,
    Number,
    calls,
    downstream,
    is_call,
    names,
    rewrite,
    text,
    upstream,
)
from calibrant.study.mistakes import Mistakes
from calibrant.study.program import LIKELIHOOD_KEYWORDS, Program
from calibrant.study.schema import Analysis, Study
from calibrant.study.shapes import Scope


def check_reach(program: Program, estimands: list[str], mistakes: Mistakes, where: tuple[str, str]) -> None:
    densities = [likelihood.distribution for likelihood in program.likelihoods]
    if not program.reached_from(*densities):
        hint = "name a line after a data column and let it read a parameter, as in `y: normal(mu, 1)`"
        mistakes.add("the model has no likelihood", hint, *where, "model")
        return
    reached = program.reached_from(*densities, *(program.inline(Name(name)) for name in estimands))
    for name in [name for name in program.priors if name not in reached]:
        cause = f"the prior `{name}` reaches neither a likelihood nor an estimand"
        mistakes.add(cause, "use it, or remove it", *where, "model", name)


def check_reads(
    study: Study, spec: Analysis, program: Program, scope: Scope, mistakes: Mistakes, where: tuple[str, str]
) -> None:
    """Refuse a model that reads the truth without saying so, or a column that has blanks."""
    truths = [node for each in study.estimands.values() for node in (each.truth, each.definition)]
    feeding = upstream(study.parameters, names(*study.lines.values(), *study.missing.values(), *truths))
    unknown = {name: line for name, line in study.parameters.items() if name not in spec.known}
    secret = downstream(unknown, feeding - {"n", *spec.known})
    for line_name, line in (spec.model or {}).items():
        place = (*where, "model", line_name)
        for name in sorted(({line_name} | names(line)) & program.inputs.keys()):
            if name in secret and not scope.names[name].rows:
                hint = f"a real analysis would not know it; if this one does, add `known: [{name}]`"
                mistakes.add(f"the model reads `{name}`, which generates the data or the truth", hint, *place)
            if study.missing.get(name, NEVER) != NEVER and spec.rows is None and not calls(line, "missing"):
                mistakes.add(
                    f"the model reads `{name}`, which has blanks", blanks_hint(program, name), *place
                )


def blanks_hint(program: Program, column: str) -> str:
    """The ways to deal with the blanks of a column that a model reads, and what analysis each one is."""
    name = text(Name(column))
    complete_cases = f"`rows: not missing({name})`"
    per_participant = [likelihood for likelihood in program.likelihoods if likelihood.axes.rows]
    is_vector = any(x.axes.size and column in names(x.observed) for x in per_participant)
    if len(per_participant) < 2 and not is_vector:
        return f"add {complete_cases} to leave those participants out, which is a complete-case analysis"
    if is_vector:
        complete_cases = f"`rows: not any(missing({name}))`"
    completers = (
        f"{complete_cases} leaves those participants out of every likelihood, which analyses completers only"
    )

    kept = []
    for likelihood in per_participant:
        if column not in names(*likelihood.nodes):
            continue
        if likelihood.observed != Name(column) or names(likelihood.distribution, likelihood.weight) & {
            column
        }:
            return (
                f"{completers}; to keep their other outcomes, give each likelihood that reads `{name}` the "
                "argument "
                f"`weight=not missing({name})`, and there read `where(missing({name}), 0, {name})` in its "
                "place"
            )
        domain = support(likelihood.distribution)
        filler = 0.5 if domain is UNIT else 1 if domain.ends[0] == 0 and not domain.discrete else 0
        weight = f"not missing({name})"
        if likelihood.weight:
            weight = f"where(missing({name}), 0, {text(likelihood.weight)})"
        kept.append(
            f"`observed=where(missing({name}), {filler}, {name}), weight={weight}` to the line "
            f"`{likelihood.name}`"
        )
    if not kept:
        return completers
    return (
        f"{completers}; to keep their other outcomes and pass over the blanks alone, add {' and '.join(kept)}"
    )


def check_latent(
    spec: Analysis, program: Program, checked: Set[str], mistakes: Mistakes, where: tuple[str, str]
) -> None:
    """Refuse a line that would be a prior, used by other lines, were it not named after a data column.

    `u: normal(0, s)` with `u` in another line is either a random effect or a model of an observed covariate.
    The names in `checked` are reported elsewhere.
    """
    lines = spec.model or {}
    columns = {name for name, axes in program.inputs.items() if axes.rows}
    as_parameters = names(*(rewrite(line, _without_data_only) for line in lines.values()))
    for likelihood in program.likelihoods:
        name, line = likelihood.name, lines[likelihood.name]
        has_keywords = isinstance(line, Call) and line != line.without(*LIKELIHOOD_KEYWORDS)
        if (
            name in as_parameters - checked
            and not has_keywords
            and not names(likelihood.distribution) & columns
        ):
            cause = (
                f"`{name}` reads like a prior, but it is a data column, so the model would be given its "
                "values"
            )
            hint = (
                f"if the analysis does observe it, add `observed={name}`; if it is a random effect, rename "
                "it and "
                f"give it a size, as in `{name}_effect: {text(line).removesuffix(')')}, size=n)` and "
                f"`{name}_effect[row]`"
            )
            mistakes.add(cause, hint, *where, "model", name)


def _without_data_only(node: Node) -> Node | None:
    """A call without the parts in which only data can stand."""
    if is_call(node, "missing"):
        return Number(0)
    if is_call(node, *DISTRIBUTIONS, "mixture") and node != node.without(*LIKELIHOOD_KEYWORDS):
        return rewrite(node.without(*LIKELIHOOD_KEYWORDS), _without_data_only)
    return None


def check_prior_ranges(program: Program, scope: Scope, mistakes: Mistakes, where: tuple[str, str]) -> None:
    """Refuse a prior that gives weight to values at which the distribution that it feeds does not exist."""
    densities = [prior.distribution for prior in program.priors.values()]
    densities += [likelihood.distribution for likelihood in program.likelihoods]
    constants = replace(
        scope, constants={x: v for x, v in scope.constants.items() if x not in program.priors}
    )
    reported = set()
    for call in (call for density in densities for call in calls(density, *DISTRIBUTIONS)):
        parameters = DISTRIBUTIONS[call.function].parameters
        for (role, domain), argument in zip(parameters.items(), call.args, strict=True):
            for name, is_scaled in _feeding(program, argument):
                low, high = _range(program.priors[name].distribution, constants)
                least, most = domain.ends
                needed = []
                if low < least and not (is_scaled and high <= least):
                    needed.append(f"lower={least:g}")
                if high > most and not is_scaled:
                    needed.append(f"upper={most:g}")
                if needed and name not in reported:
                    reported.add(name)
                    cause = f"the prior `{name}` allows values that `{role}` of {call.function} cannot take"
                    place = (
                        "each of its components"
                        if calls(program.priors[name].distribution, "mixture")
                        else "it"
                    )
                    hint = f"`{role}` must be {domain.description}: add `{', '.join(needed)}` to {place}"
                    mistakes.add(cause, hint, *where, "model", name)


def _feeding(program: Program, argument: Node, is_scaled: bool = False) -> Iterator[tuple[str, bool]]:
    """Each parameter that an argument is, or has the sign of, as `rate*time` has; and whether it only has its
    sign.
    """
    match argument:
        case Name(name) if name in program.priors:
            yield name, is_scaled
        case Call("index", (vector, _)):
            yield from _feeding(program, vector, is_scaled)
        case Call("list", choices):
            for choice in choices:
                yield from _feeding(program, choice, is_scaled)
        case Call("where", (test, *branches)) if not program.parameters_in(test):
            for branch in branches:
                yield from _feeding(program, branch, is_scaled)
        case Call("sqrt", (variance,)):
            yield from _feeding(program, variance, is_scaled=True)
        case Call("*" | "/", (left, right)):
            for factor, other in ((left, right), (right, left)):
                if is_call(other, "exp", "expit") or not program.parameters_in(other):
                    yield from _feeding(program, factor, is_scaled=True)


def _range(prior: Call, scope: Scope) -> tuple[float, float]:
    """The least and the greatest value of a prior. An end that depends on another parameter is NaN."""
    if prior.function == "mixture":
        lows, highs = zip(*(_range(part, scope) for part in components(prior)), strict=True)
        return float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))
    lower, upper = [prior.keyword("lower")], [prior.keyword("upper")]
    if prior.function == "uniform":
        lower.append(prior.args[0])
        upper.append(prior.args[1])
    low, high = (np.array(end) for end in support(prior).ends)
    for limit in filter(None, lower):
        low = np.maximum(low, evaluate(limit, scope.constants) if scope.is_constant(limit) else np.nan)
    for limit in filter(None, upper):
        high = np.minimum(high, evaluate(limit, scope.constants) if scope.is_constant(limit) else np.nan)
    return float(low.min()), float(high.max())
