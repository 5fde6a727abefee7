"""The `weighting:` section resolved for one scenario: the oracle and each candidate, checked."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from .analysis import ResolvedAnalysis, with_rules
from .balance_terms import balance_terms
from .candidate_keys import check_keys, refuse_outcome
from .censoring import censoring_model, selects_complete_cases
from .errors import Mistakes, mistake, placed, suggest
from .formulas import INTERCEPT, Design, Levels, design
from .language.expression import (
    Call,
    calls,
    downstream,
    element,
    names,
    upstream,
)
from .language.shapes import Scope, ValueShape
from .looks import check_whole_trial_columns
from .schema import Analysis, Candidate, Study, Weighting
from .true_scores import has_fixed_groups, is_bernoulli, logit_of, true_logit
from .weighted_estimands import Mean, weighted_means
from .weighting import ORACLE, CandidateSpec, Kind, TreatmentModel, formula_for
from .weighting_reports import reading_reports, resolve_reports

MOST_TREATMENTS = 10  # the population benchmarks enumerate every course of treatment


def plan_candidates(
    study: Study, scope: Scope, n: int, levels: Levels, mistakes: Mistakes, real: bool
) -> dict[str, tuple[ResolvedAnalysis, CandidateSpec]]:
    """The oracle and each candidate. Real data have no oracle, and no limit to hold coefficients at."""
    weighting = study.weighting
    assert weighting
    before = len(mistakes)
    _check_settings(study, weighting, scope, mistakes, real)
    if len(mistakes) > before:
        return {}
    means: dict[str, Mapping[Call, Mean]] = {}
    estimands: dict[str, ValueShape] = {}
    for name, estimand in study.estimands.items():
        with mistakes.at("estimands", name, "definition"):
            if estimand.definition:
                means[name], estimands[name] = weighted_means(study, estimand.definition, scope, real)

    has_outcomes = any(estimand.definition for estimand in study.estimands.values())
    has_oracle = _has_oracle(study, real)
    steps = []
    for name in weighting.treatment:
        suffix = f"@{name}" if len(weighting.treatment) > 1 else ""
        steps.append(TreatmentModel(name, suffix, {}, true_logit(study, name) if has_oracle else None))
    steps_by_candidate = {ORACLE: [replace(step, logit=step.truth) for step in steps]} if has_oracle else {}
    for name, candidate in weighting.candidates.items():
        with mistakes.at("weighting", "candidates", name):
            check_keys(candidate, weighting, has_outcomes)
            if candidate.refit or not real:
                steps_by_candidate[name] = list(_steps(study, name, candidate, steps, scope, levels))
    for name in () if real else means:
        with mistakes.at("estimands", name, "definition"):
            _check_baseline_is_kept(study, means[name].values(), chain(*steps_by_candidate.values()))
    balances = [
        balance_terms(weighting, position, steps_by_candidate, scope, levels, mistakes)
        for position in range(len(steps))
    ]
    if not all(balances):
        return {}
    steps = [replace(step, balance=balance) for step, balance in zip(steps, balances, strict=True)]
    diagnostics, flags = resolve_reports(study, weighting, steps, scope, mistakes)
    with_reports = scope.copy()
    with_reports.names |= dict.fromkeys([*weighting.diagnostics, *weighting.flags], ValueShape())

    resolved = {}
    for name, scored_steps in steps_by_candidate.items():
        candidate = weighting.candidates.get(name, Candidate())
        balanced_steps = tuple(
            replace(step, balance=balance) for step, balance in zip(scored_steps, balances, strict=True)
        )
        spec = CandidateSpec(
            name=name,
            kind=_kind(name, candidate),
            settings=weighting,
            rows=candidate.rows or weighting.rows,
            steps=balanced_steps,
            truncate=candidate.truncate,
            fixed_se=(candidate.se or weighting.se) == "fixed",
            means=means,
            diagnostics=diagnostics,
            flags=flags,
            entropy=candidate.method == "entropy",
            folds=candidate.folds,
            trim=candidate.trim,
            match=candidate.match,
            strata=candidate.strata,
        )
        with mistakes.at("weighting", "candidates", name):
            spec = _with_outcome_models(study, spec, candidate, scope, levels, real) if means else spec
            with placed("weighting", *(("candidates", name) if candidate.rows else ()), "rows"):
                _check_rows(study, spec, scope, real)
        if not real and spec.kind != ORACLE and _sees_part_of_a_trial(study, name):
            read = names(*spec.score_nodes, *spec.estimate_nodes, spec.rows)
            check_whole_trial_columns(study, read, name, mistakes)
        analysis = ResolvedAnalysis(name, Analysis().model_copy(update={"rows": spec.rows}), None, estimands)
        analysis = with_rules(analysis, study, with_reports, None, n, mistakes)
        resolved[name] = reading_reports(analysis, {*diagnostics, *flags}), spec
    return resolved


def _sees_part_of_a_trial(study: Study, name: str) -> bool:
    """Whether a candidate is fitted at a look or an early end: the study's, or that of an analysis."""
    users = [Analysis(), *(analysis for analysis in study.analyses.values() if analysis.weighting == name)]
    return any(map(study.schedule_of, users))


