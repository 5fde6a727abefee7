"""A fast engine against NUTS on the same data sets. A scenario in which they disagree goes to NUTS.

Both engines summarise the same posterior, so each difference between them should be Monte Carlo error alone.
Each quantity gets two z tests: of the worst single difference, and of the mean difference over the data sets.

The replicates are fixed by the seed and refitted before the run, so extending a run never changes its engine.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ...models.batch import Batch
from ...models.hierarchical.noncentred import non_centred
from ...results.fits import Estimates, Fits, TermValues, concatenate
from ...results.records import Audit, Tables
from ...study.language.expression import Number, text
from ...study.language.functions import Array
from ...study.language.shapes import ValueShape
from ...study.rules import Rule
from ...study.stages import Stage
from ..data.generate import as_observed, first_replicates
from ..judging import ERROR_RATIO
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.loop import fit_stage
from ..trial.predictive import simulates_futures
from .courses import at_the_end, at_the_first_stage, leader_of

type Round = Literal["pilot", "audit"]

PILOT = 4  # replicates that are refitted first, so that a plainly unsuitable engine costs little
AUDIT = 6  # replicates that are refitted next, unless `audit:` gives another number
SCREENED = 100  # replicates among which half of the audit picks the hardest that were accepted
SCREENED_COURSES = 24  # fewer, where each must first be fitted at all its looks
MOST_ESCALATED = 0.5  # the share of fits that may fail the fast engine's own checks
# Chains within these limits of R-hat and the bulk ESS have mixed well enough for their own errors to be
# known.
MIXED_RHAT, MIXED_ESS = 1.05, 100
# The factor on those errors. It is a setting: chains that diverge seldom reach the smallest spreads.
UNCONVERGED_ERROR = 2

# The limits of the two tests, in Monte Carlo errors. A normal deviate exceeds 4.5 in size with probability
# 7e-6, so a grid with a thousand such tests raises a false alarm less than once in a hundred runs. The worst
# difference is the largest of some 18 (three summaries of six fits), and each divides by an error that is
# itself estimated, which gives the ratio heavier tails. It is allowed one error more.
MEAN_ALLOWED = 4.5
WORST_ALLOWED = 5.5

# By default NUTS keeps 4 chains of 1,000 draws. Had they been independent, the error of their mean would be
# 1/sqrt(4000) = 0.016 posterior SDs. NUTS can do better for a mean, since its draws are often negatively
# correlated, but that gain does not carry over to a quantile. So no smaller error is assumed.
NUTS_DRAWS = 4000
LEAST_RELATIVE_ERROR = 0.016

Z_95 = 1.96  # a normal posterior's 95% interval reaches this many SDs each way, and is 3.92 SDs wide


class Audited(NamedTuple):
    """An analysis with its final engine, and the comparisons that decided it."""

    analysis: AnalysisPlan
    tables: Tables


class _PairedFits(NamedTuple):
    """The fits of the same data sets, in the same order, by both engines."""

    fast: Fits
    nuts: Fits


class _Differences(NamedTuple):
    """The fast engine's values minus NUTS's, and their Monte Carlo errors, as `(replicate, vector)`."""

    value: Array
    error: Array


class _UntrustedEngineError(Exception):
    """The fast engine cannot be trusted in this scenario, for the reason given."""


def audit(plan: ScenarioPlan, name: str) -> Audited:
    """Run the pilot and then the audit, each on its own replicates, until the fast engine fails one."""
    analysis = plan.analyses[name]
    pilot_size = PILOT if analysis.traits.needs_audit else 0
    audit_size = AUDIT if analysis.resolved.spec.audit is None else analysis.resolved.spec.audit
    generated = max(_screened(plan, analysis) if audit_size else 0, pilot_size + audit_size)
    trials = as_observed(plan, first_replicates(plan, generated))
    rounds: list[tuple[Round, int, slice]] = [
        ("pilot", pilot_size, slice(pilot_size)),
        ("audit", audit_size, slice(pilot_size, None)),
    ]
    records: list[Audit] = []
    for round_name, size, candidates in rounds:
        if size == 0:
            continue
        try:
            records += _run_round(plan, analysis, round_name, trials.take(candidates), size)
            if not all(record.agrees for record in records):
                raise _UntrustedEngineError("it disagreed with NUTS")
        except _UntrustedEngineError as reason:
            why = f"the {analysis.engine} engine failed its {round_name}: {reason}"
            return Audited(replace(analysis, engine="nuts", why=why), Tables(audits=records))
    return Audited(analysis, Tables(audits=records))


def _screened(plan: ScenarioPlan, analysis: AnalysisPlan) -> int:
    """The number of replicates among which to look for hard ones. None are spared for a slow course."""
    if analysis.resolved.is_plain or not analysis.resolved.looks:
        return SCREENED
    leader = leader_of(plan, analysis)
    is_slow = leader.engine == "nuts" or leader.traits.code or simulates_futures(plan, leader)
    return 0 if is_slow else SCREENED_COURSES


def _run_round(
    plan: ScenarioPlan, analysis: AnalysisPlan, round_name: Round, candidates: Batch, size: int
) -> list[Audit]:
    """Compare the engines on `size` data sets, shared between the end of the trial and its first look."""
    data_sets = _data_sets(plan, analysis, candidates)
    per_stage = math.ceil(size / len(data_sets))
    refitted = (_refit(plan, analysis, stage, seen, per_stage) for stage, seen in data_sets)
    pairs = [pair for pair in refitted if pair is not None]
    if not pairs:
        return []
    fast, nuts = concatenate([pair.fast for pair in pairs]), concatenate([pair.nuts for pair in pairs])
    with np.errstate(all="ignore"):
        return _compare(analysis, round_name, fast, nuts)


def _data_sets(plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch) -> list[tuple[Stage, Batch]]:
    """What the analysis sees where these trials end and at their first look, each with a stage to fit it as.

    The first look has the least data, and so the posterior that is furthest from normal. The end has the
    state and the allocation to which the looks have led. A follower is fitted only there.
    """
    resolved = analysis.resolved
    final = replace(resolved.stages[-1], subsets=())
    if resolved.is_plain:
        sizes = [final.at, *(look.at for look in resolved.looks[:1])]
        return [(replace(final, at=size), trials.head(size)) for size in sizes]
    final = replace(final, decisions=(_probabilities(analysis),), outputs=())
    data_sets = [(final, at_the_end(plan, analysis, trials))]
    if resolved.looks and not resolved.spec.follows:
        data_sets.append(
            (replace(final, at=resolved.looks[0].at), at_the_first_stage(plan, analysis, trials))
        )
    return data_sets


def _probabilities(analysis: AnalysisPlan) -> Rule:
    """A rule that reads each posterior probability on which the first look or the end acts, and no more."""
    stages = analysis.resolved.stages
    fitted_at = stages[-1:] if analysis.resolved.spec.follows else (stages[0], stages[-1])
    terms = {term.key: term for stage in fitted_at for term in stage.terms if term.function == "P"}
    return Rule("audit", Number(1), terms, ValueShape())


def _refit(
    plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, trials: Batch, count: int
) -> _PairedFits | None:
    """Both engines' fits of `count` trials at one stage, or None if the model fits none of the trials."""
    fast = fit_stage(plan, replace(analysis, escalates=False), stage, trials)
    accepted, fitted = np.count_nonzero(fast.converged), np.count_nonzero(~fast.failed)
    if fitted == 0:
        return None
    if accepted < (1 - MOST_ESCALATED) * fitted:
        raise _UntrustedEngineError(f"it passed its own checks on only {accepted} of {fitted} data sets")

    chosen = _choose(fast, count)
    nuts, is_usable = by_nuts(plan, analysis, stage, trials.take(chosen))
    if np.count_nonzero(is_usable) < len(chosen) / 2:
        reason = "NUTS did not converge on most data sets, so there was nothing to compare with"
        raise _UntrustedEngineError(reason)
    return _PairedFits(fast.take(chosen[is_usable]), nuts.take(is_usable))


