"""The one evaluator of rules, for simulated, enumerated, predicted and stored outcomes alike."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, as_flag, spread
from calibrant.study.analysis import ResolvedAnalysis
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import COMPARISONS, Name, calls
from calibrant.study.language.functions import Array
from calibrant.study.language.rounding import ERROR_OF, estimate_error, probability_error
from calibrant.study.rules import Rule, Term

type Values = Mapping[str, Array]

MARGIN = 2  # a decision is borderline when moving a term by this many of its errors would change it
# The error of each summary of a roughly normal posterior, as a multiple of the error of its mean.
ERROR_RATIO = {"estimate": 1.25, "se": 0.7, "low": 2.7, "high": 2.7}


def data_terms(terms: Iterable[Term], batch: Batch) -> Columns:
    """The columns of those terms that read the data alone."""
    columns: Columns = {}
    for term in terms:
        if term.function is None:
            columns |= spread(term.columns, batch.per_replicate(term.node).astype(float))
    return columns


def judge(rules: Iterable[Rule], columns: Columns, known: Values) -> dict[str, Array]:
    """Each rule in turn, as `(replicate, 1, vector)` with NaN for unknown.

    `known` holds the scenario's constants and any earlier rules.
    """
    values, results = dict(known), {}
    for rule in rules:
        values |= term_values(rule, columns)
        values[rule.name] = results[rule.name] = _outcome(rule, values, columns)
    return results


def stopping(rules: Sequence[Rule], fits: Columns, constants: Values) -> Array:
    """At one look, the position of the first rule that holds: one past the last if none does.

    It is NaN where the fit failed, or where a rule is unknown and no earlier one holds.
    """
    first = np.full(len(fits["failed"]), float(len(rules)))
    for position, outcome in reversed(list(enumerate(judge(rules, fits, constants).values()))):
        first = np.where(outcome[:, 0, 0] == 0, first, position + 0 * outcome[:, 0, 0])
    return np.where(fits["failed"] == 0, first, np.nan)


def final_decision(
    planned: ResolvedAnalysis, rules: Sequence[Rule], fits: Columns, constants: Values
) -> Array:
    """The last of `rules` in trials that no look stopped, as `(replicate, vector)`."""
    return judge(rules, fits, unstopped(planned, constants))[rules[-1].name][:, 0]


def comparisons(planned: ResolvedAnalysis, rules: Iterable[Rule], fits: Columns, constants: Values) -> Array:
    """Each comparison in the rules, as `(replicate, comparison)` flags. No rule changes unless one does."""
    count, values = len(fits["failed"]), unstopped(planned, constants)
    found = [np.zeros((count, 1))]
    for rule in rules:
        values |= term_values(rule, fits)
        found += [evaluate(call, values)[:, 0] for call in calls(rule.logic, *COMPARISONS)]
        values[rule.name] = _or_stopped(planned, rule, _outcome(rule, values, fits), values)
    return as_flag(np.hstack([np.broadcast_to(each, (count, each.shape[1])) for each in found]))


def term_values(rule: Rule, columns: Columns) -> dict[str, Array]:
    """The rule's terms, unknown where a fit failed or never supplied them.

    A probability or an estimate comes with the numerical error within which it ties with a threshold.
    """
    blank = np.full(len(columns["failed"]), np.nan)

    def stacked(labels: Iterable[str]) -> Array:
        return np.stack([columns.get(label, blank) for label in labels], axis=-1)[:, None]

    values = {}
    for key, term in rule.terms.items():
        values[key] = stacked(term.columns)
        if term.function in ("P", "predictive"):
            values[ERROR_OF + key] = probability_error(values[key])
        elif term.function == "estimate":
            stems = [label.removesuffix("estimate") for label in term.columns]
            se, low, high = (stacked(stem + part for stem in stems) for part in ("se", "low", "high"))
            values[ERROR_OF + key] = estimate_error(values[key], se, low, high)
    return values


def borderline(
    planned: ResolvedAnalysis, rules: Iterable[Rule], columns: Columns, constants: Values
) -> Array:
    """Whether the engine's own error could have changed a decision or a stopping rule among `rules`.

    A decision that comes after a look's rules counts only where one of those brings the end forward.
    """
    values = unstopped(planned, constants)
    doubtful = np.zeros(len(columns["failed"]), bool)
    concluded: Array | None = None
    for rule in (rule for rule in rules if rule is not planned.subsets.get(rule.name)):
        values |= term_values(rule, columns)
        outcome = _outcome(rule, values, columns)
        is_decision = rule is planned.decisions.get(rule.name)
        counts = concluded if is_decision and concluded is not None else True
        for key, term in rule.terms.items():
            error = _error(term, columns)
            for sign in (-1, 1) if error.any() else ():
                moved = _outcome(rule, values | {key: values[key] + sign * MARGIN * error}, columns)
                doubtful |= counts & (np.abs(moved - outcome) > 0).any(axis=(1, 2))
        if rule.concludes:
            concluded = (outcome[:, 0, 0] != 0) | (False if concluded is None else concluded)
        values[rule.name] = _or_stopped(planned, rule, outcome, values)
    return doubtful


def verdicts(planned: ResolvedAnalysis, columns: Columns, constants: Values, n: int) -> Columns:
    """The flag of every rule and subset, overall and by look. An unknown course is unknown throughout."""
    if not planned.looks:
        return _conclude(planned, columns, constants, {}, np.zeros(len(columns["failed"])))
    stop = columns["fit.stop"]
    none = stop * 0  # 0 where the course is known
    pairs = [(rule.name, look.at) for look in planned.looks for rule in look.rules]
    stopped_at = {pair: none + (stop == number) for number, pair in enumerate(pairs)}
    completed = none + (stop == len(pairs))
    stops: dict[str, Array] = {}
    by_look: dict[int, Array] = {}
    for (name, at), stopped in stopped_at.items():
        stops[name] = stops.get(name, none) + stopped
        by_look[at] = by_look.get(at, none) + stopped
    by_look[n] = by_look.get(n, none) + completed

    concluding = {(rule.name, look.at) for look in planned.looks for rule in look.rules if rule.concludes}
    abandoned = sum((stopped_at[pair] for pair in pairs if pair not in concluding), none)
    flags = _conclude(planned, columns, constants, stops, abandoned)
    flags |= {f"{name}@{at}": as_flag(stopped) for (name, at), stopped in stopped_at.items()}
    for name in [name for name in stops if name in planned.decisions]:
        flags[f"{name}@{n}"] = np.where(by_look[n] == 0, np.int8(0), flags[name])
    flags |= {f"stopped@{at}": as_flag(stopped) for at, stopped in by_look.items()}
    flags |= {f"subset.stopped: {name}": as_flag(stopped) for name, stopped in stops.items()}
    return flags | {"subset.completed": as_flag(completed)}


def _conclude(
    planned: ResolvedAnalysis,
    columns: Columns,
    constants: Values,
    stops: Mapping[str, Array],
    abandoned: Array,
) -> Columns:
    """The flags of the decisions and subsets, from the terms of each trial's last fit.

    `stops` says for each stopping rule whether it stopped the trial; a decision of its name then holds. In
    an `abandoned` trial no other is taken, unless it follows from the stopping rules and the parameters
    alone.
    """
    values = {**constants, **{name: stopped[:, None, None] for name, stopped in stops.items()}}
    abandoned = abandoned[:, None, None]  # NaN where the course is unknown
    for rule in planned.decisions.values():
        terms = term_values(rule, columns)
        for key in (key for key, term in rule.terms.items() if stops and not isinstance(term.node, Name)):
            terms[key] = np.where(abandoned == 0, terms[key], np.nan)
        outcome = _outcome(rule, values | terms, columns)
        if rule.name in stops:
            outcome = np.where(abandoned + values[rule.name] == 0, outcome, values[rule.name])
        values[rule.name] = np.where(np.isnan(outcome) & (abandoned == 1), 0, outcome) if stops else outcome
    flags: Columns = {name: as_flag(values[name][:, 0, 0]) for name in stops}
    for rule in planned.decisions.values():
        flags |= spread(rule.axes.labels(rule.name), as_flag(values[rule.name][:, 0]))
    for name, outcome in judge(planned.subsets.values(), columns, values).items():
        flags[f"subset.{name}"] = as_flag(outcome[:, 0, 0])
    return flags


def error_column(name: str) -> str:
    """Where the engine's error in a term, or in a summary of an estimand, is kept."""
    stem, _, summary = name.rpartition(".")
    return f"{stem if summary in ERROR_RATIO else name}.error"


def unstopped(planned: ResolvedAnalysis, constants: Values) -> dict[str, Array]:
    """The constants, and each stopping rule as not having held."""
    return {**constants, **{rule.name: np.zeros((1, 1, 1)) for look in planned.looks for rule in look.rules}}


def _or_stopped(planned: ResolvedAnalysis, rule: Rule, outcome: Array, values: Values) -> Array:
    """A decision also holds where the stopping rule of its name did."""
    shares = rule is planned.decisions.get(rule.name) and rule.name in values
    return np.where(values[rule.name] == 1, 1.0, outcome) if shares else outcome


def _outcome(rule: Rule, values: Values, columns: Columns) -> Array:
    failed = columns["failed"][:, None, None] == 1
    return np.where(failed & rule.needs_fit, np.nan, evaluate(rule.logic, values))


def _error(term: Term, columns: Columns) -> Array:
    labels = [error_column(name) for name in term.columns]
    if not all(label in columns for label in labels):
        return np.zeros(1)
    errors = np.nan_to_num(np.stack([columns[label] for label in labels], axis=-1))[:, None]
    return np.asarray(errors * ERROR_RATIO.get(term.function or "", 1))
