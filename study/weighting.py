"""The `weighting:` section resolved for one scenario: how each candidate weights, and what it reports."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from .analysis import TAKEN, ResolvedAnalysis, with_rules
from .errors import InputError, Mistakes, mistake, suggest
from .formulas import Design, Levels, design, factors_of, stored_spelling, terms_of
from .language.distributions import RANDOM
from .language.expression import (
    Call,
    Name,
    Node,
    calls,
    element,
    is_call,
    names,
    parse,
    rewrite,
    text,
)
from .language.shapes import Scope, ValueShape
from .rules import Rule, Term, make_rule
from .schema import Analysis, Candidate, Study, Weighting
from .weighted_estimands import Mean, weighted_means

type Kind = Literal["oracle", "fitted", "limit", "stated"]

ORACLE = "oracle"
FLAGGED, UNFLAGGED = "flagged: ", "not flagged: "  # each flag's subsets, in which estimates are summarised
MOST_TREATMENTS = 10  # the population benchmarks enumerate every course of treatment
PER_TERM = ("smd", "mean_treated", "mean_control", "ks", "variance_ratio")
PER_TREATMENT = ("max_smd", "n_treated", "n_control", "ess_treated", "ess_control", "min_score", "max_score",
                 "extreme_scores", "outside_support", "score_error")  # fmt: skip
OF_THE_WEIGHTS = ("max_smd", "max_weight", "mean_weight", "weight_q95", "weight_q99", "truncated")
PER_PARTICIPANT = ("score", "true_score")
BUILT_IN = {*PER_TERM, *PER_TREATMENT, *OF_THE_WEIGHTS, *PER_PARTICIPANT, "weight"}


@dataclass(frozen=True)
class TreatmentModel:
    """One treatment. Its score is the `logit` that is given, or else is fitted on `design`.

    `truth` is the true logit, and `suffix` tells this treatment's quantities from another's.
    """

    treatment: str
    suffix: str
    balance: Design
    truth: Node | None
    design: Design | None = None
    logit: Node | None = None
    numerator: Design | None = None


@dataclass(frozen=True)
class CandidateSpec:
    """All that decides one candidate's weights, diagnostics and estimates."""

    kind: Kind
    settings: Weighting
    steps: tuple[TreatmentModel, ...]
    truncate: tuple[float, float] | None = None
    fixed_se: bool = False
    means: Mapping[str, Mapping[Call, Mean]] = field(default_factory=dict)
    diagnostics: Mapping[str, Node] = field(default_factory=dict)
    flags: Mapping[str, Node] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        """What the weights and the balance read from the data."""
        nodes: list[Node] = []
        for step in self.steps:
            nodes += [Name(step.treatment), *([step.logit] if step.logit else [])]
            for columns in (step.balance, step.design, step.numerator):
                nodes += (columns or {}).values()
        return nodes

    @property
    def truths(self) -> list[Node]:
        """The true logits, which real data lack."""
        return [step.truth for step in self.steps if step.truth]

    @property
    def outcomes(self) -> list[Node]:
        """What the estimates read besides."""
        means = [mean for of_estimand in self.means.values() for mean in of_estimand.values()]
        return [node for mean in means for node in (mean.outcome, *mean.among)]


@dataclass(frozen=True)
class Reported(Term):
    """A flag or a diagnostic that a decision or a subset reads. It comes with the weights."""

    @property
    def function(self) -> str:
        return "weighting"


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
        _balance(weighting, position, steps_by_candidate, scope, levels, mistakes)
        for position in range(len(steps))
    ]
    if not all(balances):
        return {}
    steps = [replace(step, balance=balance) for step, balance in zip(steps, balances, strict=True)]
    diagnostics, flags = _reports(study, weighting, steps, scope, mistakes)
    with_reports = scope.copy()
    with_reports.names |= dict.fromkeys([*weighting.diagnostics, *weighting.flags], ValueShape())

    resolved = {}
    for name, scored_steps in steps_by_candidate.items():
        candidate = weighting.candidates.get(name, Candidate())
        balanced_steps = tuple(
            replace(step, balance=balance) for step, balance in zip(scored_steps, balances, strict=True)
        )
        kind, fixed_se = _kind(name, candidate), (candidate.se or weighting.se) == "fixed"
        scheme = CandidateSpec(
            kind, weighting, balanced_steps, candidate.truncate, fixed_se, means, diagnostics, flags
        )
        spec = Analysis().model_copy(update={"rows": candidate.rows or weighting.rows})
        with mistakes.at("weighting", *(("candidates", name) if candidate.rows else ()), "rows"):
            _check_rows(study, spec.rows, scheme, scope, real)
        planned = with_rules(
            ResolvedAnalysis(name, spec, None, estimands), study, with_reports, None, n, mistakes
        )
        resolved[name] = _reading_reports(planned, {*diagnostics, *flags}), scheme
    return resolved


