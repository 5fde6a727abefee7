"""Whether a model can be fitted to each data set. Compiled densities check none of this themselves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..study.errors import mistake
from ..study.language.distributions import (
    BINARY,
    DISTRIBUTIONS,
    NON_NEGATIVE,
    POSITIVE,
    SIMPLEX,
    support,
)
from ..study.language.evaluate import evaluate
from ..study.language.expression import Call, Node, calls, names, text
from ..study.language.functions import Array
from ..study.model_checks import blanks_hint
from ..study.program import Likelihood, Program
from .batch import Batch


def without_unanalysed(program: Program, batch: Batch) -> Batch:
    """The block with the model's columns blank for participants who are not analysed."""
    if batch.mask.all():
        return batch
    read = program.inputs.keys() & batch.columns
    return replace(
        batch, values={**batch.values, **{x: np.where(batch.mask, batch.values[x], np.nan) for x in read}}
    )


def invalid_data_reasons(program: Program, batch: Batch) -> dict[int, str]:
    """The reason, by position, for each data set that the model cannot describe."""
    reasons: dict[int, str] = {}
    for valid, reason, node in _conditions(program, batch):
        if valid.all():
            continue
        wrong = ~valid & batch.mask if valid.shape[1] == batch.n and names(node) & batch.columns else ~valid
        for name in sorted(names(node) & batch.columns) if wrong.any() else ():
            if (wrong & (batch.values[name] != batch.values[name])).any():
                raise mistake(f"the model reads `{name}`, which has blanks", blanks_hint(program, name))
        for position in np.flatnonzero(np.broadcast_to(wrong.any(axis=(1, 2)), len(batch))):
            reasons.setdefault(int(position), reason)
        if len(reasons) == len(batch) or (reasons and reason.startswith("index")):
            rest = [position for position in range(len(batch)) if position not in reasons]
            return (
                reasons | {rest[i]: why for i, why in invalid_data_reasons(program, batch.take(rest)).items()}
                if rest
                else reasons
            )
    return reasons


def _conditions(program: Program, batch: Batch) -> Iterator[tuple[Array, str, Node]]:
    """Each thing that must hold, what it means if it does not, and the expression that it concerns."""
    lines: list[Node] = [*(prior.distribution for prior in program.priors.values())]
    lines += [node for likelihood in program.likelihoods for node in likelihood.nodes]
    for call in dict.fromkeys(call for line in lines for call in reversed(calls(line, "index"))):
        if not program.parameters_in(call.args[1]):
            length, position = _length(program, batch, call.args[0]), batch.evaluate(call.args[1])
            valid = (position >= 0) & (position < length) & (np.floor(position) == position)
            yield (
                valid,
                f"index out of range: `{text(call.args[1])}` must run from 0 to {length - 1}",
                call.args[1],
            )
    for likelihood in program.likelihoods:
        yield from _observations(program, likelihood, batch)
    for weights in (call.args[0] for line in lines for call in calls(line, "mixture")):
        if not program.parameters_in(weights):
            reason = f"invalid argument: the weights of a mixture must be {SIMPLEX.description}"
            yield SIMPLEX.holds(batch.evaluate(weights)), reason, weights
    for call in (call for line in lines for call in calls(line, *DISTRIBUTIONS)):
        for (name, domain), arg in zip(
            DISTRIBUTIONS[call.function].parameters.items(), call.args, strict=True
        ):
            if not program.parameters_in(arg):
                domain = POSITIVE if name == "sd" else domain
                reason = f"invalid argument: `{name}` of {call.function} must be {domain.description}"
                yield domain.holds(batch.evaluate(arg)), reason, arg
    for part in dict.fromkeys(part for line in lines for part in data_parts(program, line) if names(part)):
        if not any(part == likelihood.observed for likelihood in program.likelihoods):
            yield np.isfinite(_numbers(batch, part)), f"invalid data: `{text(part)}` is not finite", part


def data_parts(program: Program, node: Node) -> Iterator[Node]:
    """The largest parts of an expression that read no parameter and are not distributions."""
    is_density = isinstance(node, Call) and bool(calls(node, *DISTRIBUTIONS))
    if not is_density and not program.parameters_in(node):
        yield node
    elif isinstance(node, Call):
        for child in node.children:
            yield from data_parts(program, child)


def _observations(
    program: Program, likelihood: Likelihood, batch: Batch
) -> Iterator[tuple[Array, str, Node]]:
    call, node = likelihood.distribution, likelihood.observed
    observed, domain = _numbers(batch, node), support(call)
    outside = f"data outside the support: `{text(node)}` must be"
    with np.errstate(invalid="ignore"):
        valid = domain.holds(observed)
    yield valid, f"{outside} {domain.description}", node
    limits = [(call.keyword("lower"), np.greater_equal), (call.keyword("upper"), np.less_equal)]
    if call.function == "binomial":
        limits.append((call.args[0], np.less_equal))
    if call.function == "uniform":
        limits += [(call.args[0], np.greater_equal), (call.args[1], np.less_equal)]
    for limit, compare in limits:
        if limit and not program.parameters_in(limit):
            side = "at least" if compare is np.greater_equal else "at most"
            yield compare(observed, batch.evaluate(limit)), f"{outside} {side} {text(limit)}", node
    if call.function in ("categorical", "ordered_logistic"):
        last = _length(program, batch, call.args[-1]) - (call.function == "categorical")
        yield observed <= last, f"{outside} a category from 0 to {last}", node
    for key, part, its in (("event", likelihood.event, BINARY), ("weight", likelihood.weight, NON_NEGATIVE)):
        if part:
            yield its.holds(_numbers(batch, part)), f"invalid data: `{key}=` must be {its.description}", part


def _numbers(batch: Batch, node: Node) -> Array:
    if (value := batch.evaluate(node)).dtype == object:
        raise mistake(
            f"the model calculates with `{text(node)}`, which is text", 'compare it, as in (sex == "F")'
        )
    return value


def _length(program: Program, batch: Batch, vector: Node) -> int:
    blank = {
        name: np.full((1, 1, program.priors[name].size or 1), np.nan)
        for name in program.parameters_in(vector)
    }
    data = {
        name: np.full((1, 1, batch.values[name].shape[-1]), np.nan) for name in names(vector) - blank.keys()
    }
    return int(evaluate(vector, data | blank).shape[-1])
