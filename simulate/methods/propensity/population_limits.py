"""What a propensity candidate does in the population itself, where no sampling noise hides it."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from threading import Lock
from typing import cast

import numpy as np
from cachetools import LRUCache, cached

from ....models.batch import Batch
from ....models.engine import Seeds
from ....results.records import CandidateCheck, PopulationValue, Tables
from ....study.errors import mistake, placed
from ....study.formulas import linear
from ....study.language.expression import Call, Node, is_call, names, rewrite
from ....study.language.functions import Array, expit
from ....study.weighted_estimands import not_the_target
from ....study.weighting import CandidateSpec
from ...data.generate import as_observed, draw_parameters
from ...data.population import population
from ...data.streams import Independent
from ...data.truth import ancestors, randomisations
from ...plan import ScenarioPlan
from .observed import observed_values
from .rows import BLANK_DATA, EMPTY_STRATUM, INFINITE_WEIGHT, NO_BALANCE, NO_OVERLAP, WeightedRows
from .weights import Weighted, weigh

POINTS = 8192  # a power of 2, as Sobol points need; in each randomisation, over all courses of treatment
FEWEST_POINTS = 256
SAME_LOGIT = 1e-6  # the error that a converged fit may have in a logit
SAME_SCORE = 1e-13  # probabilities this near are equal but for rounding, even if their logits are infinite


def population_tables(plan: ScenarioPlan, candidate: CandidateSpec) -> Tables:
    """A candidate's tables for the manifest. A study whose weights cannot mean what they say is refused."""
    return _in_population(plan, candidate) + Tables(observed=list(observed_values(plan, candidate)))


def _once_per_population[F: Callable[[ScenarioPlan, CandidateSpec], object]](function: F) -> F:
    """Scenarios share the answer if they differ only in what no weight reads, such as `n` or an effect."""

    def key(plan: ScenarioPlan, candidate: CandidateSpec) -> Hashable:
        study, read = plan.study, ancestors(plan, _read(plan, candidate))
        stated = repr(
            [
                study.seed,
                study.parameters,
                study.lines,
                study.missing,
                candidate,
            ]
        )
        values = plan.resolved.scope.signature(read | {"n"} if "row" in read else read)
        return stated, values, plan.supplied.resampled, *plan.supplied.fingerprints.values()

    return cast(F, cached(LRUCache(256), key, Lock())(function))


@_once_per_population
def _in_population(plan: ScenarioPlan, candidate: CandidateSpec) -> Tables:
    """The candidate's balance and coefficients, and whether it is correct.

    Where each trial draws a population of its own, there is no one population balance, and a candidate is
    correct if it is so under several draws. A learner and a matching have no limit that can be worked out,
    nor have weights that do not exist in the population, nor any when the true scores are not stated.
    """
    no_limit = Tables(candidates=[CandidateCheck(correct=None, score_error=math.nan)])
    if candidate.learner or candidate.match or not candidate.truths:
        return no_limit
    balances, unweighted, gaps, coefficients = [], [], [], []
    with (
        placed("weighting", *(() if candidate.kind == "oracle" else ("candidates", candidate.name))),
        np.errstate(all="ignore"),
    ):
        for rows in _populations(plan, candidate):
            weighted = _weigh(plan, rows, candidate)
            if weighted.findings.failed and (candidate.entropy or candidate.strata or candidate.trim):
                return no_limit
            if candidate.kind == "oracle":
                _check_oracle(plan, rows, weighted, candidate)
                unweighted.append(_balance(weighted.described, candidate, None))
            gaps.append(_gap(rows, weighted))
            coefficients.append(_coefficients(weighted))
            balances.append(_balance(weighted.described, candidate, weighted.weights))
    largest_gaps, score_errors = np.array(gaps).T
    correct: bool | None = bool(largest_gaps.max() <= SAME_LOGIT)
    has_unknown_censoring = candidate.censoring is not None and candidate.censoring.truth is None
    if _selects_on_treatment(plan, candidate) or (correct and has_unknown_censoring):
        correct = None
    check = CandidateCheck(correct=correct, score_error=float(score_errors.mean()))
    if _drawn(plan, candidate):
        return Tables(candidates=[check])
    return Tables(
        candidates=[check],
        population=_averages(balances),
        unweighted=_averages(unweighted) if unweighted else [],
        coefficients=_averages(coefficients),
    )


