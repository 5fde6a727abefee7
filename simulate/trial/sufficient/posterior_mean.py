"""Normal models with a known SD, where a rule on one linear form depends on its posterior mean alone.

With a known SD and groups of fixed size, the posterior covariance is the same in every trial. The posterior
of a linear form c'θ is then normal(m, s) with a fixed s, and so m is a sufficient statistic for it.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
import scipy

from ....models.batch import Batch
from ....models.conjugate.analytic import SolvedBatch
from ....models.conjugate.engine import ConjugatePosterior
from ....models.conjugate.linear import KnownScale
from ....models.conjugate.reduction import SMOOTH, on_one_subject, template
from ....models.engine import Seeds
from ....results.fits import Fits
from ....study.language.expression import Call, Node, text, walk
from ....study.language.functions import Array
from ....study.language.shapes import ValueShape
from ....study.rules import SUMMARIES, Rule, Term, terms_in
from ....study.stages import Stage
from ...judging import comparisons
from ...methods.bayesian import summarise_posterior
from ...methods.engines import engine_for
from ...plan import AnalysisPlan, ScenarioPlan
from .fixed_groups import FixedGroupDesign

type Direction = tuple[float, ...]  # the coefficients c of a linear form, scaled so that the largest is 1

REACH = 8.0  # SDs, beyond which a normal distribution has 1e-15 of its mass
STEPS_PER_SD = 64  # in the search for changes, which can miss a rule that holds over less than one step
SUBDIVISIONS = 256  # of a step in which there is a change, in each further round
# Limits on time and memory only.
MOST_STEPS = 2**17
MOST_VALUES = 400_000  # in the data sets of `unit_response_fits`


class Output(NamedTuple):
    """One element of something that a fit supplies: of the estimand of this name, or of a rule's term."""

    source: str | Term
    position: int


def outputs_of(source: str | Term, shape: ValueShape) -> list[Output]:
    """Return every element of an estimand or a term. A term such as `low(effect)` stands for its estimand."""
    if isinstance(source, Term) and source.function in SUMMARIES:
        source = text(source.argument)
    return [Output(source, position) for position in range(shape.size or 1)]


def has_fixed_covariance(analysis: AnalysisPlan, design: FixedGroupDesign) -> bool:
    """Return whether the model is normal throughout, with no mixture or unknown SD, and not too large."""
    model = analysis.traits.conjugate
    assert model
    is_normal = design.likelihood.distribution.function == "normal" and not model.rates
    is_small = design.group_count * design.participants.n <= MOST_VALUES
    return is_normal and is_small and not model.scale and not model.choices


def conjugate_posterior(analysis: AnalysisPlan, batch: Batch) -> ConjugatePosterior:
    """Return the posteriors of a batch whose mask already marks who is analysed."""
    posterior, _ = engine_for(analysis, "conjugate").fit(batch, Seeds(()))
    assert isinstance(posterior, ConjugatePosterior)
    return posterior


def unit_response_fits(
    analysis: AnalysisPlan, design: FixedGroupDesign, at: int
) -> tuple[ConjugatePosterior, Array]:
    """Fit outcomes of 0, and then each group's in turn raised by its SD. Return the fits, and those SDs."""
    steps = design.evaluate(design.likelihood.distribution.args[1])
    outcomes = np.vstack([np.zeros_like(steps), np.diag(steps)])[:, design.group[:at]]
    trials = design.trials(at, outcomes).where(analysis.resolved.spec.rows)
    return conjugate_posterior(analysis, trials), steps


def moments(posterior: ConjugatePosterior, direction: Direction) -> tuple[Array, Array]:
    """Return each replicate's posterior mean and SD of a linear form."""
    mean, sd = _known_scale(posterior).marginal(np.array([direction]), np.zeros(1)).parameters
    return mean[:, 0], sd[:, 0]