def _kind(name: str, candidate: Candidate) -> Kind:
    if name == ORACLE:
        return "oracle"
    if candidate.probability:
        return "stated"
    return "fitted" if candidate.refit else "limit"


def formula_for(formulas: str | Mapping[str, str], treatment: str, treatments: list[str]) -> str:
    """One treatment's formula. A single formula serves every treatment."""
    if isinstance(formulas, str):
        return formulas
    if formulas.keys() != set(treatments):
        raise mistake(
            "the formulas do not match the treatments", f"give one for each of: {', '.join(treatments)}"
        )
    return formulas[treatment]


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
    chance, order = line.args[0], list(study.lines)
    if calls(chance, *RANDOM) or names(chance) & set(order[order.index(treatment) :]):
        hint = "give each draw a line of its own, above the treatment"
        raise mistake(f"the true probability of `{treatment}` cannot be recomputed from the data", hint)
    earlier = study.lines.get(chance.id) if isinstance(chance, Name) and not study.cohort else None
    return _logit(earlier if earlier and not calls(earlier, *RANDOM) else chance)


def _logit(chance: Node) -> Node:
    """Taken from inside `expit`, a logit keeps its precision where the probability rounds to 1."""
    return chance.args[0] if is_call(chance, "expit") else Call("logit", (chance,))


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
        chance = element(stated, at) if stated and scope.axes(stated).size else stated
        read = names(chance, *(fit or {}).values(), *(numerator or {}).values())
        if late := read & set(treatments[at:]):
            hint = "a score reads only what precedes its treatment; over time, give a formula for each"
            raise mistake(f"the model of `{step.treatment}` reads `{min(late)}`", hint)
        yield replace(step, design=fit, logit=_logit(chance) if chance else None, numerator=numerator)


def _balance(
    weighting: Weighting,
    position: int,
    steps_by_candidate: Mapping[str, list[TreatmentModel]],
    scope: Scope,
    levels: Levels,
    mistakes: Mistakes,
) -> Design:
    """The terms to balance at one treatment; none if there is a mistake in them.

    By default they are the columns that the candidates' scores read, or the true score if there is no
    candidate. What any candidate calls a factor is balanced by level: the mean of its codes can be balanced
    while every level is not.
    """
    treatment = weighting.treatment[position]
    candidates = [name for name in steps_by_candidate if name != ORACLE]
    with mistakes.at("weighting", "balance"):
        factors = _factors(weighting, candidates, levels)
        if weighting.balance is not None:
            formula = formula_for(weighting.balance, treatment, weighting.treatment)
            _refuse_mean_of_codes(formula, factors, levels)
            return design(formula, scope, levels, False)

        steps = [steps_by_candidate[name][position] for name in candidates or steps_by_candidate]
        read = names(*(node for step in steps for node in (step.logit, *(step.design or {}).values())))
        columns = [name for name, axes in scope.names.items() if axes.rows and name in read]
        terms = [factors.get(Name(name), f"`{name}`") for name in columns]
        terms += [term for node, term in factors.items() if isinstance(node, Call) and names(node) <= read]
        if not terms and len(steps_by_candidate) <= len(weighting.candidates) and mistakes:
            raise InputError  # a candidate's own mistake is the cause
        if not terms:
            raise mistake("there is nothing to balance", "list terms, as in `balance: age + sex`")
        return design(" + ".join(terms), scope, levels, False)
    return {}


def _factors(weighting: Weighting, candidates: list[str], levels: Levels) -> dict[Node, str]:
    """What these candidates call a factor, each with its term as it is first written.

    Text is left out, since it is a factor anyway, and so is a column of 0 and 1, which is its own indicator.
    """
    factors: dict[Node, str] = {}
    for name, treatment in itertools.product(candidates, weighting.treatment):
        candidate = weighting.candidates[name]
        for formulas in filter(None, (candidate.fit, candidate.numerator)):
            for node, term in factors_of(formula_for(formulas, treatment, weighting.treatment)).items():
                factors.setdefault(node, term)

    def needs_indicators(node: Node) -> bool:
        if not isinstance(node, Name):
            return True
        return levels(node, False) is None and not set(levels(node, True) or ()) <= {0, 1}

    return {node: term for node, term in factors.items() if needs_indicators(node)}


