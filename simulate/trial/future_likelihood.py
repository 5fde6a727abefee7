"""The log likelihood of many futures at many draws of the parameters, as one product of matrices.

Participants who are alike in all that a distribution reads form a group g. If its outcomes take only the
values y_k, and future j has n_jgk of each, then

    log L(θ_s; z_j) = Σ_g Σ_k n_jgk log f(y_k | θ_s, g),

where the log survival function takes the place of log f for a censored time. A continuous outcome is shared
among the three nodes y_k of its panel by their Lagrange weights, which is to interpolate log f by a parabola.
That is exact for a normal, a lognormal, an exponential and a piecewise exponential distribution.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from ...models.batch import Batch
from ...models.posterior import Draws
from ...study.language.distributions import DISTRIBUTIONS, POSITIVE
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Node, Number, names
from ...study.language.functions import Array
from ...study.language.piecewise import PiecewiseExponential, cumulative_rate
from ...study.program import Likelihood, Program

type LogDensityTables = dict[Hashable, Array]  # kept from one round of futures to the next

# The edges of the panels are these quantiles of the outcomes, which lie half an SD apart for a normal one.
PANEL_QUANTILES = np.concatenate([[0], scipy.special.ndtr(np.linspace(-3, 3, 13)), [1]])
NODES = np.array([1, 3, 5]) / 6  # within a panel from 0 to 1; none is at an edge, where a hazard may jump
IMPOSSIBLE = -1e6  # stands for the log of a probability of 0, so that a count of 0 times it is 0
# Limits on time and memory only.
MOST_TABLE_VALUES = 2**24  # beyond this a refit costs less
MOST_KEPT_VALUES = 2**23


class _Observations(NamedTuple):
    """One entry for each outcome that a likelihood covers. `inputs` holds what its distribution reads."""

    data_set: Array
    outcome: Array
    is_event: Array
    weight: Array
    inputs: dict[str, Array]


def can_tabulate(likelihood: Likelihood) -> bool:
    """Return whether a likelihood is of one family whose support is fixed."""
    family = DISTRIBUTIONS.get(likelihood.distribution.function)
    if family is None or likelihood.distribution.keywords or likelihood.distribution.function == "uniform":
        return False
    return bool(family.scipy or family.probabilities)


def log_likelihood_ratios(
    program: Program, sample: Draws, final: Batch, is_open: Array, tables: LogDensityTables
) -> Array | None:
    """Return log L(θ_s; z_j) - log L(θ_s; y) as `(future, draw)`, or None if the table would be too large.

    `sample` holds the draws and the data y of one trial, and `final` its futures. Participants who are not
    open are the same in both, and so cancel.
    """
    ratios = np.zeros((len(final), sample.count))
    for likelihood in (likelihood for likelihood in program.likelihoods if likelihood.axes.rows):
        distribution = likelihood.distribution
        columns = sorted(names(distribution) & final.columns - sample.parameters.keys())
        parameters = {name: value[0][:, None] for name, value in sample.parameters.items()}
        values = {**sample.batch.values, **parameters}
        for element in range(likelihood.axes.size or 1):
            data = _joined(
                _observations(likelihood, element, columns, sample.batch, is_open, first=0),
                _observations(likelihood, element, columns, final, is_open, first=1),
            )
            if any(np.isnan(x).any() for x in (data.outcome, data.weight)):
                return None
            for is_event in (True, False):
                part = _among(data, data.is_event == is_event)
                if len(part.outcome) == 0:
                    continue
                groups, members = _groups(part)
                nodes, node_of, shares = _nodes(distribution, part.outcome, is_event, values)
                cells = len(members) * len(nodes)
                if cells * max(sample.count, len(final)) > MOST_TABLE_VALUES:
                    return None
                inputs = {name: column[members][None] for name, column in part.inputs.items()}
                key = (
                    id(sample),
                    likelihood.name,
                    element,
                    is_event,
                    nodes.tobytes(),
                    *map(_text, inputs.values()),
                )
                if key not in tables:
                    if sum(table.size for table in tables.values()) > MOST_KEPT_VALUES:
                        tables.clear()
                    table = _log_densities(distribution, values | inputs, element, nodes, is_event)
                    tables[key] = np.broadcast_to(table, (sample.count, len(members), len(nodes))).reshape(
                        -1, cells
                    )
                cell = part.data_set * cells + groups * len(nodes) + node_of
                tally = np.bincount(cell.ravel(), (shares * part.weight).ravel(), (len(final) + 1) * cells)
                counts = tally.reshape(-1, cells)
                ratios += (counts[1:] - counts[0]) @ tables[key].T
    return ratios


def _text(values: Array) -> Hashable:
    """Return an array's contents as a key. The bytes of an array of words would be only their addresses."""
    return tuple(values.flat) if values.dtype == object else values.tobytes()


def _observations(
    likelihood: Likelihood, element: int, columns: list[str], trials: Batch, is_open: Array, first: int
) -> _Observations:
    """Return one element's outcomes among the open participants of data sets numbered from `first`."""
    rows = np.flatnonzero(is_open[: trials.n])
    shape = (len(trials), len(rows))

    def of_open(value: Array) -> Array:
        return np.broadcast_to(value[:, rows] if value.shape[1] > 1 else value, (*shape, value.shape[-1]))

    def evaluated(node: Node | None) -> Array:
        value = of_open(trials.evaluate(node or Number(1)))
        return value[..., min(element, value.shape[-1] - 1)]

    weight = evaluated(likelihood.weight)
    is_covered = of_open(trials.mask)[..., 0] & (weight != 0)
    return _Observations(
        data_set=np.arange(first, first + len(trials)).repeat(np.count_nonzero(is_covered, axis=1)),
        outcome=evaluated(likelihood.observed)[is_covered],
        is_event=evaluated(likelihood.event)[is_covered] != 0,
        weight=weight[is_covered],
        inputs={name: of_open(trials.values[name])[is_covered] for name in columns},
    )


