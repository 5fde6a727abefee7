"""Checks of a whole `model:`.

Every prior must be used and must fit its use, and the model may read only what an analyst would have.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .blanks import NEVER
from .errors import Mistakes
from .language.distributions import DISTRIBUTIONS, Domain
from .language.evaluate import evaluate
from .language.expression import (
    MATRIX,
    PRECEDENCE,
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
from .language.functions import OVER_PARTICIPANTS, STRUCTURES, Array
from .language.shapes import Scope
from .program import LIKELIHOOD_KEYWORDS, Likelihood, Program
from .ranges import prior_range
from .schema import Analysis, Study


def check_reach(program: Program, estimands: list[str], mistakes: Mistakes, where: tuple[str, str]) -> None:
    """Refuse a model with no likelihood, and a prior that neither a likelihood nor an estimand reads."""
    densities = [likelihood.distribution for likelihood in program.likelihoods]
    if not program.reached_from(*densities):
        hint = "name a line after a data column and let it read a parameter, as in `y: normal(mu, 1)`"
        mistakes.add("the model has no likelihood", hint, *where, "model")
        return
    reached = program.reached_from(*densities, *(program.inline(Name(name)) for name in estimands))
    for name in [name for name in program.priors if name not in reached]:
        cause = f"the prior `{name}` reaches neither a likelihood nor an estimand"
        mistakes.add(cause, "use it, or remove it", *where, "model", name)


def secret_names(study: Study, spec: Analysis) -> set[str]:
    """Return the names that generate the data or a truth, or follow from those, and that are not `known`."""
    truths = [node for estimand in study.estimands.values() for node in (estimand.truth, estimand.definition)]
    feeding = upstream(study.parameters, names(*study.lines.values(), *study.missing.values(), *truths))
    unknown = {name: line for name, line in study.parameters.items() if name not in spec.known}
    return downstream(unknown, feeding - {"n", *spec.known, *study.state})


def check_reads(
    study: Study, spec: Analysis, program: Program, scope: Scope, mistakes: Mistakes, where: tuple[str, str]
) -> None:
    """Refuse a model that reads the truth without saying so, or a column that has blanks."""
    secret = secret_names(study, spec)
    for line_name, line in (spec.model or {}).items():
        place = (*where, "model", line_name)
        for name in sorted(({line_name} | names(line)) & program.inputs.keys()):
            if name in secret and not scope.names[name].rows:
                hint = f"a real analysis would not know it; if this one does, add `known: [{name}]`"
                mistakes.add(f"the model reads `{name}`, which generates the data or the truth", hint, *place)
            has_blanks = study.missing.get(name, NEVER) != NEVER and not (spec.rows or spec.weighting)
            if has_blanks and not _deals_with_blanks(program, line_name, line, name):
                mistakes.add(
                    f"the model reads `{name}`, which has blanks", blanks_hint(program, name), *place
                )


def _deals_with_blanks(program: Program, line_name: str, line: Node, column: str) -> bool:
    """Whether a line of the model says what to do about a column's blanks, or leaves it to a `rows=`.

    A blank that is still met, within a likelihood's rows, is refused when the data are fitted.
    """
    if calls(line, "missing"):
        return True
    if _is_summarised(program, column):
        return False
    if isinstance(line, Call) and line.keyword("rows"):
        return True
    readers = [likelihood for likelihood in program.likelihoods if column in names(*likelihood.nodes)]
    if line_name not in program.derived:
        return any(reader.name == line_name and _integrates(reader, column) for reader in readers)
    return bool(readers) and all(reader.rows for reader in readers)


def _integrates(likelihood: Likelihood, column: str) -> bool:
    """Whether a likelihood integrates out the blanks of a column, as those of its outcome."""
    return likelihood.integrates_blanks and column in names(likelihood.as_written.observed)


def _is_summarised(program: Program, column: str) -> bool:
    """Whether the model takes a summary such as `mean(x)` that a blank in this column would make unknown."""
    nodes = [*program.derived.values(), *(prior.distribution for prior in program.priors.values())]
    nodes += [node for likelihood in program.likelihoods for node in likelihood.nodes]
    summaries = [summary for node in nodes for summary in calls(node, *OVER_PARTICIPANTS)]
    return any(column in names(summary) and not calls(summary, "missing") for summary in summaries)


def blanks_hint(program: Program, column: str) -> str:
    """Return the ways to deal with the blanks of a column that a model reads, and name each analysis."""
    name = text(Name(column))
    is_vector = column in program.inputs and program.inputs[column].size is not None
    is_seen = f"not any(missing({name}))" if is_vector else f"not missing({name})"
    per_participant = [likelihood for likelihood in program.likelihoods if likelihood.axes.rows]
    if len(per_participant) < 2:
        return f"add `rows: {is_seen}` to leave those participants out, which is a complete-case analysis"

    completers = (
        f"`rows: {is_seen}` leaves those participants out of every likelihood, which analyses completers only"
    )
    changes = []
    for likelihood in per_participant:
        if column not in names(*likelihood.as_written.nodes):
            continue
        condition = is_seen
        if likelihood.rows:  # in which the column `pending(y)` is written as the call that it stands for
            stated = re.sub(r"`(pending\(.*?\))`", r"\1", text(likelihood.rows, PRECEDENCE["and"]))
            condition = f"{stated} and {is_seen}"
        changes.append(f"`rows={condition}` in the line `{likelihood.name}`")
    if not changes or _is_summarised(program, column):
        return completers
    return f"{completers}; to keep their other outcomes, write {' and '.join(changes)}"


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
                f"it and give it a size, as in `{name}_effect: {text(line).removesuffix(')')}, size=n)` "
                f"and `{name}_effect[row]`"
            )
            mistakes.add(cause, hint, *where, "model", name)


def _without_data_only(node: Node) -> Node | None:
    """Strip a call of the parts in which only data can stand, such as `missing(...)` and `weight=`."""
    if is_call(node, "missing"):
        return Number(0)
    if is_call(node, *DISTRIBUTIONS, "mixture") and node != node.without(*LIKELIHOOD_KEYWORDS):
        return rewrite(node.without(*LIKELIHOOD_KEYWORDS), _without_data_only)
    return None


class _Feed(NamedTuple):
    """A parameter that an argument equals or, if `is_scaled`, only shares its sign with."""

    parameter: str
    is_scaled: bool


def check_prior_ranges(program: Program, scope: Scope, mistakes: Mistakes, where: tuple[str, str]) -> None:
    """Refuse a prior that gives weight to values at which the distribution that it feeds does not exist."""
    densities = [prior.distribution for prior in program.priors.values()]
    densities += [likelihood.distribution for likelihood in program.likelihoods]
    constants = {name: value for name, value in scope.constants.items() if name not in program.priors}
    model_scope = replace(scope, constants=constants)
    reported = set()
    for call in (call for density in densities for call in calls(density, *DISTRIBUTIONS)):
        domains = DISTRIBUTIONS[call.function].parameters
        for (role, domain), argument in zip(domains.items(), call.args, strict=True):
            for name, is_scaled in _feeding(program, argument):
                prior = program.priors[name].distribution
                limits = _limits_needed(_range(prior, model_scope), domain, is_scaled)
                if not limits or name in reported:
                    continue
                reported.add(name)
                cause = f"the prior `{name}` allows values that `{role}` of {call.function} cannot take"
                place = "each of its components" if calls(prior, "mixture") else "it"
                hint = f"`{role}` must be {domain.description}: add `{', '.join(limits)}` to {place}"
                mistakes.add(cause, hint, *where, "model", name)


def _limits_needed(ends: tuple[float, float], domain: Domain, is_scaled: bool) -> list[str]:
    """Return the `lower=` and `upper=` that would keep a prior within a domain.

    A scaled parameter needs only to keep one sign, since the factor beside it may be negative or small.
    """
    low, high = ends
    least, most = domain.ends
    limits = []
    if low < least and not (is_scaled and (high <= least or least < 0)):
        limits.append(f"lower={least:g}")
    if high > most and not is_scaled:
        limits.append(f"upper={most:g}")
    return limits


def _feeding(program: Program, argument: Node, is_scaled: bool = False) -> Iterator[_Feed]:
    """Yield each parameter that an argument equals, or takes its sign from as `rate*time` does."""
    if isinstance(argument, Name) and argument.id in program.priors:
        yield _Feed(argument.id, is_scaled)
    for choice in _choices(program, argument):
        yield from _feeding(program, choice, is_scaled)
    for factor in _signed_factors(program, argument):
        yield from _feeding(program, factor, is_scaled=True)


def _choices(program: Program, node: Node) -> tuple[Node, ...]:
    """Return the expressions among which an index, a list or a `where` on the data picks its value."""
    if is_call(node, "index"):
        return node.args[:1]
    if is_call(node, "list", MATRIX, *STRUCTURES):
        return node.args
    if is_call(node, "where") and not program.parameters_in(node.args[0]):
        return node.args[1:]
    return ()


def _signed_factors(program: Program, node: Node) -> list[Node]:
    """Return the parts of a root, product or ratio whose sign no other parameter can make up for."""
    if is_call(node, "sqrt"):
        return [node.args[0]]
    if not is_call(node, "*", "/"):
        return []
    left, right = node.args
    return [
        factor
        for factor, other in ((left, right), (right, left))
        if is_call(other, "exp", "expit") or not program.parameters_in(other)
    ]


def _range(prior: Call, scope: Scope) -> tuple[float, float]:
    """Return a prior's least and greatest value. An end that depends on another parameter is NaN."""

    def value_of(limit: Node) -> Array:
        return evaluate(limit, scope.constants).ravel() if scope.is_constant(limit) else np.array([np.nan])

    low, high = prior_range(prior, value_of)
    return float(low.min()), float(high.max())
