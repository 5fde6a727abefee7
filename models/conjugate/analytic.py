"""Exact answers from a conjugate posterior, with each distinct discrete data set solved once."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from cachetools import LRUCache

from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, Node, names
from ...study.language.functions import Array
from ...study.program import Program
from ..batch import Batch
from .affine import CONSTANT, ZERO, affine, is_linear
from .contests import (
    POSITIONS,
    WINNER,
    AboutWinner,
    Contest,
    Question,
    about_winner,
    over_normal_arms,
    rate_arms,
    spread_of,
    without_common_term,
)
from .derived import EDGE_SHARE, Derived
from .families import Normal
from .linear import KnownScale, LinearForm
from .marginals import Mixture
from .panels import Panels
from .ranking import Arms, chance_of_extreme, chance_within
from .ratios import make_curve
from .recognise import ConjugateModel
from .reduction import (
    SUBJECT,
    Condition,
    Template,
    elements,
    on_one_subject,
    template,
    variables,
)
from .sums import SumOfRates, sum_of_rates
from .unknown import UnknownScale

type Marginal = Mixture | Panels
type Constants = tuple[tuple[float, ...], ...]

REMEMBERED = 100_000  # answers, of about 250 bytes each
QUESTION_SIZE = 100  # the answers that a question itself counts as, so that at most 1,000 are kept
MOST_COMPONENTS = 16  # of y in a pair, whose cost grows with their number; more take draws


@dataclass(frozen=True)
class SolvedBatch:
    """A batch's posteriors. `linear` and each of `rates` are independent of one another."""

    model: ConjugateModel
    batch: Batch
    linear: KnownScale | UnknownScale | None
    rates: list[Mixture]
    solved: Array
    _forms: dict[Node, list[LinearForm]] = field(default_factory=dict)
    _sums: dict[Node, list[SumOfRates]] = field(default_factory=dict)

    def sum_of_rates(self, node: Node) -> list[SumOfRates]:
        """Each element of an expression that is linear in the beta and gamma parameters."""
        if node not in self._sums:
            parts = {CONSTANT: ZERO} | affine(node, self.model.rates, self.batch)
            shape = (len(self.batch), max(part.shape[-1] for part in parts.values()))
            parts = {slot: np.broadcast_to(part[:, 0], shape) for slot, part in parts.items()}
            constant = np.where(self.solved[:, None], parts.pop(CONSTANT), np.nan)
            self._sums[node] = [
                sum_of_rates(
                    constant[:, element],
                    {slot: part[:, element] for slot, part in parts.items() if part[:, element].any()},
                    self.rates,
                )
                for element in range(shape[1])
            ]
        return self._sums[node]

    def linear_form(self, node: Node) -> list[LinearForm]:
        """Each element of an expression that is linear in the normal parameters."""
        assert self.linear
        if node not in self._forms:
            parts = affine(node, self.model.normal, self.batch)
            size = max(part.shape[-1] for part in parts.values())
            table = np.zeros((size, max(map(len, parts.values())), self.model.coefficients + 1))
            for slot, part in parts.items():
                table[..., slot] = part[:, 0].T
            self._forms[node] = [
                LinearForm(self.linear.marginal(element[:, :-1], element[:, CONSTANT]), element[:, :-1])
                for element in table
            ]
        return self._forms[node]


