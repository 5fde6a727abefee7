"""Whether a model can be fitted to each data set. Compiled densities check none of this themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..results.problems import FitProblem
from ..study.errors import mistake
from ..study.language.correlation import is_positive_definite
from ..study.language.distributions import (
    BINARY,
    DISTRIBUTIONS,
    NON_NEGATIVE,
    POSITIVE,
    SIMPLEX,
    Domain,
    support,
)
from ..study.language.evaluate import evaluate
from ..study.language.expression import Call, Node, calls, names, text
from ..study.language.functions import Array
from ..study.model_checks import blanks_hint
from ..study.program import Likelihood, Program
from .batch import Batch

INDEX_OUT_OF_RANGE = "index out of range"


@dataclass(frozen=True)
class _Condition:
    """Where a requirement on the `expression` `holds`, and the `problem` of a data set that fails it."""

    holds: Array
    expression: Node
    problem: FitProblem


def without_unanalysed(program: Program, batch: Batch) -> Batch:
    """The batch with the model's columns blank for participants who are not analysed."""
    if batch.mask.all():
        return batch
    read = program.inputs.keys() & batch.columns
    blanked = {name: np.where(batch.mask, batch.values[name], np.nan) for name in read}
    return replace(batch, values={**batch.values, **blanked})


def invalid_data_problems(program: Program, batch: Batch) -> dict[int, FitProblem]:
    """The first problem of each data set that the model cannot describe, by position.

    A blank in a column that the model reads is a mistake in the study, and is raised as one.
    """
    problems: dict[int, FitProblem] = {}
    for condition in _conditions(program, batch):
        if condition.holds.all():
            continue
        for position in _breaching_positions(program, batch, condition):
            problems.setdefault(position, condition.problem)
        if len(problems) == len(batch):
            break
        if problems and condition.problem.cause == INDEX_OUT_OF_RANGE:
            # Later conditions would use that index, so they are evaluated on the other data sets alone.
            rest = [position for position in range(len(batch)) if position not in problems]
            in_rest = invalid_data_problems(program, batch.take(rest))
            return problems | {rest[position]: problem for position, problem in in_rest.items()}
    return problems


def _breaching_positions(program: Program, batch: Batch, condition: _Condition) -> list[int]:
    """The data sets that breach a condition. Participants who are not analysed do not count."""
    columns = sorted(names(condition.expression) & batch.columns)
    integrated = names(*(line.as_written.observed for line in program.likelihoods if line.integrates_blanks))
    breached = ~condition.holds
    if columns and breached.shape[1] == batch.n:
        breached = breached & batch.mask
    for name in columns:
        is_blank = batch.values[name] != batch.values[name]  # unlike `isnan`, this accepts a column of text
        if name in integrated and breached.shape[-1] != is_blank.shape[-1]:
            continue  # the breach is a participant's, and those blanks are harmless
        if (breached & is_blank).any():
            raise mistake(f"the model reads `{name}`, which has blanks", blanks_hint(program, name))
    return np.flatnonzero(np.broadcast_to(breached.any(axis=(1, 2)), len(batch))).tolist()


def _conditions(program: Program, batch: Batch) -> Iterator[_Condition]:
    """All that must hold, in order. Each is evaluated only when it is reached, and indices come first."""
    lines: list[Node] = [prior.distribution for prior in program.priors.values()]
    lines += [node for likelihood in program.likelihoods for node in likelihood.nodes]
    yield from _indices_in_range(program, lines, batch)
    for likelihood in program.likelihoods:
        yield from _observations_in_support(program, likelihood, batch)
    yield from _arguments_in_domain(program, lines, batch)
    yield from _correlations_valid(program, batch)
    yield from _data_finite(program, lines, batch)


def _indices_in_range(program: Program, lines: list[Node], batch: Batch) -> Iterator[_Condition]:
    """Each index is a whole number within its vector. In `a[b[i]]`, i is checked before b[i]."""
    for call in dict.fromkeys(call for line in lines for call in reversed(calls(line, "index"))):
        vector, index = call.args
        if program.parameters_in(index):
            continue
        length, position = _length(program, batch, vector), batch.evaluate(index)
        holds = (position >= 0) & (position < length) & (np.floor(position) == position)
        detail = f"`{text(index)}` must run from 0 to {length - 1}"
        yield _Condition(holds, index, FitProblem(INDEX_OUT_OF_RANGE, detail))


