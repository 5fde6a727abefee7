"""The parts of a model that read no parameter, as the arrays that are swapped into its PyMC model."""

from dataclasses import dataclass, replace

import numpy as np

from ..study.language.distributions import DISTRIBUTIONS
from ..study.language.expression import Call, Name, Node, Number, calls, names, rewrite
from ..study.language.functions import Array
from ..study.language.shapes import Scope, ValueShape
from ..study.program import Likelihood, Program
from .batch import Batch
from .risk_sets import RISK_SET_COLUMNS, risk_sets
from .visit_slots import SUMS, VisitSlots


@dataclass(frozen=True)
class _PartialSlots:
    """The slots that say who is at risk in a `cox` likelihood, and those that receive its risk sets."""

    time: str
    event: str
    strata: str | None
    arranged: dict[str, str]


class Slots:
    """`program` is the model with a named slot for each such part, and a weight on each likelihood."""

    def __init__(self, program: Program) -> None:
        self._original = program
        self._scope = Scope(dict(program.inputs))
        self._nodes: dict[str, Node] = {}
        self._batch: Batch | None = None
        self._values: dict[str, Array] = {}  # the slots of that whole batch
        self._rows: list[list[str]] = []  # each likelihood's slots that vary by row; its weight is last
        self._partial: dict[str, _PartialSlots] = {}  # by the slot of their likelihood's weight
        self._visits: list[VisitSlots] = []  # of each multi_normal likelihood
        priors = {
            name: replace(x, distribution=self._with_slots_for_numbers(self._fill(x.distribution, [])))
            for name, x in program.priors.items()
        }
        self.program = Program(priors, [self._likelihood(line) for line in program.likelihoods])

    @property
    def names(self) -> list[str]:
        return list(self._nodes)

    def varies(self, name: str) -> bool:
        """Whether a slot has a row for each distinct participant."""
        arranged = [partial.arranged[key] for partial in self._partial.values() for key in RISK_SET_COLUMNS]
        arranged += [slot for visits in self._visits for slot in visits.varying]
        return name in arranged or any(name in slots for slots in self._rows)

    def data(self, batch: Batch, position: int) -> dict[str, Array]:
        """One replicate's arrays, each with shape `(row, vector)`."""
        if self._batch is not batch:
            self._values = {
                name: np.array(batch.evaluate(node), float, order="C") for name, node in self._nodes.items()
            }
            self._batch = batch
        data = {name: value[position % len(value)] for name, value in self._values.items()}
        mask = batch.mask[position % len(batch.mask), :, 0]
        for *slots, weight in filter(None, self._rows):
            weights = data[weight] * mask[:, None]
            kept = mask & weights.any(axis=1)
            if weight in self._partial:
                data |= _in_risk_sets(self._partial[weight], data, slots, weight, weights)
                continue
            columns = np.concatenate([data[name] for name in slots], axis=1)
            rows, data[weight] = _collapse(columns[kept], weights[kept])
            start = 0
            for name in slots:
                end = start + data[name].shape[1]
                data[name] = rows[:, start:end].copy()
                start = end
        for visits in self._visits:
            data |= visits.summed(data, mask)
        return data

    def _likelihood(self, line: Likelihood) -> Likelihood:
        if line.distribution.function == "multi_normal":
            return self._multi_normal(line)
        rows: list[str] = []
        distribution = self._fill(line.distribution, rows)
        observed = self._slot(line.observed, rows)
        event = self._slot(line.event, rows) if line.event else None
        weight = self._new(line.weight or Number(1))
        self._rows.append([*rows, weight.id] if line.axes.rows else [])
        if distribution.function == "cox":
            distribution = self._with_risk_sets(distribution, observed, event, weight)
        return replace(line, distribution=distribution, observed=observed, event=event, weight=weight)

    def _multi_normal(self, line: Likelihood) -> Likelihood:
        """The likelihood with a keyword for each of its sums by pattern. `visit_slots` describes them."""
        of_mean: list[str] = []
        of_covariance: list[str] = []
        mean, sd, correlation = line.distribution.args
        (filled_mean,) = self._fill(Call("multi_normal", (mean,)), of_mean).args
        filled_covariance = self._fill(Call("multi_normal", (sd, correlation)), of_covariance).args
        observed, weight = self._new(line.observed), self._new(line.weight or Number(1))
        sums = {key: self._new(Number(0)) for key in SUMS}
        slot_of = {key: slot.id for key, slot in sums.items()}
        self._visits.append(
            VisitSlots(observed.id, weight.id, of_mean, of_covariance, slot_of, line.axes.rows)
        )

        shapes = {name: ValueShape(size=prior.size) for name, prior in self._original.priors.items()}
        length = Scope(self._scope.names | shapes).axes(correlation).size
        assert length
        keywords: tuple[tuple[str, Node], ...] = (*sums.items(), ("correlation_length", Number(length)))
        distribution = Call("multi_normal", (filled_mean, *filled_covariance), keywords)
        return replace(line, distribution=distribution, observed=observed, weight=weight)

    def _with_risk_sets(self, cox: Call, time: Name, event: Name | None, weight: Name) -> Call:
        """The call with a keyword for each array of its risk sets, in place of `strata=`."""
        strata = cox.keyword("strata")
        assert strata is None or isinstance(strata, Name)
        keys = [*RISK_SET_COLUMNS, "places"] if strata else RISK_SET_COLUMNS
        arranged = {key: self._new(Number(0)).id for key in keys}
        event = event or self._new(Number(1))
        self._partial[weight.id] = _PartialSlots(time.id, event.id, strata.id if strata else None, arranged)
        return Call("cox", cox.args, tuple((key, Name(slot)) for key, slot in arranged.items()))

    def _fill(self, distribution: Call, rows: list[str]) -> Call:
        """The distribution with a slot for each largest part that reads data and no parameter."""

        def change(part: Node) -> Node | None:
            if self._original.parameters_in(part) or calls(part, *DISTRIBUTIONS):
                return None
            return self._slot(part, rows) if names(part) or calls(part, "count") else part

        filled = rewrite(distribution, change)
        assert isinstance(filled, Call)
        return filled

    def _with_slots_for_numbers(self, prior: Call) -> Call:
        """A prior with a slot for each argument that is a stated number, so an edit compiles nothing anew."""
        args: list[Node] = []
        for arg in prior.args:
            if isinstance(arg, Call) and calls(arg, *DISTRIBUTIONS):  # a mixture's list, or a component
                args.append(self._with_slots_for_numbers(arg))
            else:
                args.append(arg if names(arg) else self._new(arg))
        return replace(prior, args=tuple(args))

    def _slot(self, node: Node, rows: list[str]) -> Name:
        """The slot for a part. One that varies by participant is listed in `rows`, and is there only once."""
        for name in rows:
            if self._nodes[name] == node:
                return Name(name)
        slot = self._new(node)
        if self._scope.axes(node).rows:
            rows.append(slot.id)
        return slot

    def _new(self, node: Node) -> Name:
        name = f"data {len(self._nodes)}"
        self._nodes[name] = node
        return Name(name)


