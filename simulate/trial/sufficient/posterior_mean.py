"""Normal models with a known SD, where rules on one linear form depend on its posterior mean alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import scipy

from ....models.batch import Batch
from ....models.conjugate.analytic import SolvedBatch
from ....models.conjugate.engine import ConjugatePosterior
from ....models.conjugate.linear import KnownScale
from ....models.conjugate.reduction import SMOOTH, on_one_subject, template
from ....models.engine import Seeds
from ....results.fits import Fits
from ....study.analysis import ResolvedAnalysis
from ....study.language.expression import Call, Node, walk
from ....study.language.functions import Array
from ....study.rules import SUMMARIES, Rule, terms_in
from ....study.stages import Stage
from ...judging import comparisons
from ...methods.bayesian import summarise_posterior
from ...methods.engines import engine_for
from ...plan import AnalysisPlan, ScenarioPlan
from .fixed_groups import FixedGroupDesign

type Direction = tuple[float, ...]  # the coefficients of a linear form, scaled so that the largest is 1

STEPS_PER_SD = 64
MOST_VALUES = 400_000
MOST_STEPS = 2**17
REACH = 8.0  # SDs, beyond which a normal distribution has nothing


def is_line(cell: AnalysisPlan, layout: FixedGroupDesign) -> bool:
    """Whether the model is normal throughout with no unknown SD, and the design small enough to probe."""
    form = cell.traits.conjugate
    assert form
    is_plain = layout.likelihood.distribution.function == "normal" and not (form.scale or form.choices)
    return is_plain and not form.rates and len(layout.first) * layout.design.n <= MOST_VALUES


def conjugate_posterior(cell: AnalysisPlan, batch: Batch) -> ConjugatePosterior:
    """The posteriors of a block whose mask already marks who is analysed."""
    posterior, _ = engine_for(cell, "conjugate").fit(batch, Seeds(()))
    assert isinstance(posterior, ConjugatePosterior)
    return posterior


def known_scale(posterior: ConjugatePosterior) -> KnownScale:
    assert isinstance(posterior.solution.linear, KnownScale)
    return posterior.solution.linear


def unit_response_fits(
    cell: AnalysisPlan, layout: FixedGroupDesign, at: int
) -> tuple[ConjugatePosterior, Array]:
    """Fits to outcomes of 0, then with each group's in turn raised by its SD; and those SDs."""
    step = layout.by_group(layout.design.evaluate(layout.likelihood.distribution.args[1]))
    outcomes = np.vstack([0 * step, np.diag(step)])[:, layout.group[:at]]
    return conjugate_posterior(cell, layout.trials(at, outcomes).where(cell.resolved.spec.rows)), step


def shift_posterior(anchor: ConjugatePosterior, shifts: Array) -> ConjugatePosterior:
    """The anchor's first posterior, once for each shift of its standardised means."""
    linear, count = known_scale(anchor), len(shifts)
    weights, root, basis = (x[:1].repeat(count, 0) for x in (linear.weights, linear.root, linear.basis))
    shifted = KnownScale(weights, root, basis, linear.means[0] + shifts[:, None])
    batch = replace(anchor.solution.block.take(slice(1)), replicates=np.arange(count))
    return replace(
        anchor, solution=SolvedBatch(anchor.solution.form, batch, shifted, [], np.ones(count, bool))
    )


def moments(posterior: ConjugatePosterior, direction: Direction) -> tuple[Array, Array]:
    """Each replicate's posterior mean and SD of a linear form."""
    mean, sd = known_scale(posterior).marginal(np.array([direction]), np.zeros(1)).parameters
    return mean[:, 0], sd[:, 0]


def column_directions(
    cell: AnalysisPlan, posterior: ConjugatePosterior, rules: Iterable[Rule]
) -> dict[str, Direction]:
    """For each column of an estimand or a P(...), the linear form that it follows, if there is just one."""
    planned, found = cell.resolved, dict[str, Direction]()
    assert planned.program
    for name, axes in planned.estimands.items():
        directions = _directions(cell, posterior, planned.expression(name))
        for label, its in zip(axes.labels(name), directions, strict=False):
            found |= {f"{label}.{summary}": its for summary in SUMMARIES}
    for term in (term for term in terms_in(rules) if term.function == "P"):
        if condition := on_one_subject(planned.expression(term.argument), set(planned.program.priors)):
            found |= dict(zip(term.columns, _directions(cell, posterior, condition.subject), strict=False))
    return found


