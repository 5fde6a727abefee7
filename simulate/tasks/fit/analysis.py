"""One analysis of one real data set, as the rows of `fit.csv`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, from_flag
from calibrant.simulate.analyse import fit_once
from calibrant.simulate.judge import stopping, unstopped, verdicts
from calibrant.simulate.methods.propensity.method import people_of
from calibrant.simulate.methods.propensity.weights import weigh
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.simulate.rule_dependencies import brought_forward
from calibrant.study.analysis import ResolvedAnalysis
from calibrant.study.language.expression import Call
from calibrant.study.rules import SUMMARIES, Interim, Rule, terms_in

type Row = tuple[str, str, float]  # quantity, measure, value

_NOT_SHOWN = ("term.", "subset.", "data.", "sample_size", "fit.refined")
_BLANK = np.full(1, np.nan)


@dataclass(frozen=True)
class Fit:
    """`per_row` holds a candidate's scores and weights, blank in the rows that it does not analyse."""

    name: str
    engine: str
    reason: str
    rows: list[Row]
    notes: list[str]
    per_row: Columns


def fit_real(plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, at: int) -> Fit:
    """All the rows are analysed, by the rules that the plan has for `at` participants."""
    planned = cell.resolved
    look = next((look for look in planned.looks if look.at == at), None)
    is_interim = bool(look) and at < plan.resolved.n
    rules = [] if is_interim else [*planned.decisions.values()]
    rules += [*look.rules, *brought_forward(planned, look)] if look else []
    as_it_came = replace(planned, looks=(replace(look, at=batch.n),) if look else ())
    columns = fit_once(plan, replace(cell, resolved=as_it_came), batch, rules)
    judged, flags = _judged(plan, planned, look, columns, is_interim)

    analysed = batch.where(planned.spec.rows)
    used = int(analysed.mask.sum())
    more, per_row = _weighting(cell, analysed) if cell.scheme and not columns["failed"][0] else ([], {})
    rows = [
        *_estimates(cell, columns),
        *_terms(judged, columns),
        *((name, "value", from_flag(flag)[0]) for name, flag in flags.items()),
        *_others(cell, columns),
        ("rows_analysed", "value", used),
        ("rows_excluded", "value", batch.n - used),
        *more,
    ]
    reason, notes = columns["reason"][0], []
    if columns["converged"][0] != 1:
        notes.append(f"{'failed' if columns['failed'][0] else 'take care'}: {reason}")
    if planned.looks and batch.n != at:
        notes.append(
            f"{batch.n:,} rows get the rules planned for {at:,}, whose error rates may differ a little"
        )
    engine = columns["fit.engine"][0] if "fit.engine" in columns else cell.engine
    return Fit(cell.name, engine, reason, [(*row[:2], float(row[2])) for row in rows], notes, per_row)


def _judged(
    plan: ScenarioPlan, planned: ResolvedAnalysis, look: Interim | None, columns: Columns, is_interim: bool
) -> tuple[list[Rule], Columns]:
    """The look's rules, and the decisions if the trial comes to them here; and the flags of all these."""
    constants = unstopped(planned, plan.resolved.scope.constants)
    rules = [*look.rules] if look else []
    stop = {"fit.stop": stopping(rules, columns, constants)}
    here = replace(planned, looks=(look,) if look else (), subsets={})
    every = verdicts(here, columns | stop, constants, plan.resolved.n)
    flags = {rule.name: every[f"{rule.name}@{look.at}"] for rule in rules if look}
    if not is_interim or any(flags[rule.name][0] == 1 for rule in rules if rule.concludes):
        rules += planned.decisions.values()
        flags |= {x: every[x] for rule in planned.decisions.values() for x in rule.axes.labels(rule.name)}
    return rules, flags


def _estimates(cell: AnalysisPlan, columns: Columns) -> Iterator[Row]:
    for label in cell.resolved.labels:
        yield from ((label, x, columns.get(f"{label}.{x}", _BLANK)[0]) for x in SUMMARIES)
        if (error := columns.get(f"{label}.error", _BLANK)[0]) > 0:
            yield label, "mcse", error
        if columns.get(f"{label}.unreliable", _BLANK)[0] == 1:
            yield label, "unreliable", 1.0


def _terms(rules: list[Rule], columns: Columns) -> Iterator[Row]:
    for term in terms_in(rules):
        if isinstance(term.node, Call) and term.function not in SUMMARIES:
            for label, column in zip(term.axes.labels(term.node.written), term.columns, strict=True):
                if column in columns or columns["failed"][0]:  # a stop needs none of its own decision's
                    yield label, "probability" if term.function else "value", columns.get(column, _BLANK)[0]
                if (error := columns.get(f"{column}.error", _BLANK)[0]) > 0:
                    yield label, "mcse", error


def _others(cell: AnalysisPlan, columns: Columns) -> Iterator[Row]:
    """The diagnostics of the weights or of the sampler, and the flags."""
    labels = cell.resolved.labels
    hidden = (*_NOT_SHOWN, *(f"{label}." for label in labels))
    for name, column in columns.items():
        if column.dtype != object and not name.startswith(hidden):
            value = (from_flag(column) if column.dtype == np.int8 else column)[0]
            if not (name.startswith("fit.") and np.isnan(value)):
                yield name.removeprefix("fit."), "value", value


def _weighting(cell: AnalysisPlan, batch: Batch) -> tuple[list[Row], Columns]:
    scheme = cell.candidate
    people = people_of(batch, cell.resolved.spec.rows)
    rows: list[Row] = []
    per_row: Columns = {}
    with np.errstate(all="ignore"):
        weighted = weigh(people, scheme)
        for each in weighted.scored:
            step, fit = each.step, each.fit
            found = {
                key: value[0] for key, value in people.balance(step, scheme.settings.sd).unweighted().items()
            }
            if fit and not (fit.separated[0] or fit.singular[0]):
                labels = (f"coefficient[{label}]" for label in step.design or {})
                found |= dict(zip(labels, fit.coefficients[0], strict=True))
            rows += [(key + step.suffix, "value", value) for key, value in found.items()]
            per_row |= {f"treatment{step.suffix}": each.treated, f"score{step.suffix}": each.score}
    per_row["weight"] = weighted.weights
    per_row["truncated"] = np.zeros((1, batch.n)) if weighted.cut is None else weighted.cut
    per_row = {name: np.where(people.present, value, np.nan)[0] for name, value in per_row.items()}
    return rows, {"row": np.arange(batch.n), **per_row}