def by_nuts(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, trials: Batch) -> tuple[Fits, Array]:
    """NUTS's fits, and which of them are good enough to compare with.

    A hierarchical model is tried in its non-centred form, and then as it is written. Some have no form in
    which NUTS never diverges, so their chains need only have mixed, and are then given wider errors.
    """
    as_written = replace(analysis, engine="nuts", escalates=False)
    program = analysis.resolved.program
    if analysis.engine != "hierarchical" or program is None:
        fits = fit_stage(plan, as_written, stage, trials)
        return fits, fits.converged

    def have_mixed(fits: Fits) -> Array:
        rhat, ess = (fits.diagnostics.get(name, np.nan) for name in ("rhat", "ess_bulk"))
        return np.asarray(fits.converged | ((rhat <= MIXED_RHAT) & (ess >= MIXED_ESS)))

    restated = replace(analysis.resolved, program=non_centred(program))
    fits = fit_stage(plan, replace(as_written, resolved=restated), stage, trials)
    unmixed = np.flatnonzero(~have_mixed(fits))
    if len(unmixed) and restated.program is not program:
        fits.put(unmixed, fit_stage(plan, as_written, stage, trials.take(unmixed)))
    widening = np.where(fits.converged, 1, UNCONVERGED_ERROR)[:, None]
    parts: list[Estimates | TermValues] = [*fits.estimates.values(), *fits.terms.values()]
    for part in parts:
        part.error = None if part.error is None else part.error * widening
    return fits, have_mixed(fits)