def _kind(name: str, candidate: Candidate) -> Kind:
    if name == ORACLE:
        return "oracle"
    if candidate.probability:
        return "stated"
    return "fitted" if candidate.refit else "limit"


def _check_settings(study: Study, weighting: Weighting, scope: Scope, mistakes: Mistakes, real: bool) -> None:
    """Note the mistakes in the treatments and the target, on which every candidate rests."""
    treatments = weighting.treatment
    columns = [name for name in scope.columns if not scope.names[name].size]
    with mistakes.at("weighting", "treatment"):
        if not treatments or len(set(treatments)) < len(treatments):
            raise mistake("each treatment is named once", "write `treatment: a`, or [a1, a2] over time")
        for name in treatments:
            if name not in columns:
                raise mistake(f"`{name}` is not a data column", suggest(name, columns))
            if _has_oracle(study, real) and not isinstance(study.generate, dict):
                cause = (
                    "a Python generator does not show the true scores, against which candidates are judged"
                )
                hint = (
                    "write the trial as lines under `generate`; or give an analysis `weighting: CANDIDATE`, "
                    "which needs no true scores"
                )
                raise mistake(cause, hint)
            if _has_oracle(study, real):
                true_logit(study, name)
        if not real and len(treatments) > MOST_TREATMENTS:
            raise mistake("there are too many treatments", f"a simulation has at most {MOST_TREATMENTS}")
        generated = [name for name in study.lines if name in treatments]
        if not real and generated != [name for name in treatments if name in study.lines]:
            raise mistake("the treatments are not in the order of `generate`", "list the earliest first")
    if len(treatments) > 1 and weighting.target != "ate":
        mistakes.add(
            "several treatments are weighted to everyone", "use `target: ate`", "weighting", "target"
        )
    if real and not any(candidate.refit for candidate in weighting.candidates.values()):
        hint = "add one such as `main: {fit: age + sex}`"
        mistakes.add("no candidate can weight real data", hint, "weighting", "candidates")


def _has_oracle(study: Study, real: bool) -> bool:
    """Whether the true scores are known. Real data lack them, and so may a trial that reads a candidate.

    So does an externally controlled trial with groups of fixed sizes, which no line draws with a probability.
    """
    assert study.weighting
    serves_an_analysis = any(getattr(analysis, "weighting", None) for analysis in study.analyses.values())
    is_drawn = all(is_bernoulli(study, treatment) for treatment in study.weighting.treatment)
    is_fixed = all(has_fixed_groups(study, treatment) for treatment in study.weighting.treatment)
    return not real and (is_drawn or not (serves_an_analysis or is_fixed))


def _check_baseline_is_kept(study: Study, means: Iterable[Mean], steps: Iterable[TreatmentModel]) -> None:
    """Refuse an effect whose truth would take in the baseline differences that the weights remove.

    Where covariates are drawn by group, setting the group gives a participant the other group's covariates
    too. The truth would be the crude difference, against which a right analysis would seem biased.
    """
    behind_outcome = upstream(study.lines, names(*(mean.outcome for mean in means if mean.arms)))
    for step in steps:
        group = step.treatment
        moved = downstream(study.lines, [group]) & upstream(study.lines, names(*step.score_nodes))
        covariates = [x for x in study.lines if x in moved & behind_outcome and x != group]
        if covariates and has_fixed_groups(study, group):
            raise mistake(
                f"setting `{group}` also changes `{covariates[0]}`, so the truth would include the "
                "baseline differences that the weights remove",
                f"give the treatment a line of its own below the covariates, as `on_treatment: {group}`, and "
                "use it in the outcome, in E(...) and as `weighting.treatment`",
            )