class ExactQueries:
    """Answers questions about a `SolvedBatch` exactly, where there is a way.

    Each method gives its answers, and which of them are exact as `(replicate, vector)`. The others are
    placeholders of the right shape, for the engine to fill from draws.
    """

    def __init__(self, program: Program, form: ConjugateModel) -> None:
        self.form = form
        self.sizes = {name: prior.size or 1 for name, prior in program.priors.items()}
        self._template = lru_cache(256)(partial(template, model=form, parameters=set(self.sizes)))
        self._condition = lru_cache(256)(partial(on_one_subject, parameters=set(self.sizes)))
        self._about_winner = lru_cache(256)(partial(about_winner, parameters=set(self.sizes)))
        self._elements = lru_cache(256)(self._find_elements)
        self._curve = lru_cache(1024)(lambda node, links: make_curve(node, dict(links)))
        self._memory: LRUCache[Hashable, dict[bytes, bytes]] = LRUCache(
            REMEMBERED, getsizeof=lambda answers: QUESTION_SIZE + len(answers)
        )

    def describe(self, solution: SolvedBatch, node: Node, levels: tuple[float, ...]) -> tuple[Array, Array]:
        """The mean, the SD and each quantile, along a leading axis."""
        if forms := self._as_linear(solution, node):
            table = np.array(
                [_describe_linear(linear.posterior, np.array(levels)) for linear in forms]
            ).transpose(1, 2, 0)
            return table, np.array([linear.is_spread for linear in forms]).T
        table = np.full((2 + len(levels), len(solution.batch), self._size(solution, node)), np.nan)
        ask = partial(_describe, levels=np.array(levels or (0.5,)))
        for element, rows, key, derived in self._derived(solution, node):
            answers = self._once((key, levels), derived, np.empty((len(rows), 0)), ask)
            table[:, rows, element] = answers.T[: len(table)]
        is_open = np.isnan(table).all(axis=0)
        for element, total in enumerate(self._as_sum(solution, node, is_open)):
            answers = total.describe(np.array(levels or (0.5,)))[: len(table)]
            table[..., element] = np.where(is_open[:, element], answers, table[..., element])
        return table, ~np.isnan(table[2:] if levels else table).any(0)

    def probability(self, solution: SolvedBatch, node: Node) -> tuple[Array, Array]:
        """Give the probability of a condition on which arm is best or worst, or on one expression."""
        if question := self._about_winner(node):
            return self._by_winner(solution, question)
        batch, condition = solution.batch, self._condition(node)
        if condition is None:
            unknown = np.full((len(batch), self._size(solution, node)), np.nan)
            return unknown, np.zeros(unknown.shape, bool)
        probability, exact = self._on_one_subject(solution, condition)
        contest = spread_of(condition.subject, set(self.sizes))
        if contest is None:
            return probability, exact
        # The spread of one arm is exactly 0, and that of none is unknown, whatever the parameters are.
        arm_count = self._members(solution, contest).sum(0)[:, None]
        spread = np.where(arm_count == 1, 0.0, np.nan)[..., None]
        holds = evaluate(condition.logic, {**batch.values, SUBJECT: spread}, batch.mask)[:, 0]
        return np.where(arm_count > 1, probability, holds), exact | (arm_count <= 1)

    def _on_one_subject(self, solution: SolvedBatch, condition: Condition) -> tuple[Array, Array]:
        """Give the probability of a condition on one expression with distribution function F.

        Its sorted thresholds cut the line into intervals, in each of which the condition is constant. The
        answer is the sum of F(upper) - F(lower) over the intervals at whose middle it holds.
        """
        block = solution.batch
        if condition.holds_below is not None:
            below = self._cdf(solution, condition.subject, block.evaluate(condition.thresholds[0])[:, 0])
            return below if condition.holds_below else 1 - below, ~np.isnan(below)
        cuts = np.sort(np.broadcast_arrays(*map(block.evaluate, condition.thresholds)), axis=0)
        below = np.stack([self._cdf(solution, condition.subject, cut[:, 0]) for cut in cuts])
        ends = np.full_like(cuts[:1], np.inf)
        inside = np.concatenate([-ends, cuts[:-1] / 2 + cuts[1:] / 2, ends])
        holds = evaluate(condition.logic, {**block.values, SUBJECT: inside}, block.mask)[:, :, 0]
        probability = (np.diff(below, axis=0, prepend=0, append=1) * holds).sum(0).clip(0, 1)
        return probability, ~np.isnan(probability)

    def _cdf(self, solution: SolvedBatch, node: Node, threshold: Array) -> Array:
        """Give P(node < threshold) as `(replicate, vector)`, or NaN where there is no exact route."""
        if contest := spread_of(node, set(self.sizes)):
            return self._spread_below(solution, contest, threshold)
        forms = self._as_linear(solution, node)
        size = len(forms) if forms else self._size(solution, node)
        below = np.full((len(solution.batch), max(size, threshold.shape[-1])), np.nan)
        threshold = np.full(below.shape, threshold)
        if forms:
            for element, linear in enumerate(forms):
                probability = linear.posterior.cdf(threshold[:, element::size])
                below[:, element::size] = np.where(linear.is_spread[:, None], probability, np.nan)
        else:
            for element, rows, key, derived in self._derived(solution, node):
                for column in range(element, below.shape[1], size):
                    below[rows, column] = self._once(key, derived, threshold[rows, column, None], _below)[
                        :, 0
                    ]
            for element, total in enumerate(self._as_sum(solution, node, np.isnan(below))):
                for column in range(element, below.shape[1], size):
                    rows = np.flatnonzero(np.isnan(below[:, column]))
                    below[rows, column] = total.cdf(rows, threshold[rows, column])
        return np.where(np.isnan(threshold), np.nan, below.clip(0, 1))

    def _by_winner(self, solution: SolvedBatch, question: AboutWinner) -> tuple[Array, Array]:
        """Sum, over the arms, the chance that one is the winner times whether the condition then holds."""
        batch, members = solution.batch, self._members(solution, question.contest)
        chances = self._over_arms(
            solution,
            question.contest,
            len(members),
            lambda arms, _: chance_of_extreme(arms, question.extreme),
        )
        # With no arms the winner is unknown, which is one more case.
        chances = np.column_stack([chances, np.where(members.any(0), 0.0, 1.0)]).T[..., None]
        positions = np.arange(len(members), dtype=float)
        cases = {WINNER: np.append(positions, np.nan).reshape(-1, 1, 1, 1), POSITIONS: positions[None, None]}
        holds = evaluate(question.logic, {**batch.values, **cases}, batch.mask)[:, :, 0]
        probability = np.where(chances == 0, 0.0, chances * holds).sum(0).clip(0, 1)
        return probability, np.broadcast_to(~np.isnan(chances).any(0), probability.shape)

    def _spread_below(self, solution: SolvedBatch, contest: Contest, threshold: Array) -> Array:
        """Give P(largest - smallest < threshold) as `(replicate, vector)`."""
        distances = np.broadcast_to(threshold, (len(solution.batch), threshold.shape[-1])).T

        def ask(arms: Arms, rows: Array) -> Array:
            return np.column_stack([chance_within(arms, distance[rows]) for distance in distances])

        return self._over_arms(solution, contest, len(distances), ask)

    def _over_arms(self, solution: SolvedBatch, contest: Contest, size: int, ask: Question) -> Array:
        """Give `ask(arms, rows)` in the replicates whose arms are independent, and NaN in the others."""
        reduced, members = self._template(contest.vector), self._members(solution, contest)
        if forms := self._as_linear(solution, contest.vector):
            assert solution.linear
            return over_normal_arms(solution.linear, forms, members & solution.solved, size, ask)

        answers = np.full((len(solution.batch), size), np.nan)
        if reduced is None or not names(reduced.node) <= {*self.form.rates, *reduced.constants}:
            return answers
        rates = {name: solution.rates[slots.start : slots.stop] for name, slots in self.form.rates.items()}
        posteriors, sizes = _by_element(rates), tuple((name, len(listed)) for name, listed in rates.items())
        for constants, rows in _groups(solution, reduced).items():
            listed = without_common_term(self._elements(contest.vector, constants, sizes))
            distinct = dict.fromkeys(element.id for element in listed if isinstance(element, Name))
            if len(distinct) == len(listed) == len(members):
                arms = rate_arms([posteriors[name] for name in distinct], members)
                answers[rows] = ask(arms.take(rows), rows) if arms else np.nan
        return answers

    def _members(self, solution: SolvedBatch, contest: Contest) -> Array:
        """Mark the arms that take part, as `(arm, replicate)`. None does where that is not known."""
        shape = (len(solution.batch), self._size(solution, contest.vector))
        among = np.ones(shape) if contest.among is None else solution.batch.per_replicate(contest.among)
        is_member = (among != 0) & ~np.isnan(among).any(1, keepdims=True)
        return np.broadcast_to(is_member, np.broadcast_shapes(shape, among.shape)).T

    def _as_linear(self, solution: SolvedBatch, node: Node) -> list[LinearForm]:
        reduced = self._template(node)
        is_one_form = reduced and isinstance(reduced.node, Name) and reduced.linear
        return solution.linear_form(node) if is_one_form else []

    def _as_sum(self, solution: SolvedBatch, node: Node, is_open: Array) -> list[SumOfRates]:
        """An expression as weighted sums of rates, if it is linear in them and any answer is still open."""
        read, rates = names(node) & self.sizes.keys(), self.form.rates
        is_sum = read and read <= rates.keys() and is_linear(node, rates)
        return solution.sum_of_rates(node) if is_sum and is_open[solution.solved].any() else []

    def _size(self, solution: SolvedBatch, node: Node) -> int:
        if isinstance(node, Name) and node.id in self.sizes:
            return self.sizes[node.id]
        one = solution.batch.take(slice(1))
        zeros = {name: np.zeros((1, 1, size)) for name, size in self.sizes.items()}
        return int(evaluate(node, {**one.values, **zeros}, one.mask).shape[-1])

    def _derived(self, solution: SolvedBatch, node: Node) -> Iterator[tuple[int, Array, Hashable, Derived]]:
        """Each element with an exact route, for each group of solved replicates that share its constants."""
        reduced = self._template(node)
        if reduced is None:
            return
        forms = {name: solution.linear_form(part) for name, part in reduced.linear.items()}
        marginals = _marginals(solution, reduced) | {
            x: [linear.posterior for linear in forms[x]] for x in forms
        }
        sizes = tuple((name, len(listed)) for name, listed in marginals.items())
        known, known_forms = _by_element(marginals), _by_element(forms)
        for constants, rows in _groups(solution, reduced).items():
            for element, scalar in enumerate(self._elements(node, constants, sizes)):
                derived = self._derive(solution, scalar, known, known_forms) if scalar else None
                if derived:
                    yield element, rows, scalar, derived.take(rows)

    def _derive(
        self, solution: SolvedBatch, node: Node, known: dict[str, Marginal], forms: dict[str, LinearForm]
    ) -> Derived | None:
        """Pair a scalar expression with the posteriors of its one or two variables, if it has an exact route.

        Two variables must be independent, or jointly normal. A beta or gamma parameter is x, the variable
        that is integrated over; between two, it is the one with more components, since a density costs less
        than a probability.
        """
        read = sorted(variables(node), key=lambda name: (not _is_rate(known[name]), -known[name].breadth))
        if len(read) not in (1, 2):
            return None
        curve = self._curve(node, tuple((name, known[name].link) for name in read))
        x, y = known[read[0]], known[read[-1]]
        if len(read) == 1:
            return Derived(curve, None, y)
        if not isinstance(x, Mixture) or y.breadth > MOST_COMPONENTS:
            return None
        if _is_rate(x):
            return Derived(curve, x, y)
        if not isinstance(solution.linear, KnownScale) or self.form.choices:
            return None
        correlation = solution.linear.correlation(*(forms[name].coefficients for name in read))
        return Derived(curve, x, y).correlated(correlation)

    def _find_elements(
        self, node: Node, constants: Constants, sizes: tuple[tuple[str, int], ...]
    ) -> list[Node | None]:
        reduced = self._template(node)
        assert reduced
        return elements(reduced.node, dict(zip(reduced.constants, constants, strict=True)), dict(sizes))

    def _once(
        self, question: Hashable, derived: Derived, given: Array, ask: Callable[[Derived, Array], Array]
    ) -> Array:
        """Apply `ask` to each row, or recall the answer if the same beta and gamma posteriors were met
        before.
        """
        parts = [part for part in (derived.x, derived.y) if part is not None]
        if not all(map(_is_rate, parts)):
            return _in_chunks(ask, derived, given, np.arange(len(given)))
        columns = [p for part in parts if isinstance(part, Mixture) for p in (part.weights, *part.parameters)]
        keys = row_keys(np.concatenate([*columns, given], axis=1))
        memory = self._memory.pop(question, {})
        new = {key: row for row, key in enumerate(keys) if key not in memory}
        if new:
            answers = _in_chunks(ask, derived, given, np.array(list(new.values())))
            memory.update(zip(new, map(np.ndarray.tobytes, answers), strict=True))
        if self._memory.getsizeof(memory) <= REMEMBERED:
            self._memory[question] = memory  # the cache measures an entry when it is stored
        return np.frombuffer(b"".join([memory[key] for key in keys])).reshape(len(keys), -1)