def output_directions(
    analysis: AnalysisPlan, posterior: ConjugatePosterior, rules: Iterable[Rule]
) -> dict[Output, Direction]:
    """Return the linear form that each element of an estimand or a `P(...)` follows, if there is just one."""
    resolved = analysis.resolved
    assert resolved.program
    subjects = [
        (outputs_of(name, shape), resolved.expression(name)) for name, shape in resolved.estimands.items()
    ]
    for term in terms_in(rules):
        if term.function == "P":
            condition = on_one_subject(resolved.expression(term.argument), set(resolved.program.priors))
            if condition:
                subjects.append((outputs_of(term, term.axes), condition.subject))
    directions: dict[Output, Direction] = {}
    for outputs, subject in subjects:  # one number may be compared with a vector of thresholds
        directions.update(zip(outputs, cycle(_directions(analysis, posterior, subject)), strict=False))
    return directions


def _directions(analysis: AnalysisPlan, posterior: ConjugatePosterior, node: Node) -> list[Direction]:
    """Return each element's direction if `node` is a smooth function of one linear form, or else none."""
    assert analysis.traits.conjugate and analysis.resolved.program
    function = template(node, analysis.traits.conjugate, set(analysis.resolved.program.priors))
    if not function or len(function.linear) != 1:
        return []
    if any(isinstance(part, Call) and part.function not in SMOOTH for part in walk(function.node)):
        return []
    (linear_form,) = function.linear.values()
    by_element = [element.coefficients[0] for element in posterior.solution.linear_form(linear_form)]
    if not all(coefficients.any() and np.isfinite(coefficients).all() for coefficients in by_element):
        return []
    return [_as_direction(coefficients) for coefficients in by_element]


def _as_direction(coefficients: Array) -> Direction:
    """Scale and round coefficients to 12 digits, so that all multiples of a linear form compare equal."""
    relative = np.abs(coefficients) / np.abs(coefficients).max()
    scaled = coefficients / coefficients[relative.round(12).argmax()]
    return tuple(float(f"{coefficient:.12g}") for coefficient in scaled)


class FitsByPosteriorMean:
    """The fits that one look can give, as a function of the posterior mean of a linear form.

    `anchor` holds one of those fits, and the others are shifts of it. Only the `outputs` that follow from
    that mean alone, and take no draws, have values; the rest are unknown.
    """

    def __init__(
        self,
        plan: ScenarioPlan,
        analysis: AnalysisPlan,
        anchor: ConjugatePosterior,
        direction: Direction,
        stages: Sequence[Stage],
    ) -> None:
        self.plan, self.analysis, self.anchor = plan, analysis, anchor
        self.direction, self.stages = direction, stages
        self.rules = [rule for stage in stages for rule in stage.rules]
        mean, sd = moments(anchor, direction)
        self.sd = float(sd[0])
        directions = output_directions(analysis, anchor, self.rules)
        along = {output for output in directions if directions[output] == direction}
        self.outputs = along - _drawn_outputs(self._summarise(mean[:1], along))

    def __call__(self, means: Array) -> Fits:
        """Return the fits that have these posterior means, without their predictions."""
        fits = self._summarise(means, self.outputs)
        fits.blank_drawn()
        for name, estimates in fits.estimates.items():
            follows = self._follows(name, self.analysis.resolved.estimands[name])
            for summary in SUMMARIES:
                setattr(estimates, summary, np.where(follows, estimates.summary(summary), np.nan))
        for term, values in fits.terms.items():
            values.value = np.where(self._follows(term, term.axes), values.value, np.nan)
        return fits

    def comparisons(self, fits: Fits, plan: ScenarioPlan) -> Array:
        """Return the outcome of every comparison in the rules, with the thresholds of this scenario."""
        return comparisons(self.stages, fits, plan.unstopped(self.analysis))

    def _follows(self, source: str | Term, shape: ValueShape) -> list[bool]:
        return [output in self.outputs for output in outputs_of(source, shape)]

    def _summarise(self, means: Array, outputs: Set[Output]) -> Fits:
        """Summarise each estimand and term that has an element among `outputs`."""
        resolved, sources = self.analysis.resolved, {output.source for output in outputs}
        estimands = {name: shape for name, shape in resolved.estimands.items() if name in sources}
        return summarise_posterior(
            Fits.of(len(means)),
            self.plan.study,
            replace(resolved, estimands=estimands),
            self._posteriors(means),
            [term for term in terms_in(self.rules) if term in sources],
        )

    def _posteriors(self, means: Array) -> ConjugatePosterior:
        """Move the anchor's first posterior, once for each of these means of the linear form.

        The posterior is held as θ = B z, with standardised means μ for z. With l = B'c the form's mean is
        l'μ, so adding (m - l'μ) l / l'l to μ makes it m.
        """
        linear, solution, count = _known_scale(self.anchor), self.anchor.solution, len(means)
        loadings = np.array(self.direction) @ linear.basis[0, 0]
        shifts = (means - loadings @ linear.means[0, 0])[:, None] * loadings / (loadings @ loadings)
        weights, root, basis = (
            np.broadcast_to(part[:1], (count, *part.shape[1:]))
            for part in (linear.weights, linear.root, linear.basis)
        )
        shifted = _CommonCovariance(weights, root, basis, linear.means[0] + shifts[:, None])
        batch = replace(solution.batch.take(slice(1)), replicates=np.arange(count))
        return replace(
            self.anchor, solution=SolvedBatch(solution.model, batch, shifted, [], np.ones(count, bool))
        )


