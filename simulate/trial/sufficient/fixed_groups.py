"""Designs whose groups have fixed sizes and one outcome: those that can be worked out without simulation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from ....models.batch import Batch
from ....models.conjugate.affine import is_linear
from ....models.engine import Seeds
from ....study.analysis import ResolvedAnalysis
from ....study.language.distributions import DISTRIBUTIONS, RANDOM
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

MOST_GROUPS = 64
MOST_PARTICIPANTS = 200_000


@dataclass(frozen=True)
class FixedGroupDesign:
    """`design` is one trial without its outcome. `group` numbers its participants, with -1 if not analysed.

    Those of one group are alike in `columns`. Each group's size is fixed after every `period` participants.
    """

    likelihood: Likelihood
    design: Batch
    columns: tuple[str, ...]
    group: Array
    period: int

    @property
    def outcome(self) -> str:
        (name,) = names(self.likelihood.observed)
        return name

    @cached_property
    def first(self) -> Array:
        """One participant of each group."""
        return np.array([np.argmax(self.group == group) for group in range(self.group.max() + 1)])

    def under(self, plan: ScenarioPlan) -> "FixedGroupDesign":
        """The layout with the values of another scenario that shares it."""
        return replace(self, design=replace(self.design, values={**self.design.values, **plan.constants}))

    def sizes(self, at: int) -> Array:
        return np.bincount(self.group[:at] + 1, minlength=len(self.first) + 1)[1:]

    def totals(self, block: Batch, ats: Sequence[int]) -> tuple[Array, Array]:
        """Each group's analysed participants and its total, as `(look, replicate, group)`.

        The sizes are -1 in a trial that has an analysed participant who belongs to no group.
        """
        outcome, analysed = block.values[self.outcome][..., 0], block.mask[..., 0]
        outcome = outcome if (everyone := analysed.all()) else np.where(analysed, outcome, 0.0)
        sizes, totals = np.empty((2, len(ats), len(block), len(self.first)))
        for group, first in enumerate(self.first):
            alike = [
                block.values[name][..., element] == level
                for name in self.columns
                for element, level in enumerate(self.design.values[name][0, first])
            ]
            inside = reduce(np.logical_and, alike if alike and everyone else [*alike, analysed])
            for look, (start, stop) in enumerate(pairwise([0, *ats])):
                part = inside[:, start:stop].astype(float)  # a look at a time stays in the cache
                sizes[look, :, group] = part @ np.ones(stop - start)
                totals[look, :, group] = np.vecdot(part, outcome[:, start:stop])
        complete = sizes.sum((0, 2)) == analysed.sum(-1)
        return np.where(complete[:, None], sizes.cumsum(0), -1), totals.cumsum(0)

    def by_group(self, value: Array) -> Array:
        """One number per group, of a value that the design alone decides."""
        return np.broadcast_to(value[0, :, 0], self.design.n)[self.first]

    def trials(self, at: int, outcomes: Array) -> Batch:
        """The design's first `at` participants, with each row of `outcomes` as one trial."""
        head = self.design.head(at)
        values = {**head.values, self.outcome: outcomes[..., None]}
        return Batch(np.arange(len(outcomes)), at, values, head.columns | {self.outcome}, head.mask)


def layout_of(
    plan: ScenarioPlan, cell: AnalysisPlan, rules: Iterable[Rule], also: Iterable[Node] = ()
) -> FixedGroupDesign | None:
    """The layout, if the model, `rules` and `also` read nothing that chance decides but the one outcome."""
    planned, constants, n = cell.resolved, plan.constants, plan.resolved.n
    if not (likelihood := sole_likelihood(cell)) or n > MOST_PARTICIPANTS:
        return None
    (outcome,) = names(likelihood.observed)
    terms = terms_in(rules)
    if not all(reads_totals(planned, likelihood, term) for term in terms):
        return None
    read = _model_reads(planned, likelihood) | names(planned.spec.rows, *also)
    if outcome in read or outcome in plan.study.missing:
        return None
    read = (read | term_reads(planned, *terms)) - {outcome} - constants.keys()
    if (period := period_of(plan, read)) is None or n % period:
        return None
    design = _design(plan, read)
    group = _groups(design.where(planned.spec.rows), sorted(read))
    if not 0 <= group.max() < MOST_GROUPS:
        return None
    return FixedGroupDesign(likelihood, design, tuple(sorted(read)), group, period)