def _steps(
    study: Study, name: str, candidate: Candidate, steps: list[TreatmentModel], scope: Scope, levels: Levels
) -> Iterator[TreatmentModel]:
    """Each treatment's step with this candidate's design or stated logit, and its numerator's design."""
    if name == ORACLE or name in study.analyses:
        raise mistake(f"`{name}` cannot name a candidate", "it names the oracle or an analysis")
    if not candidate.refit and steps[0].truth is None:
        cause = f"`{steps[0].treatment}` is not generated as bernoulli(...), so the model has no known limit"
        raise mistake(cause, "remove `refit: false`")
    treatments = [step.treatment for step in steps]
    stated = candidate.probability
    if stated and (scope.axes(stated).size or 1) != len(steps):
        raise mistake("there is not one probability for each treatment", "over time, write [p1, p2]")
    for at, step in enumerate(steps):
        fit, numerator = (
            None if x is None else design(formula_for(x, step.treatment, treatments), scope, levels, True)
            for x in (candidate.fit, candidate.numerator)
        )
        if fit and candidate.method == "entropy" and INTERCEPT not in fit:
            raise mistake("entropy weights need the intercept", "remove the `0 +` or `- 1` from `fit`")
        if fit and candidate.learner and fit.keys() == {INTERCEPT}:
            raise mistake("the learner has no term to read", "list them, as in `fit: age + sex`")
        probability = element(stated, at) if stated and scope.axes(stated).size else stated
        read = names(probability, *(fit or {}).values(), *(numerator or {}).values())
        late = read & set(treatments[at:])
        if late:
            hint = "a score reads only what precedes its treatment; over time, give a formula for each"
            raise mistake(f"the model of `{step.treatment}` reads `{min(late)}`", hint)
        yield replace(
            step, design=fit, logit=logit_of(probability) if probability else None, numerator=numerator
        )


def _with_outcome_models(
    study: Study, spec: CandidateSpec, candidate: Candidate, scope: Scope, levels: Levels, real: bool
) -> CandidateSpec:
    """The candidate with its models of censoring and of the outcome. No model may read the outcome."""
    effects = [mean.outcome for mean in spec.all_means if mean.arms]
    columns, treatments = set(scope.columns), spec.settings.treatment
    for step in spec.steps if spec.kind != ORACLE else ():
        refuse_outcome(
            study, f"the model of `{step.treatment}`", step.score_nodes, effects, step.treatment, columns
        )

    def design_of(key: str, formula: str) -> Design:
        with placed("weighting", "candidates", spec.name, key):
            terms = design(formula, scope, levels, True)
            refuse_outcome(
                study, f"`{key}`", terms.values(), effects or spec.outcomes, treatments[-1], columns
            )
            if key == "outcome" and treatments[0] in names(*terms.values()):
                hint = "remove it: each arm has a regression of its own"
                raise mistake(f"`outcome` reads the treatment `{treatments[0]}`", hint)
            return terms

    if candidate.outcome is not None:
        spec = replace(spec, outcome=design_of("outcome", candidate.outcome))
    has_complete_cases = selects_complete_cases(spec.rows, spec.outcomes)
    if candidate.censoring is not None:
        if has_complete_cases:
            hint = "give that `rows:` only to the candidates that analyse complete cases"
            raise mistake("`censoring` needs those without an outcome, whom `rows` leaves out", hint)
        model = censoring_model(study, spec.outcomes, scope, real)
        return replace(spec, censoring=replace(model, design=design_of("censoring", candidate.censoring)))
    is_censored = any(other.censoring is not None for other in spec.settings.candidates.values())
    if spec.kind == ORACLE and is_censored and spec.outcomes and not has_complete_cases:
        return replace(spec, censoring=censoring_model(study, spec.outcomes, scope, real))
    return spec


def _check_rows(study: Study, spec: CandidateSpec, scope: Scope, real: bool) -> None:
    """Refuse a `rows:` that is no condition, and its absence where the weighting would read blanks."""
    if spec.rows is not None:
        scope.single(spec.rows, "`rows`", rows=True)
        scope.condition(spec.rows)
    elif not real:
        nodes = [node for node in spec.nodes if spec.kind != ORACLE or node not in spec.truths]
        nodes += spec.estimate_nodes
        blanked = names(*nodes) & study.missing.keys()
        if blanked and not any(calls(node, "missing") for node in nodes):
            name = min(blanked)
            hint = f"add `rows: not missing({name})`"
            if name in names(*spec.outcomes) and not spec.censoring:
                hint += ", or give each candidate either that or `censoring:`"
            raise mistake(f"the weighting reads `{name}`, which has blanks", hint)