def row_keys(table: Array) -> list[bytes]:
    """Each row as a key for a dictionary."""
    return list(np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0].tolist())


def _groups(solution: SolvedBatch, reduced: Template) -> dict[Constants, Array]:
    """The solved replicates, by the values of a template's constants."""
    values = [solution.batch.evaluate(node)[:, 0] for node in reduced.constants.values()]
    solved = np.flatnonzero(solution.solved)
    if all(len(value) == 1 for value in values) and len(solved):
        return {tuple(tuple(value[0].tolist()) for value in values): solved}
    groups: dict[Constants, list[int]] = {}
    for row in solved.tolist():
        groups.setdefault(tuple(tuple(v[row % len(v)].tolist()) for v in values), []).append(row)
    return {constants: np.array(rows) for constants, rows in groups.items()}


def _marginals(solution: SolvedBatch, reduced: Template) -> dict[str, Sequence[Marginal]]:
    """Each element of the beta and gamma parameters, and the scale if the template reads it."""
    form = solution.model
    marginals: dict[str, Sequence[Marginal]] = {
        x: solution.rates[slots.start : slots.stop] for x, slots in form.rates.items()
    }
    if form.scale and form.scale.prior.name in names(reduced.node):
        assert isinstance(solution.linear, UnknownScale)
        marginals[form.scale.prior.name] = [solution.linear.scale]
    return marginals