def _joined(earlier: _Observations, later: _Observations) -> _Observations:
    if len(earlier.outcome) == 0:
        return later
    inputs = {name: np.concatenate([column, later.inputs[name]]) for name, column in earlier.inputs.items()}
    data_set, outcome, is_event, weight = map(np.concatenate, zip(earlier[:4], later[:4], strict=True))
    return _Observations(data_set, outcome, is_event, weight, inputs)


def _among(data: _Observations, is_kept: Array) -> _Observations:
    if is_kept.all():
        return data
    inputs = {name: column[is_kept] for name, column in data.inputs.items()}
    data_set, outcome, is_event, weight = (column[is_kept] for column in data[:4])
    return _Observations(data_set, outcome, is_event, weight, inputs)


def _groups(data: _Observations) -> tuple[Array, Array]:
    """Number the distinct combinations of the inputs. Return each entry's, and one member of each."""
    groups, group_count = np.zeros(len(data.outcome), np.intp), 1
    for column in data.inputs.values():
        for element in (column.astype(str) if column.dtype == object else column).T:
            levels = np.unique(element)
            groups = groups * len(levels) + levels.searchsorted(element)
            if group_count > 1:
                combinations = np.unique(groups)
                groups, group_count = combinations.searchsorted(groups), len(combinations)
            else:
                group_count = len(levels)
    members = np.empty(group_count, np.intp)
    members[groups] = np.arange(len(groups))
    return groups, members


def _nodes(
    distribution: Call, outcomes: Array, is_event: bool, values: Mapping[str, Array]
) -> tuple[Array, Array, Array]:
    """Return the nodes, and for each outcome those among which it is shared, with their shares."""
    name, family = distribution.function, DISTRIBUTIONS[distribution.function]
    if family.probabilities:
        return np.arange(outcomes.max() + 1), outcomes.astype(np.intp), np.ones(1)
    is_logged = (family.support is POSITIVE or name == "weibull") and outcomes.min() > 0
    scaled = np.log(outcomes) if is_logged else outcomes
    edges = np.array([scaled.min(), scaled.max()])
    if name == "piecewise_exponential" and names(distribution.args[1]) <= values.keys():
        edges = np.unique(np.append(edges, evaluate(distribution.args[1], values)[0, 0].clip(*edges)))
    elif name != "exponential" and not (is_event and name in ("normal", "lognormal")):
        distinct = np.unique(outcomes)
        if family.support.discrete or len(distinct) <= len(NODES) * len(PANEL_QUANTILES):
            return distinct, distinct.searchsorted(outcomes), np.ones(1)
        edges = distinct[np.unique((PANEL_QUANTILES * (len(distinct) - 1)).astype(int))]
        edges = np.log(edges) if is_logged else edges
    if edges[0] == edges[-1]:
        return outcomes[:1], np.zeros(len(outcomes), np.intp), np.ones(1)

    panel, widths = edges[1:-1].searchsorted(scaled), np.diff(edges)
    x = (scaled - edges[panel]) / widths[panel]
    a, b, c = NODES
    shares = np.stack(
        [
            (x - b) * (x - c) / ((a - b) * (a - c)),
            (x - a) * (x - c) / ((b - a) * (b - c)),
            (x - a) * (x - b) / ((c - a) * (c - b)),
        ]
    )
    nodes = (edges[:-1, None] + widths[:, None] * NODES).ravel()
    return np.exp(nodes) if is_logged else nodes, len(NODES) * panel + np.arange(len(NODES))[:, None], shares


def _log_densities(
    distribution: Call, values: Mapping[str, Array], element: int, nodes: Array, is_event: bool
) -> Array:
    """Return log f, or the log survival function, as `(draw, group, node)`."""
    family, arguments = DISTRIBUTIONS[distribution.function], []
    for argument, domain in zip(distribution.args, family.parameters.values(), strict=True):
        value = evaluate(argument, values)
        arguments.append(value if domain.vector else value[..., [min(element, value.shape[-1] - 1)]])
    with np.errstate(all="ignore"):
        if family.probabilities:
            table = np.log(family.probabilities(*arguments)[..., : len(nodes)])
        elif distribution.function == "piecewise_exponential":
            rates, cuts = arguments
            times = nodes[None, None]
            table = (
                PiecewiseExponential(rates, cuts).logpdf(times)
                if is_event
                else -cumulative_rate(rates, cuts, times)
            )
        else:
            assert family.scipy
            method = "logsf" if not is_event else "logpmf" if family.support.discrete else "logpdf"
            table = family.scipy(_AtPoints(method, nodes), *arguments)
    return np.where(table == -np.inf, IMPOSSIBLE, table)


class _AtPoints:
    """Stands for `scipy.stats`, and calls one method of a distribution without the cost of freezing it."""

    def __init__(self, method: str, points: Array) -> None:
        self._method, self._points = method, points

    def __getattr__(self, family: str) -> Callable[..., Any]:
        return partial(getattr(getattr(scipy.stats, family), self._method), self._points)
