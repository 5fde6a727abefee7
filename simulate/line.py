"""Normal models with a known SD, where rules on one linear form depend on its posterior mean alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.models.analytic import Solution
from calibrant.models.block import Block
from calibrant.models.conjugate import ConjugatePosterior
from calibrant.models.engine import Seeds
from calibrant.models.linear import KnownScale
from calibrant.models.marginals import special
from calibrant.models.reduction import SMOOTH, on_one_subject, template
from calibrant.simulate.columns import Columns
from calibrant.simulate.engines import engine_for
from calibrant.simulate.fitting import answer
from calibrant.simulate.judge import comparisons
from calibrant.simulate.layout import Layout
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.expression import Call, Node, walk
from calibrant.study.functions import Array
from calibrant.study.rules import Rule, Term

type Direction = tuple[float, ...]  # the coefficients of a linear form, scaled so that the largest is 1

STEPS_PER_SD = 64
MOST_STEPS = 2**17
REACH = 8.0  # SDs, beyond which a normal distribution has nothing


def is_line(cell: Cell, layout: Layout) -> bool:
    assert (form := cell.form)
    return layout.likelihood.distribution.function == "normal" and not (
        form.scale or form.choices or form.rates
    )


def solved(cell: Cell, block: Block) -> ConjugatePosterior:
    """The posteriors of a block whose mask already marks who is analysed."""
    posterior, _ = engine_for(cell, "conjugate").fit(block, Seeds(()))
    assert isinstance(posterior, ConjugatePosterior)
    return posterior


def moments(posterior: ConjugatePosterior, direction: Direction) -> tuple[Array, Array]:
    """Each replicate's posterior mean and SD of a linear form."""
    linear = posterior.solution.linear
    assert isinstance(linear, KnownScale)
    mean, sd = linear.marginal(np.array([direction]), np.zeros(1))[0].parameters
    return mean[:, 0], sd[:, 0]


def directions(cell: Cell, posterior: ConjugatePosterior, asked: Node | Term) -> list[Direction] | None:
    """For each element of an estimand or a term, the one linear form that it is a smooth function of."""
    assert cell.form and cell.planned.program
    parameters = set(cell.planned.program.priors)
    if isinstance(asked, Term) and asked.function in (None, "predictive"):
        return None
    node = cell.planned.expression(asked.argument if isinstance(asked, Term) else asked)
    if isinstance(asked, Term) and asked.function == "P":
        if (condition := on_one_subject(node, parameters)) is None:
            return None
        node = condition.subject
    found = template(node, cell.form, parameters)
    if not found or len(found.linear) != 1:
        return None
    if any(isinstance(part, Call) and part.function not in SMOOTH for part in walk(found.node)):
        return None
    forms = posterior.solution.linear_form(*found.linear.values(), cell.form)
    listed = [each.coefficients[0] for each in forms if each.coefficients is not None]
    if not all(each.any() and np.isfinite(each).all() for each in listed):
        return None
    listed = [each / each[np.abs(each).round(12).argmax()] for each in listed]
    return [tuple((each.round(12) + 0.0).tolist()) for each in listed]


def sole_direction(cell: Cell, posterior: ConjugatePosterior, rules: Iterable[Rule]) -> Direction | None:
    """The linear form behind every term of the rules, if they have just one. Predictions are left aside."""
    terms = [term for rule in rules for term in rule.terms.values() if term.function != "predictive"]
    found = {each for term in terms for each in directions(cell, posterior, term) or [None]}  # type: ignore[list-item]
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Line:
    """The fits that one look can give, by the posterior mean of a linear form. `anchor` holds one of them."""

    plan: Plan
    cell: Cell
    anchor: ConjugatePosterior
    direction: Direction

    @property
    def sd(self) -> float:
        return float(moments(self.anchor, self.direction)[1][0])

    def __call__(self, means: Array, rules: Sequence[Rule]) -> Columns:
        """The columns of `fit_once` but for predictions. Only those that follow the linear form are of use."""
        solution, count = self.anchor.solution, len(means)
        assert isinstance(linear := solution.linear, KnownScale)
        loadings = np.array(self.direction) @ linear.basis[0, 0]
        shifts = (means - loadings @ linear.means[0, 0])[:, None, None] * loadings / (loadings @ loadings)
        same = (
            np.broadcast_to(x[0], (count, *x.shape[1:])) for x in (linear.weights, linear.root, linear.basis)
        )
        weights, root, basis = same
        moved = KnownScale(weights, root, basis, linear.means[0] + shifts)
        block = replace(solution.block.take([0]), replicates=np.arange(count))
        posterior = replace(self.anchor, solution=Solution(block, moved, [], np.ones(count, bool)))
        terms = {key: term for rule in rules for key, term in rule.terms.items()}
        columns = answer(self.plan.study, self.cell.planned, posterior, terms.values())
        return columns | {"failed": np.zeros(count, np.int8), "sample_size": np.full(count, float(block.n))}

    def signs(self, columns: Columns, rules: Sequence[Rule]) -> Array:
        return comparisons(self.cell.planned, rules, columns, self.plan.trial.scope.constants)

    def needs_draws(self, rules: Sequence[Rule]) -> bool:
        columns = self(moments(self.anchor, self.direction)[0][:1], rules)
        return any(column.any() for name, column in columns.items() if name.endswith(".error"))


def changes(signs: Callable[[Array], Array], low: float, high: float, sd: float) -> Array:
    """The points between `low` and `high` at which any column of `signs` changes, to 1e-9 of `sd`."""
    points = np.linspace(low, high, int(min(STEPS_PER_SD * (high - low) / sd + 2, MOST_STEPS)))[None]
    while True:
        found = signs(points.ravel()).reshape(*points.shape, -1)
        differs = (found[:, 1:] != found[:, :-1]).any(-1)
        left, right = points[:, :-1][differs], points[:, 1:][differs]
        if not len(left) or right[0] - left[0] <= max(1e-9 * sd, 1e-14 * np.abs(left).max()):
            return np.asarray(left / 2 + right / 2)
        points = np.linspace(left, right, 257, axis=1)


def mass_between(edges: Array, mean: Array, sd: Array) -> Array:
    """For each normal distribution, its mass below, between and above the edges."""
    with np.errstate(all="ignore"):
        below = special().ndtr(np.nan_to_num((edges - mean[:, None]) / sd[:, None]))
    return np.diff(below, prepend=0, append=1)