def _choose(fast: Fits, count: int) -> Array:
    """The positions of `count` accepted fits: half with the largest Pareto k, and then the first others."""
    accepted = np.flatnonzero(fast.converged)
    pareto_k = fast.diagnostics.get("pareto_k", np.zeros(len(fast)))
    hardest = accepted[np.argsort(-pareto_k[accepted], kind="stable")][: count // 2]
    others = accepted[~np.isin(accepted, hardest)]
    return np.concatenate([hardest, others])[:count]


def _compare(analysis: AnalysisPlan, round_name: Round, fast: Fits, nuts: Fits) -> list[Audit]:
    """A record for each element of each estimand, and of each posterior probability that a rule reads."""
    records = []
    is_median = analysis.resolved.spec.estimator == "median"
    for name, shape in analysis.resolved.estimands.items():
        differences = _estimate_differences(fast.estimates[name], nuts.estimates[name], is_median)
        records += _z_tests(round_name, shape.labels(name), differences, nuts.estimates[name].se)
    for term, values in fast.terms.items():
        if term.function == "P" and values.error is not None:
            differences = [_probability_differences(values, nuts.terms[term])]
            no_sd = np.full(values.value.shape, np.nan)
            records += _z_tests(round_name, term.axes.labels(text(term.node)), differences, no_sd)
    return records


def _estimate_differences(fast: Estimates, nuts: Estimates, is_median: bool) -> list[_Differences]:
    """The differences in the estimate, in the interval's lower end and in its upper end.

    The engines draw independently. So with s the posterior SD and e each engine's error of the mean, the
    difference of the means has error r s, where

        r = sqrt(max(e_nuts / s, 0.016)^2 + (e_fast / s)^2).

    A quantile has a multiple of that error, `ERROR_RATIO`, with s replaced by the SD of a normal distribution
    that is as spread out near the quantile. For the median that is the interval's width over 3.92, which a
    heavy tail inflates less than it does s. For the ends it is `_tail_scale`.
    """
    assert fast.error is not None and nuts.error is not None
    posterior_sd, width = nuts.se, nuts.high - nuts.low
    nuts_relative_error = np.maximum(nuts.error / posterior_sd, LEAST_RELATIVE_ERROR)
    relative_error = np.hypot(nuts_relative_error, fast.error / posterior_sd)

    scale = ERROR_RATIO["estimate"] * width / (2 * Z_95) if is_median else posterior_sd
    differences = [_Differences(fast.estimate - nuts.estimate, relative_error * scale)]
    for end in ("low", "high"):
        reach = np.abs(nuts.summary(end) - nuts.estimate)
        error = ERROR_RATIO[end] * relative_error * _tail_scale(reach, width)
        differences.append(_Differences(fast.summary(end) - nuts.summary(end), error))
    return differences


def _tail_scale(reach: Array, width: Array) -> Array:
    """The SD of a normal distribution whose density at the interval's end is about the posterior's.

    The p quantile q of N draws has error sqrt(p (1 - p) / N) / f(q), so a long tail, where the density f is
    low, makes it larger. Let d be the `reach` from the estimate to the end, and h half the `width`. Then

        scale = h / 1.96              if d <= h, which is exact for a normal posterior;
        scale = (d / h) d / 1.96      if d > h.

    The factor d / h is a rule of thumb for a tail that decays more slowly than a normal one. At the upper end
    of a unit exponential posterior the exact error is 6.2 / sqrt(N). This gives 5.4 / sqrt(N), where d / 1.96
    alone would give 3.7 / sqrt(N).
    """
    half_width = width / 2
    return np.asarray(np.where(reach > half_width, reach * (reach / half_width), half_width) / Z_95)


def _probability_differences(fast: TermValues, nuts: TermValues) -> _Differences:
    """The differences in a posterior probability, with error sqrt(e_fast^2 + e_nuts^2 + p (1 - p) / 4000).

    An engine that has no draw in a far tail reports a probability of 0 with an error of 0. The last term, the
    binomial variance of NUTS's draws at the mean p of the two values, keeps the error from vanishing then.
    """
    assert fast.error is not None and nuts.error is not None
    pooled = (fast.value + nuts.value) / 2
    variance = fast.error**2 + nuts.error**2 + pooled * (1 - pooled) / NUTS_DRAWS
    return _Differences(fast.value - nuts.value, np.sqrt(variance))


def _z_tests(
    round_name: Round, labels: Sequence[str], differences: Sequence[_Differences], posterior_sd: Array
) -> list[Audit]:
    """Test each element's worst difference among all the summaries, and its mean difference in the first.

    The mean of m independent differences has error sqrt(sum of their squared errors) / m. A ratio that is not
    a finite number, as when both engines give a probability of exactly 1, is no evidence of disagreement.
    """
    ratios = np.abs([summary.value / summary.error for summary in differences])
    worst = np.where(np.isfinite(ratios), ratios, 0).max(axis=(0, 1))
    estimate = differences[0]
    replicates = len(estimate.value)
    mean = estimate.value.mean(axis=0)
    mean_error = np.sqrt(np.sum(estimate.error**2, axis=0)) / replicates
    disagrees = (worst > WORST_ALLOWED) | (np.abs(mean) > MEAN_ALLOWED * mean_error)
    return [
        Audit(
            stage=round_name,
            quantity=label,
            replicates=replicates,
            difference=float(mean[element]),
            difference_se=float(mean_error[element]),
            posterior_sd=float(posterior_sd[:, element].mean()),
            worst=float(worst[element]),
            agrees=not disagrees[element],
        )
        for element, label in enumerate(labels)
    ]
