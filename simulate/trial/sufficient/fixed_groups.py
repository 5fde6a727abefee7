"""Designs with one outcome, whose participants fall into groups of sizes that are fixed in advance.

Participants are in one group if they are alike in every column that the analysis reads. A conjugate
posterior then depends on the outcomes only through each group's total, which is a sufficient statistic.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....models.batch import Batch
from ....models.conjugate.affine import is_linear
from ....models.engine import Seeds
from ....study.analysis import ResolvedAnalysis
from ....study.language.distributions import RANDOM
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Name, Node, calls, names
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.program import Likelihood
from ....study.rules import Rule, Term, terms_in
from ...data.draw import draw_line
from ...data.streams import Independent
from ...data.truth import ancestors
from ...plan import AnalysisPlan, ScenarioPlan
from ...rule_dependencies import term_reads
from .understood import is_understood

# Limits on time and memory only. A larger design is simulated.
MOST_GROUPS = 64
MOST_PARTICIPANTS = 200_000

NOT_ANALYSED = -1


@dataclass(frozen=True)
class FixedGroupDesign:
    """One trial's `participants` without their outcomes, and the `group` of each, or `NOT_ANALYSED`.

    Those of one group are alike in `columns`. The order of arms within a permuted block is random, so the
    groups' sizes are the same in every trial only after a multiple of `period` participants.
    """

    likelihood: Likelihood
    participants: Batch
    columns: tuple[str, ...]
    group: Array
    period: int

    @property
    def outcome(self) -> str:
        (name,) = names(self.likelihood.observed)
        return name

    @property
    def group_count(self) -> int:
        return len(self.first_members)

    @cached_property
    def first_members(self) -> Array:
        """The position of one participant of each group."""
        return np.array([np.argmax(self.group == group) for group in range(self.group.max() + 1)])

    def under(self, plan: ScenarioPlan) -> "FixedGroupDesign":
        """Return the design with the constants of another scenario that shares it."""
        values = {**self.participants.values, **plan.constants}
        return replace(self, participants=replace(self.participants, values=values))

    def with_sizes(self, sizes: Sequence[int]) -> "FixedGroupDesign":
        """Return the design with this many participants in each group, at least one, and nobody else."""
        members, everyone = self.first_members.repeat(sizes), self.participants
        values = {
            name: x[:, members] if name in everyone.columns else x for name, x in everyone.values.items()
        }
        participants = replace(everyone, n=len(members), values=values, mask=everyone.mask[:, members])
        return replace(self, participants=participants, group=self.group[members])

    def sizes(self, at: int) -> Array:
        """Return the size of each group among the first `at` participants."""
        groups = self.group[:at]
        return np.bincount(groups[groups != NOT_ANALYSED], minlength=self.group_count)

    def observed_totals(self, trials: Batch) -> tuple[Array, Array, Array]:
        """Return each group's size and total, as `(replicate, group)`, and which trials keep to the design.

        A trial does not if it has an analysed participant who belongs to no group.
        """
        outcomes, analysed = trials.values[self.outcome][..., 0], trials.mask[..., 0]
        if not analysed.all():
            outcomes = np.where(analysed, outcomes, 0.0)  # which may be blank
        sizes, totals = np.empty((2, len(trials), self.group_count))
        for group in range(self.group_count):
            indicator = self._members(trials, group).astype(float)
            sizes[:, group] = indicator @ np.ones(trials.n)
            totals[:, group] = np.vecdot(indicator, outcomes)
        return sizes, totals, sizes.sum(-1) == analysed.sum(-1)

    def observed_moments(self, trials: Batch) -> tuple[Array, Array, Array]:
        """Return each group's size, mean (0 if empty) and squared deviations, as `(replicate, group)`."""
        sizes, totals, _ = self.observed_totals(trials)
        means, squares = totals / np.maximum(sizes, 1), np.empty(sizes.shape)
        for group in range(self.group_count):
            deviations = trials.values[self.outcome][..., 0] - means[:, [group]]
            squares[:, group] = np.where(self._members(trials, group), deviations**2, 0).sum(-1)
        return sizes, means, squares

    def _members(self, trials: Batch, group: int) -> Array:
        """Mark those of one group who are analysed, as `(replicate, participant)`."""
        inside = trials.mask[..., 0]
        for name in self.columns:
            for element, level in enumerate(self.participants.values[name][0, self.first_members[group]]):
                inside = inside & (trials.values[name][..., element] == level)
        return inside

    def by_group(self, value: Array) -> Array:
        """Return one number for each group, of a value that the design alone decides."""
        return np.broadcast_to(value[0, :, 0], self.participants.n)[self.first_members]

    def evaluate(self, node: Node) -> Array:
        """Return an expression's value in each group."""
        return self.by_group(self.participants.evaluate(node))

    def trials(self, at: int, outcomes: Array) -> Batch:
        """Return the first `at` participants, with each row of `outcomes` as one trial."""
        head = self.participants.head(at)
        values = {**head.values, self.outcome: outcomes[..., None]}
        return Batch(np.arange(len(outcomes)), at, values, head.columns | {self.outcome}, head.mask)