class _CommonCovariance(KnownScale):
    """Posteriors that differ in their means alone, so that a linear form is rewritten once for them all."""

    def loadings(self, coefficients: Array) -> Array:
        loadings = np.einsum("rp,cpz->rcz", coefficients, self.basis[0])
        return np.broadcast_to(loadings, (len(self.weights), *loadings.shape[1:]))


def _known_scale(posterior: ConjugatePosterior) -> KnownScale:
    assert isinstance(posterior.solution.linear, KnownScale)
    return posterior.solution.linear


def _drawn_outputs(fits: Fits) -> set[Output]:
    """Return the outputs that have a Monte Carlo error in any of these fits."""
    errors: dict[str | Term, Array | None] = {name: values.error for name, values in fits.estimates.items()}
    errors |= {term: values.error for term, values in fits.terms.items()}
    return {
        Output(source, int(position))
        for source, error in errors.items()
        if error is not None
        for position in np.flatnonzero(error.any(0))
    }


def search_window(mean: Array, sd: Array) -> tuple[Array, Array]:
    """Return the centre and half-width of a range that holds `REACH` SDs on each side of a mean.

    The half-width is the power of two at or above 2 `REACH` SDs, and the centre is the nearest multiple of
    it. Similar distributions thus get the very same range, which needs to be searched only once.
    """
    half_width = np.exp2(np.ceil(np.log2(2 * REACH * sd)))
    return np.round(mean / half_width) * half_width, half_width


def change_points(flags_at: Callable[[Array], Array], low: float, high: float, sd: float) -> Array:
    """Return the points between `low` and `high` at which any column of `flags_at` changes.

    A grid finds the steps that hold a change, and each is subdivided until it is 1e-9 of `sd` wide, or as
    narrow as floating point allows.
    """
    points = np.linspace(low, high, int(min(STEPS_PER_SD * (high - low) / sd + 2, MOST_STEPS)))[None]
    while True:
        flags = flags_at(points.ravel()).reshape(*points.shape, -1)
        differs = (flags[:, 1:] != flags[:, :-1]).any(-1)
        left, right = points[:, :-1][differs], points[:, 1:][differs]
        if len(left) == 0 or right[0] - left[0] <= max(1e-9 * sd, 1e-14 * np.abs(left).max()):
            return np.asarray(left / 2 + right / 2)
        points = np.linspace(left, right, SUBDIVISIONS + 1, axis=1)


def mass_between(edges: Array, mean: Array, sd: Array) -> Array:
    """Return each normal distribution's mass below, between and above the edges. An SD may be 0."""
    with np.errstate(all="ignore"):
        below = scipy.special.ndtr(np.nan_to_num((edges - mean[:, None]) / sd[:, None]))
    return np.asarray(np.diff(below, prepend=0, append=1))