def sole_likelihood(cell: AnalysisPlan) -> Likelihood | None:
    """The conjugate model's one line for participants, if it describes one column and centres nothing."""
    if not cell.traits.closed_form or not (program := cell.resolved.program):
        return None
    lines: list[Node] = [prior.distribution for prior in program.priors.values()]
    lines += [node for each in program.likelihoods for node in each.nodes]
    found = [each for each in program.likelihoods if each.axes.rows]
    if len(found) != 1 or any(calls(line, *OVER_PARTICIPANTS) for line in lines):
        return None
    plain = isinstance(found[0].observed, Name) and not found[0].axes.size and not found[0].event
    return found[0] if plain else None


def period_of(plan: ScenarioPlan, read: set[str]) -> int | None:
    """After every how many participants these columns have fixed counts. None if chance decides them."""
    lines, constants = plan.study.lines, plan.constants
    sources = ancestors(plan, read) - constants.keys()
    if sources - {"row", *lines} or sources & {*plan.study.missing, *plan.supplied.axes}:
        return None
    draws = [call for name in sources - {"row"} for call in calls(lines[name], *RANDOM)]
    if not draws:
        return 1
    if len(draws) > 1 or "row" in sources or draws[0].function in (*DISTRIBUTIONS, "mixture"):
        return None
    return None if draws[0].keyword("strata") else len(one_block(plan, draws[0]))


def one_block(plan: ScenarioPlan, allocate: Call) -> Array:
    """The arms in one permuted block."""
    ratio, block = allocate.args, allocate.keyword("block")
    shares = np.array([round(evaluate(each, plan.constants).item()) for each in ratio])
    size = round(evaluate(block, plan.constants).item()) if block else shares.sum()
    return np.arange(len(shares)).repeat(shares * (size // shares.sum()))


def reads_totals(planned: ResolvedAnalysis, likelihood: Likelihood, term: Term) -> bool:
    """Whether a term depends on the outcome through each group's total alone."""
    (outcome,) = names(likelihood.observed)
    if outcome not in term_reads(planned, term):
        return True
    family = likelihood.distribution.function
    return not term.function and (
        family == "bernoulli" or (family != "normal" and is_linear(term.node, [outcome]))
    )


def _design(plan: ScenarioPlan, read: set[str]) -> Batch:
    """One trial with these columns and those that they follow from."""
    constants, n, needed = plan.constants, plan.resolved.n, ancestors(plan, read)
    values = {**constants, "row": np.arange(n, dtype=float).reshape(1, n, 1)}
    for name in (name for name in plan.study.lines if name in needed):
        value = draw_line(name, plan.study.lines[name], values, Independent(Seeds(())), 1, n)
        values[name] = np.broadcast_to(value, (1, n, value.shape[-1]))
    return Batch(np.arange(1), n, values, frozenset(values - constants.keys()), np.ones((1, n, 1), bool))


def _groups(design: Batch, columns: list[str]) -> Array:
    """A number for each combination of the columns' values, in their sorted order; -1 if not analysed."""
    analysed = design.mask[0, :, 0]
    code = np.zeros(analysed.sum(), int)
    for column in (column for name in columns for column in design.values[name][0, analysed].T):
        level = np.unique(column, return_inverse=True)[1]
        code = np.unique(code * design.n + level, return_inverse=True)[1]
    group = np.full(design.n, -1)
    group[analysed] = code
    return group


def _model_reads(planned: ResolvedAnalysis, likelihood: Likelihood) -> set[str]:
    """What the model and its estimands read, but for the outcome where it is observed."""
    program = planned.program
    assert program
    others = [node for each in program.likelihoods if each is not likelihood for node in each.nodes]
    priors = [prior.distribution for prior in program.priors.values()]
    estimands = map(planned.expression, planned.estimands)
    return (
        names(likelihood.distribution, likelihood.weight, *others, *priors, *estimands)
        - program.priors.keys()
    )