def _refuse_mean_of_codes(formula: str, factors: Mapping[Node, str], levels: Levels) -> None:
    """Refuse a stated `balance` that lists a factor by its bare name, which could mean levels or codes.

    With two levels the readings differ only in their labels.
    """
    by_level = factors_of(formula)
    for term in terms_of(formula):
        for written in term:
            node = parse(written)
            is_bare_factor = isinstance(node, Name) and node in factors and node not in by_level
            if is_bare_factor and len(levels(node, True) or ()) > 2:
                raise mistake(
                    f"a candidate calls `{text(node).strip('`')}` a factor, but `balance` lists it as a "
                    "number",
                    f"write C({written}) to balance each level, or I({written}) for the mean of its codes",
                )


def _reports(
    study: Study, weighting: Weighting, steps: list[TreatmentModel], scope: Scope, mistakes: Mistakes
) -> tuple[dict[str, Node], dict[str, Node]]:
    """The study's own diagnostics and its flags, with each balance quantity in its stored spelling."""
    built_in = dict.fromkeys(OF_THE_WEIGHTS, ValueShape()) | {"weight": ValueShape(rows=True)}
    for step in steps:
        built_in |= {f"{name}{step.suffix}": ValueShape() for name in PER_TREATMENT}
        built_in |= {f"{name}{step.suffix}": ValueShape(rows=True) for name in PER_PARTICIPANT}
        built_in |= {
            f"{name}[{term}]{step.suffix}": ValueShape() for term in step.balance for name in PER_TERM
        }

    def as_stored(node: Node) -> Node | None:
        return Name(stored_spelling(node.id, built_in)) if isinstance(node, Name) else None

    within = scope.copy()
    within.names |= built_in
    for name in PER_PARTICIPANT + PER_TREATMENT:
        within.hints[name] = f"say which treatment's, as in {name}{steps[-1].suffix}"
    taken = {*TAKEN, *PER_TERM, *PER_TREATMENT, *study.estimands, *study.decisions}
    taken |= {name for look in study.looks for name in look.rules}
    reports: dict[str, dict[str, Node]] = {"diagnostics": {}, "flags": {}}
    for key, lines in (("diagnostics", weighting.diagnostics), ("flags", weighting.flags)):
        for name, line in lines.items():
            with mistakes.at("weighting", key, name):
                if name in taken or name in within.names:
                    raise mistake(f"`{name}` already names something else", "choose another name")
                node = rewrite(line, as_stored)
                within.broken.add(name)
                if both := names(node) & built_in.keys() & scope.names.keys():
                    raise mistake(
                        f"`{min(both)}` is both the study's and the weighting's",
                        "rename the column or value, or use a summary such as max_weight",
                    )
                within.single(node, f"`{name}`")
                if key == "flags":
                    make_rule(name, node, within, {})
                within.broken.discard(name)
                within.names[name], reports[key][name] = ValueShape(), node
    return reports["diagnostics"], reports["flags"]


def _check_rows(study: Study, rows: Node | None, scheme: CandidateSpec, scope: Scope, real: bool) -> None:
    """Refuse a `rows:` that is no condition, and its absence where the weighting would read blanks."""
    if rows is not None:
        scope.single(rows, "`rows`", rows=True)
        scope.condition(rows)
    elif not real:
        read = names(*(node for node in scheme.nodes if scheme.kind != ORACLE or node not in scheme.truths))
        blanked = (read | names(*scheme.outcomes)) & study.missing.keys()
        if blanked and not any(calls(node, "missing") for node in (*scheme.nodes, *scheme.outcomes)):
            name = min(blanked)
            raise mistake(
                f"the weighting reads `{name}`, which has blanks", f"add `rows: not missing({name})`"
            )


def _reading_reports(planned: ResolvedAnalysis, reports: set[str]) -> ResolvedAnalysis:
    """The analysis with its rules' flags and diagnostics marked as terms that the weighting supplies."""

    def changed(rule: Rule) -> Rule:
        terms = dict(rule.terms)
        for key, term in rule.terms.items():
            if isinstance(term.node, Name) and term.node.id in reports:
                terms[key] = Reported(term.node, term.axes)
            elif inside := names(term.node) & reports:
                cause = f"`{text(term.node)}` holds `{min(inside)}`"
                raise mistake(
                    cause, "make the whole of it one of the weighting's `diagnostics`", ("weighting",)
                )
        return replace(rule, terms=terms)

    return replace(
        planned,
        stages=tuple(stage.with_rules(changed) for stage in planned.stages),
        decisions={name: changed(rule) for name, rule in planned.decisions.items()},
        subsets={name: changed(rule) for name, rule in planned.subsets.items()},
    )