def _by_element[T](vectors: Mapping[str, Sequence[T]]) -> dict[str, T]:
    return {f"{name}[{i}]": element for name, listed in vectors.items() for i, element in enumerate(listed)}


def _is_rate(marginal: Marginal) -> bool:
    return isinstance(marginal, Mixture) and marginal.family is not Normal


def _describe_linear(mixture: Mixture, levels: Array) -> Array:
    """Give the mean, SD and quantiles of a normal mixture, leaving blank a moment that may not exist.

    The k-th moment needs sum(weight * sd^k) to converge, so its share at the ends of the rule must be small.
    """
    table = np.concatenate([mixture.moments(), mixture.quantile(levels[None]).T])
    if mixture.outermost is not None:
        for power in (1, 2):
            shares = mixture.weights * mixture.parameters[1] ** power
            table[power - 1, np.vecdot(shares, mixture.outermost) > EDGE_SHARE * shares.sum(-1)] = np.nan
    return table


def _in_chunks(ask: Callable[[Derived, Array], Array], derived: Derived, given: Array, rows: Array) -> Array:
    derived = derived.simplified()
    return np.concatenate([ask(derived.take(chunk), given[chunk]) for chunk in derived.chunks(rows)])


def _describe(derived: Derived, _: Array, levels: Array) -> Array:
    table = np.full((len(derived.y), 2 + len(levels)), np.nan)
    rows = np.flatnonzero(derived.is_monotone())
    if len(rows):
        derived = derived.take(rows)
        table[rows] = np.hstack([derived.moments(), derived.quantiles(levels)])
    return table


def _below(derived: Derived, threshold: Array) -> Array:
    below = np.full(threshold.shape, np.nan)
    rows = np.flatnonzero(derived.is_monotone())
    if len(rows):
        below[rows, 0] = derived.take(rows).cdf(threshold[rows, 0])
    return below