def _directions(cell: AnalysisPlan, posterior: ConjugatePosterior, node: Node) -> Iterable[Direction]:
    """Element by element, for a smooth function of one linear form. None at all for anything else."""
    assert cell.traits.conjugate and cell.resolved.program
    found = template(node, cell.traits.conjugate, set(cell.resolved.program.priors))
    if not found or len(found.linear) != 1:
        return ()
    if any(isinstance(part, Call) and part.function not in SMOOTH for part in walk(found.node)):
        return ()
    (form,) = found.linear.values()
    listed = [each.coefficients[0] for each in posterior.solution.linear_form(form)]
    if not all(each.any() and np.isfinite(each).all() for each in listed):
        return ()
    scaled = [each / each[(np.abs(each) / np.abs(each).max()).round(12).argmax()] for each in listed]
    return cycle([tuple(float(f"{x:.12g}") + 0.0 for x in each) for each in scaled])


class FitsByPosteriorMean:
    """The fits that one look can give, by the posterior mean of a linear form. `anchor` holds one of them.

    Whatever does not follow from that mean alone, or would take draws, is left out, and so is unknown.
    """

    def __init__(
        self,
        plan: ScenarioPlan,
        cell: AnalysisPlan,
        anchor: ConjugatePosterior,
        direction: Direction,
        stages: Sequence[Stage],
    ) -> None:
        self.plan, self.cell, self.anchor, self.direction, self.stages = plan, cell, anchor, direction, stages
        self.rules = [rule for stage in stages for rule in stage.rules]
        mean, sd = moments(anchor, direction)
        self.sd = float(sd[0])
        along = {
            name for name, its in column_directions(cell, anchor, self.rules).items() if its == direction
        }
        self._terms, self._planned = terms_in(self.rules), cell.resolved
        self._restrict(along)
        probe = self._answer(mean[:1])
        self.columns = along - drawn_columns(probe, self._planned)
        self._restrict(self.columns)

    def __call__(self, means: Array) -> Fits:
        """The fits that have these posterior means, but for their predictions."""
        fits = self._answer(means)
        fits.blank_drawn()
        for name, estimates in fits.estimates.items():
            follows = [
                f"{label}.estimate" in self.columns for label in self._planned.estimands[name].labels(name)
            ]
            for summary in SUMMARIES:
                setattr(estimates, summary, np.where(follows, estimates.summary(summary), np.nan))
        for term, values in fits.terms.items():
            values.value = np.where([name in self.columns for name in term.columns], values.value, np.nan)
        return fits

    def signs(self, fits: Fits, plan: ScenarioPlan) -> Array:
        """The rules' comparisons, with the thresholds of this scenario."""
        return comparisons(self.stages, fits, plan.unstopped(self.cell))

    def _restrict(self, columns: set[str]) -> None:
        self._terms = [term for term in self._terms if not columns.isdisjoint(term.columns)]
        estimands = {
            name: axes
            for name, axes in self._planned.estimands.items()
            if any(f"{label}.estimate" in columns for label in axes.labels(name))
        }
        self._planned = replace(self._planned, estimands=estimands)

    def _answer(self, means: Array) -> Fits:
        linear = known_scale(self.anchor)
        loadings = np.array(self.direction) @ linear.basis[0, 0]
        shifts = (means - loadings @ linear.means[0, 0])[:, None] * loadings / (loadings @ loadings)
        return summarise_posterior(
            Fits.of(len(means)),
            self.plan.study,
            self._planned,
            shift_posterior(self.anchor, shifts),
            self._terms,
        )


def drawn_columns(fits: Fits, analysis: ResolvedAnalysis) -> set[str]:
    """The columns of the estimands and the terms that have a Monte Carlo error in any of these fits."""
    drawn = set()
    for name, estimates in fits.estimates.items():
        for element, label in enumerate(analysis.estimands[name].labels(name)):
            if estimates.error is not None and estimates.error[:, element].any():
                drawn |= {f"{label}.{summary}" for summary in SUMMARIES}
    for term, values in fits.terms.items():
        if values.error is not None:
            drawn |= {name for name, errors in zip(term.columns, values.error.T, strict=True) if errors.any()}
    return drawn


def window(mean: Array, sd: Array) -> tuple[Array, Array]:
    """The centre and half-width of a range that holds a normal distribution. Its neighbours get the same."""
    half = np.exp2(np.ceil(np.log2(2 * REACH * sd)))
    return np.round(mean / half) * half, half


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
        below = scipy.special.ndtr(np.nan_to_num((edges - mean[:, None]) / sd[:, None]))
    return np.asarray(np.diff(below, prepend=0, append=1))