def _arguments_in_domain(program: Program, lines: list[Node], batch: Batch) -> Iterator[_Condition]:
    """Each argument of a distribution that reads no parameter is in its domain."""

    def in_domain(argument: Node, domain: Domain, described: str) -> Iterator[_Condition]:
        if not program.parameters_in(argument):
            problem = FitProblem("invalid argument", f"{described} must be {domain.description}")
            yield _Condition(domain.holds(batch.evaluate(argument)), argument, problem)

    for mixture in (call for line in lines for call in calls(line, "mixture")):
        yield from in_domain(mixture.args[0], SIMPLEX, "the weights of a mixture")
    for call in (call for line in lines for call in calls(line, *DISTRIBUTIONS)):
        domains = DISTRIBUTIONS[call.function].parameters
        for (name, domain), argument in zip(domains.items(), call.args, strict=True):
            # An SD of 0 can generate data, but has no density.
            yield from in_domain(
                argument, POSITIVE if name == "sd" else domain, f"`{name}` of {call.function}"
            )


def _correlations_valid(program: Program, batch: Batch) -> Iterator[_Condition]:
    """Each correlation matrix that reads no parameter is positive definite."""
    for likelihood in program.likelihoods:
        call = likelihood.distribution
        if call.function == "multi_normal" and not program.parameters_in(call.args[2]):
            holds = is_positive_definite(batch.evaluate(call.args[2]), likelihood.axes.size or 1)
            problem = FitProblem("invalid argument", "`corr` of multi_normal must be positive definite")
            yield _Condition(holds, call.args[2], problem)


def _data_finite(program: Program, lines: list[Node], batch: Batch) -> Iterator[_Condition]:
    """Whatever is calculated from the data alone, such as `log(dose)`, is finite."""
    observed = [likelihood.observed for likelihood in program.likelihoods]
    for part in dict.fromkeys(part for line in lines for part in data_parts(program, line)):
        if names(part) and part not in observed:
            problem = FitProblem("invalid data", f"`{text(part)}` is not finite")
            yield _Condition(np.isfinite(_numbers(batch, part)), part, problem)


def data_parts(program: Program, node: Node) -> Iterator[Node]:
    """The largest parts of an expression that read no parameter and are not distributions."""
    is_density = isinstance(node, Call) and bool(calls(node, *DISTRIBUTIONS))
    if not is_density and not program.parameters_in(node):
        yield node
    elif isinstance(node, Call):
        for child in node.children:
            yield from data_parts(program, child)


def _observations_in_support(program: Program, likelihood: Likelihood, batch: Batch) -> Iterator[_Condition]:
    """The observations are possible under their distribution, and their `event=` and `weight=` are valid."""
    call, node = likelihood.distribution, likelihood.observed
    observed = _numbers(batch, node)

    def must_be(requirement: str, holds: Array) -> _Condition:
        problem = FitProblem("data outside the support", f"`{text(node)}` must be {requirement}")
        return _Condition(holds, node, problem)

    with np.errstate(invalid="ignore"):
        in_support = support(call).holds(observed)
    yield must_be(support(call).description, in_support)

    limits = [(call.keyword("lower"), "at least"), (call.keyword("upper"), "at most")]
    if call.function == "binomial":
        limits.append((call.args[0], "at most"))
    if call.function == "uniform":
        limits += [(call.args[0], "at least"), (call.args[1], "at most")]
    for limit, side in limits:
        if limit and not program.parameters_in(limit):
            compare = np.greater_equal if side == "at least" else np.less_equal
            yield must_be(f"{side} {text(limit)}", compare(observed, batch.evaluate(limit)))

    if call.function in ("categorical", "ordered_logistic"):
        length = _length(program, batch, call.args[-1])
        last = length - 1 if call.function == "categorical" else length  # k cutpoints make k + 1 categories
        yield must_be(f"a category from 0 to {last}", observed <= last)

    keywords = (("event", likelihood.event, BINARY), ("weight", likelihood.weight, NON_NEGATIVE))
    for keyword, argument, domain in keywords:
        if argument:
            problem = FitProblem("invalid data", f"`{keyword}=` must be {domain.description}")
            yield _Condition(domain.holds(_numbers(batch, argument)), argument, problem)


def _numbers(batch: Batch, node: Node) -> Array:
    """The values of an expression, which must not be text."""
    value = batch.evaluate(node)
    if value.dtype == object:
        raise mistake(
            f"the model calculates with `{text(node)}`, which is text", 'compare it, as in (sex == "F")'
        )
    return value


def _length(program: Program, batch: Batch, vector: Node) -> int:
    """The number of elements of a vector, found by evaluating it on blanks of the right shapes."""
    blank = {
        name: np.full((1, 1, program.priors[name].size or 1), np.nan)
        for name in program.parameters_in(vector)
    }
    data = {
        name: np.full((1, 1, batch.values[name].shape[-1]), np.nan) for name in names(vector) - blank.keys()
    }
    return int(evaluate(vector, data | blank).shape[-1])