def _balance(rows: WeightedRows, candidate: CandidateSpec, weights: Array | None) -> dict[str, float]:
    """The population's balance at every treatment under these weights, or its SMDs under none."""
    figures: dict[str, float] = {}
    for step in candidate.steps:
        balance = rows.balance(step, candidate.settings.sd)
        of_step = balance.unweighted() if weights is None else balance.weighted(weights)
        figures |= {quantity + step.suffix: value[0] for quantity, value in of_step.items()}
    return figures


def _selects_on_treatment(plan: ScenarioPlan, candidate: CandidateSpec) -> bool:
    """Whether `rows:` depends on treatment, directly or through what makes a column blank.

    The generating probability is then not the propensity among those analysed, and is no standard.
    """

    def cause_of_blank(part: Node) -> Node | None:
        if not is_call(part, "missing"):
            return None
        return Call("list", tuple(plan.study.missing[x] for x in names(part) & plan.study.missing.keys()))

    rows = candidate.rows
    read = ancestors(plan, names(rewrite(rows, cause_of_blank))) if rows else set()
    return not read.isdisjoint(candidate.settings.treatment)


@_once_per_population
def at_limit(plan: ScenarioPlan, candidate: CandidateSpec) -> CandidateSpec:
    """The candidate with each score written out at the coefficients that its fit converges to."""
    drawn = _drawn(plan, candidate)
    if drawn:
        cause = f"there is no one limit, since each trial draws its own `{min(drawn)}`"
        raise mistake(cause, "remove `refit: false`, or state the `probability`")
    coefficients: dict[str, list[Array]] = {step.treatment: [] for step in candidate.steps}
    with np.errstate(all="ignore"):
        for rows in _populations(plan, candidate):
            for scores in _weigh(plan, rows, candidate).scored:
                assert scores.fit
                if scores.fit.separated[0] or not scores.fit.converged[0]:
                    cause = f"the model is separated in the population (in scenario {plan.label})"
                    raise mistake(cause, "its coefficients have no limit; remove `refit: false`")
                coefficients[scores.step.treatment].append(scores.fit.coefficients[0])
    steps = []
    for step in candidate.steps:
        limit = np.mean(coefficients[step.treatment], axis=0)
        steps.append(replace(step, logit=rows.frozen(linear(step.design or {}, limit))))
    return replace(candidate, steps=tuple(steps))


def _populations(plan: ScenarioPlan, candidate: CandidateSpec) -> Iterator[WeightedRows]:
    """The analysed population: once if it can be enumerated, and otherwise once per randomisation."""
    needed, treatments, drawn = _read(plan, candidate), candidate.settings.treatment, _drawn(plan, candidate)
    points = max(POINTS >> len(treatments), FEWEST_POINTS)
    loss = candidate.censoring.drawn_in if candidate.censoring else None
    enumerated = [*treatments, loss] if loss else treatments
    for number, generator in enumerate(randomisations(plan)):
        noise = Independent(Seeds((plan.study.seed or 0, "population", number)))
        parameters = draw_parameters(plan, noise, 1)
        grid = population(plan, parameters, [needed], [generator], points=points, enumerated=enumerated)
        batch = Batch(np.arange(1), grid.weights.shape[1], grid.worlds[0], frozenset(), grid.weights > 0)
        batch = as_observed(plan, batch, needed).where(candidate.rows)
        counts = (grid.weights * batch.mask)[..., 0]
        yield WeightedRows(batch.values, counts / (counts.sum() or 1), sample=False)
        if grid.exact and not drawn:
            return


def _read(plan: ScenarioPlan, candidate: CandidateSpec) -> set[str]:
    """The names that decide a candidate's weights and balance, and who is analysed."""
    tilts = [mean.tilt for means in candidate.means.values() for mean in means.values()]
    read = names(*candidate.nodes, *candidate.truths, candidate.rows, *tilts)
    if candidate.censoring:
        read |= names(candidate.censoring.has_outcome, candidate.censoring.truth)
    return read | names(*(condition for name, condition in plan.study.missing.items() if name in read))


def _drawn(plan: ScenarioPlan, candidate: CandidateSpec) -> set[str]:
    """The parameters that each trial draws afresh, and that the candidate's population depends on."""
    return ancestors(plan, _read(plan, candidate)) & plan.study.parameters.keys() - plan.constants.keys()