def fixed_group_design(
    plan: ScenarioPlan, analysis: AnalysisPlan, rules: Iterable[Rule], also: Iterable[Node] = ()
) -> FixedGroupDesign | None:
    """Return the design, if the model, `rules` and `also` read nothing random but the one outcome."""
    resolved, n = analysis.resolved, plan.resolved.n
    likelihood = sole_likelihood(plan, analysis)
    if likelihood is None or n > MOST_PARTICIPANTS:
        return None
    (outcome,) = names(likelihood.observed)
    terms = terms_in(rules)
    if not all(reads_only_totals(resolved, likelihood, term) for term in terms):
        return None
    read = _model_reads(resolved, likelihood) | names(resolved.spec.rows, *also)
    if outcome in read or outcome in plan.study.missing:
        return None
    columns = (read | term_reads(resolved, *terms)) - {outcome} - plan.constants.keys()
    period = period_of(plan, columns)
    if period is None or n % period != 0:
        return None
    participants = _participants(plan, columns)
    group = _group_numbers(participants.where(resolved.spec.rows), sorted(columns))
    if not 0 <= group.max() < MOST_GROUPS:
        return None
    return FixedGroupDesign(likelihood, participants, tuple(sorted(columns)), group, period)


def sole_likelihood(plan: ScenarioPlan, analysis: AnalysisPlan) -> Likelihood | None:
    """Return a conjugate model's one likelihood for participants, if it is of one uncensored column.

    It is None if the model reads a summary such as `mean(x)`, or if the study is not understood. Every exact
    route starts here, before it looks in the cache.
    """
    program = analysis.resolved.program
    if not (program and analysis.traits.closed_form and is_understood(plan.study, analysis.resolved.spec)):
        return None
    lines: list[Node] = [prior.distribution for prior in program.priors.values()]
    lines += [node for likelihood in program.likelihoods for node in likelihood.nodes]
    of_participants = [likelihood for likelihood in program.likelihoods if likelihood.axes.rows]
    if len(of_participants) != 1 or any(calls(line, *OVER_PARTICIPANTS) for line in lines):
        return None
    (likelihood,) = of_participants
    is_one_column = isinstance(likelihood.observed, Name) and not likelihood.axes.size
    return likelihood if is_one_column and not likelihood.event else None


def period_of(plan: ScenarioPlan, columns: set[str]) -> int | None:
    """Return after every how many participants these columns have fixed counts, or None if they never do.

    That is 1 if they follow from `row` alone, and the block's size if from one unstratified allocation alone.
    """
    lines = plan.study.lines
    sources = ancestors(plan, columns) - plan.constants.keys()
    if sources - {"row", *lines} or sources & {*plan.study.missing, *plan.supplied.axes}:
        return None
    draws = [call for name in sources - {"row"} for call in calls(lines[name], *RANDOM)]
    if not draws:
        return 1
    if len(draws) > 1 or "row" in sources:
        return None
    (draw,) = draws
    is_permuted_blocks = draw.function == "allocate" and dict(draw.keywords).keys() <= {"block"}
    return len(one_block(plan, draw)) if is_permuted_blocks else None


def one_block(plan: ScenarioPlan, allocate: Call) -> Array:
    """Return the arms in one permuted block, in order."""
    ratio = np.array([round(evaluate(share, plan.constants).item()) for share in allocate.args])
    block = allocate.keyword("block")
    size = round(evaluate(block, plan.constants).item()) if block else ratio.sum()
    return np.arange(len(ratio)).repeat(ratio * (size // ratio.sum()))


def reads_only_totals(analysis: ResolvedAnalysis, likelihood: Likelihood, term: Term) -> bool:
    """Return whether a term depends on the outcome through each group's total alone.

    A posterior does. So does any summary of a binary outcome, and a summary that is linear in a count.
    """
    (outcome,) = names(likelihood.observed)
    if outcome not in term_reads(analysis, term):
        return True
    family = likelihood.distribution.function
    if term.function is not None or family == "normal":
        return False
    return family == "bernoulli" or is_linear(term.node, [outcome])


def _participants(plan: ScenarioPlan, columns: set[str]) -> Batch:
    """Generate one trial with these columns and those that they follow from."""
    constants, n, needed = plan.constants, plan.resolved.n, ancestors(plan, columns)
    values = {**constants, "row": np.arange(n, dtype=float).reshape(1, n, 1)}
    for name, line in plan.study.lines.items():
        if name in needed:
            value = draw_line(name, line, values, Independent(Seeds(())), 1, n)
            values[name] = np.broadcast_to(value, (1, n, value.shape[-1]))
    return Batch(np.arange(1), n, values, frozenset(values - constants.keys()), np.ones((1, n, 1), bool))


def _group_numbers(participants: Batch, columns: list[str]) -> Array:
    """Number the combinations of the columns' values among those analysed, in their sorted order."""
    analysed = participants.mask[0, :, 0]
    combination = np.zeros(analysed.sum(), int)
    for name in columns:
        for element in participants.values[name][0, analysed].T:
            level = np.unique(element, return_inverse=True)[1]
            combination = np.unique(combination * participants.n + level, return_inverse=True)[1]
    group = np.full(participants.n, NOT_ANALYSED)
    group[analysed] = combination
    return group


def _model_reads(analysis: ResolvedAnalysis, likelihood: Likelihood) -> set[str]:
    """Return what the model and its estimands read, but for the outcome where it is observed."""
    program = analysis.program
    assert program
    history = [node for other in program.likelihoods if other is not likelihood for node in other.nodes]
    priors = [prior.distribution for prior in program.priors.values()]
    estimands = map(analysis.expression, analysis.estimands)
    read = names(likelihood.distribution, likelihood.weight, *history, *priors, *estimands)
    return read - program.priors.keys()
