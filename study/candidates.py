"""The `weighting:` section resolved for one scenario: the oracle and each candidate, checked."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from .analysis import ResolvedAnalysis, with_rules
from .balance_terms import balance_terms
from .errors import Mistakes, mistake, suggest
from .formulas import Levels, design
from .language.distributions import RANDOM
from .language.expression import (
    Call,
    Name,
    Node,
    calls,
    element,
    is_call,
    names,
)
from .language.shapes import Scope, ValueShape
from .schema import Analysis, Candidate, Study, Weighting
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

    steps = []
    for name in weighting.treatment:
        suffix = f"@{name}" if len(weighting.treatment) > 1 else ""
        steps.append(TreatmentModel(name, suffix, {}, None if real else _true_logit(study, name)))
    steps_by_candidate = {} if real else {ORACLE: [replace(step, logit=step.truth) for step in steps]}
    for name, candidate in weighting.candidates.items():
        with mistakes.at("weighting", "candidates", name):
            if candidate.refit or not real:
                steps_by_candidate[name] = list(_steps(study, name, candidate, steps, scope, levels))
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
        )
        with mistakes.at("weighting", *(("candidates", name) if candidate.rows else ()), "rows"):
            _check_rows(study, spec, scope, real)
        analysis = ResolvedAnalysis(name, Analysis().model_copy(update={"rows": spec.rows}), None, estimands)
        analysis = with_rules(analysis, study, with_reports, None, n, mistakes)
        resolved[name] = reading_reports(analysis, {*diagnostics, *flags}), spec
    return resolved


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
            if not real:
                _true_logit(study, name)
        if not real and len(treatments) > MOST_TREATMENTS:
            raise mistake("there are too many treatments", f"a simulation has at most {MOST_TREATMENTS}")
        if not real and treatments != [name for name in study.lines if name in treatments]:
            raise mistake("the treatments are not in the order of `generate`", "list the earliest first")
    if len(treatments) > 1 and weighting.target != "ate":
        mistakes.add(
            "several treatments are weighted to everyone", "use `target: ate`", "weighting", "target"
        )
    if real and not any(candidate.refit for candidate in weighting.candidates.values()):
        hint = "add one such as `main: {fit: age + sex}`"
        mistakes.add("no candidate can weight real data", hint, "weighting", "candidates")


def _true_logit(study: Study, treatment: str) -> Node:
    """logit(p) for the line `treatment: bernoulli(p)`, as an expression of the columns above it."""
    line = study.lines.get(treatment)
    if not (is_call(line, "bernoulli") and not line.keywords):
        hint = (
            f"under `generate` write `{treatment}: bernoulli(p)`; with a cohort, p may be fitted(CANDIDATE)"
        )
        raise mistake(f"`{treatment}` is not generated as bernoulli(...), so there is no oracle", hint)
    probability, order = line.args[0], list(study.lines)
    if calls(probability, *RANDOM) or names(probability) & set(order[order.index(treatment) :]):
        hint = "give each draw a line of its own, above the treatment"
        raise mistake(f"the true probability of `{treatment}` cannot be recomputed from the data", hint)
    earlier = study.lines.get(probability.id) if isinstance(probability, Name) and not study.cohort else None
    return _logit(earlier if earlier and not calls(earlier, *RANDOM) else probability)


def _logit(probability: Node) -> Node:
    """Taken from inside `expit`, a logit keeps its precision where the probability rounds to 1."""
    return probability.args[0] if is_call(probability, "expit") else Call("logit", (probability,))


def _steps(
    study: Study, name: str, candidate: Candidate, steps: list[TreatmentModel], scope: Scope, levels: Levels
) -> Iterator[TreatmentModel]:
    """Each treatment's step with this candidate's design or stated logit, and its numerator's design."""
    if name == ORACLE or name in study.analyses:
        raise mistake(f"`{name}` cannot name a candidate", "it names the oracle or an analysis")
    if (candidate.fit is None) == (candidate.probability is None):
        raise mistake("a candidate is one of `fit:` and `probability:`", "give exactly one")
    if candidate.probability and not candidate.refit:
        raise mistake("`refit:` does not apply to a stated probability", "remove it")
    if candidate.truncate and not 0 <= candidate.truncate[0] < candidate.truncate[1] <= 1:
        raise mistake("`truncate` is not a lower and a higher quantile", "write it as [0.01, 0.99]")
    treatments = [step.treatment for step in steps]
    stated = candidate.probability
    if stated and (scope.axes(stated).size or 1) != len(steps):
        raise mistake("there is not one probability for each treatment", "over time, write [p1, p2]")
    for at, step in enumerate(steps):
        fit, numerator = (
            None if x is None else design(formula_for(x, step.treatment, treatments), scope, levels, True)
            for x in (candidate.fit, candidate.numerator)
        )
        probability = element(stated, at) if stated and scope.axes(stated).size else stated
        read = names(probability, *(fit or {}).values(), *(numerator or {}).values())
        late = read & set(treatments[at:])
        if late:
            hint = "a score reads only what precedes its treatment; over time, give a formula for each"
            raise mistake(f"the model of `{step.treatment}` reads `{min(late)}`", hint)
        yield replace(
            step, design=fit, logit=_logit(probability) if probability else None, numerator=numerator
        )


def _check_rows(study: Study, spec: CandidateSpec, scope: Scope, real: bool) -> None:
    """Refuse a `rows:` that is no condition, and its absence where the weighting would read blanks."""
    if spec.rows is not None:
        scope.single(spec.rows, "`rows`", rows=True)
        scope.condition(spec.rows)
    elif not real:
        read = names(*(node for node in spec.nodes if spec.kind != ORACLE or node not in spec.truths))
        blanked = (read | names(*spec.outcomes)) & study.missing.keys()
        if blanked and not any(calls(node, "missing") for node in (*spec.nodes, *spec.outcomes)):
            name = min(blanked)
            raise mistake(
                f"the weighting reads `{name}`, which has blanks", f"add `rows: not missing({name})`"
            )