def _in_risk_sets(
    partial: _PartialSlots, data: dict[str, Array], slots: list[str], weight: str, weights: Array
) -> dict[str, Array]:
    """The `slots` of a `cox` likelihood with a row for each place, and the arrays of its risk sets."""
    time = data[partial.time].T
    event, weights = (np.broadcast_to(column.T, time.shape) for column in (data[partial.event], weights))
    sets = risk_sets(time, event, weights, data[partial.strata][None] if partial.strata else None)
    rows = slice(None) if weights.any() else slice(0)  # with nobody analysed, the one place holds blanks
    columns = sets.columns() | {"weight": sets.weight.ravel()}
    arranged = {name: data[name][sets.participant.ravel()[rows]] for name in slots}
    for key, slot in (partial.arranged | {"weight": weight}).items():
        arranged[slot] = (
            np.full((1, 1), sets.weight.shape[2], float) if key == "places" else columns[key][rows, None]
        )
    return arranged


def _collapse(rows: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct rows, each with its total weight. Sorting by one mixed key brings equal rows together.

    The key's multipliers are irrational, so that unequal rows seldom share one. If they do, some equal rows
    may stay apart, which costs only time.
    """
    keys = (rows * np.sqrt(np.arange(rows.shape[1]) + np.pi)).sum(axis=1)
    if np.diff(np.sort(keys)).all():
        return rows, weights
    order = np.argsort(keys, kind="stable")
    rows = rows[order]
    starts = np.flatnonzero(np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)]))
    return rows[starts], np.add.reduceat(weights[order], starts)