def _weigh(plan: ScenarioPlan, rows: WeightedRows, candidate: CandidateSpec) -> Weighted:
    """The population's weights. A failure that every sample would share is refused.

    An infinite weight, an arm without weight, balance that is out of reach or an empty stratum is not: it is
    a finding about the candidate.
    """
    weighted = weigh(rows, candidate)
    failure = weighted.findings.failed.get(0)
    if failure is None or failure.cause in (INFINITE_WEIGHT, NO_OVERLAP, NO_BALANCE, EMPTY_STRATUM):
        return weighted
    hint = "correct it"
    if failure.cause == BLANK_DATA:
        hint = "fill the blanks, or leave them out with `rows:`"
    raise mistake(f"in the population, {failure.detail} (in scenario {plan.label})", hint)


def _check_oracle(
    plan: ScenarioPlan, rows: WeightedRows, weighted: Weighted, candidate: CandidateSpec
) -> None:
    """Refuse an undeclared lack of positivity, and an overlap population whose `given=` is not p (1 - p)."""
    for scores in weighted.scored:
        certain = rows.counts[np.isinf(scores.logit)].sum()
        if certain > 0 and not candidate.settings.structural_zeros:
            raise mistake(
                f"the true probability of `{scores.step.treatment}` is 0 or 1 for {100 * certain:.2g}% of "
                "the population "
                f"(in scenario {plan.label})",
                "no weight makes up for a missing arm; if it is meant, add `structural_zeros: true`",
            )
    true_score = weighted.scored[0].score
    variance = np.where(rows.present, true_score * (1 - true_score), 0.0)
    for name, means in candidate.means.items():
        for call, mean in means.items():
            if mean.tilt and not np.allclose(rows.raw(mean.tilt, true=True), variance, rtol=1e-6):
                with placed("estimands", name, "definition"):
                    raise not_the_target(plan.study, call)


def _gap(rows: WeightedRows, weighted: Weighted) -> tuple[float, float]:
    """The largest difference from a true logit, and the mean absolute one from the true probability.

    The logits are those behind the weights, among the untrimmed: a stratum's own, and that of having an
    outcome too. Weights that are still truncated in the population are not the true ones, whatever the
    scores.
    """
    is_truncated = weighted.cut is not None and weighted.cut.any()
    largest_gap, mean_error = np.inf if is_truncated else 0.0, 0.0
    remaining = rows.counts * weighted.remaining
    logits = []
    for scores in weighted.scored:
        assert scores.step.truth
        true_logit = rows.raw(scores.step.truth, true=True)
        logits.append((weighted.strata.logit if weighted.strata else scores.logit, true_logit))
        error = np.where(weighted.remaining, np.abs(scores.score - expit(true_logit)), 0.0)
        mean_error += float(np.vecdot(error, remaining)[0] / remaining.sum()) / len(weighted.scored)
    model = weighted.candidate.censoring
    if weighted.censoring and model and model.truth:
        logits.append((weighted.censoring.logit, rows.raw(model.truth, true=True)))
    for logit, true_logit in logits:
        is_same = ~weighted.untrimmed | (np.abs(expit(logit) - expit(true_logit)) < SAME_SCORE)
        largest_gap = max(largest_gap, np.where(is_same, 0.0, np.abs(logit - true_logit)).max())
    return largest_gap, mean_error


def _coefficients(weighted: Weighted) -> dict[str, float]:
    """The coefficients by label, of each regression in which they are finite and unique."""
    coefficients: dict[str, float] = {}
    for scores in weighted.scored:
        fit, step = scores.fit, scores.step
        if fit and not (fit.separated[0] or fit.singular[0]):
            labels = (f"{label}{step.suffix}" for label in step.design or {})
            coefficients |= dict(zip(labels, fit.coefficients[0], strict=True))
    return coefficients


def _averages(repeats: list[dict[str, float]]) -> list[PopulationValue]:
    """Each quantity's mean over R randomisations, and its standard error SD / sqrt(R); 0 if it is exact."""
    records = []
    for quantity in repeats[0]:
        values = np.array([figures.get(quantity, np.nan) for figures in repeats])
        if np.isfinite(values).all():
            error = values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else 0.0
            records.append(PopulationValue(quantity=quantity, value=float(values.mean()), error=float(error)))
    return records
