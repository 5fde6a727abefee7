"""One analysis of one real data set, as the rows of `fit.csv`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibrant.models.block import Block
from calibrant.simulate.analyse import fit_once
from calibrant.simulate.columns import Columns, from_flag
from calibrant.simulate.judge import judge, unstopped
from calibrant.simulate.plan import Cell, Plan
from calibrant.simulate.propensity.weighting import people_of
from calibrant.simulate.propensity.weights import weigh
from calibrant.study.expression import Call
from calibrant.study.rules import SUMMARIES, Rule

type Row = tuple[str, str, float]  # quantity, measure, value

_NOT_SHOWN = ("term.", "subset.", "data.", "sample_size", "fit.refined")


@dataclass(frozen=True)
class Fit:
    """`per_row` holds a candidate's scores and weights, blank in the rows that it does not analyse."""

    name: str
    engine: str
    reason: str
    rows: list[Row]
    notes: list[str]
    per_row: Columns


def fit_real(plan: Plan, cell: Cell, block: Block) -> Fit:
    """All the rows are analysed. If their number is that of a look, that look's rules are the ones judged."""
    planned = cell.planned
    look = next((look for look in planned.looks if look.at == block.n < plan.trial.n), None)
    rules = list(look.rules if look else planned.decisions.values())
    columns = fit_once(plan, cell, block, rules)
    judged = judge(rules, columns, unstopped(planned, plan.trial.scope.constants))

    rows = list(_estimates(cell, columns, rules))
    for rule in rules:
        rows += [
            (x, "value", value)
            for x, value in zip(rule.axes.labels(rule.name), judged[rule.name][0, 0], strict=True)
        ]
    rows += _others(cell, columns)
    analysed = block.where(planned.spec.rows)
    used = int(analysed.mask.sum())
    rows += [("rows_analysed", "value", used), ("rows_excluded", "value", block.n - used)]
    more, per_row = _weighting(cell, analysed) if cell.scheme and not columns["failed"][0] else ([], {})

    reason = columns["reason"][0]
    notes = (
        []
        if columns["converged"][0] == 1
        else [f"{'failed' if columns['failed'][0] else 'take care'}: {reason}"]
    )
    if planned.looks and not look and block.n != plan.trial.n:
        notes.append(f"{block.n:,} rows are neither a look nor the planned n, and get the final decisions")
    engine = columns["fit.engine"][0] if "fit.engine" in columns else cell.engine
    return Fit(cell.name, engine, reason, [(*row[:2], float(row[2])) for row in rows + more], notes, per_row)


def _estimates(cell: Cell, columns: Columns, rules: list[Rule]) -> Iterator[Row]:
    blank = [np.nan]
    for name, axes in cell.planned.estimands.items():
        for label in axes.labels(name):
            yield from ((label, x, columns.get(f"{label}.{x}", blank)[0]) for x in SUMMARIES)
            if columns.get(f"{label}.error", blank)[0] > 0:
                yield label, "mcse", columns[f"{label}.error"][0]
            if columns.get(f"{label}.unreliable", blank)[0] == 1:
                yield label, "unreliable", 1.0
    for term in {key: term for rule in rules for key, term in rule.terms.items()}.values():
        if isinstance(term.node, Call) and term.function not in SUMMARIES:
            for label, column in zip(term.axes.labels(term.node.written), term.columns, strict=True):
                yield label, "probability" if term.function else "value", columns.get(column, blank)[0]
                if columns.get(f"{column}.error", blank)[0] > 0:
                    yield label, "mcse", columns[f"{column}.error"][0]


def _others(cell: Cell, columns: Columns) -> Iterator[Row]:
    """The diagnostics of the weights or of the sampler, and the flags."""
    labels = cell.planned.labels
    hidden = (*_NOT_SHOWN, *(f"{label}." for label in labels))
    for name, column in columns.items():
        if column.dtype != object and not name.startswith(hidden):
            value = (from_flag(column) if column.dtype == np.int8 else column)[0]
            if not (name.startswith("fit.") and np.isnan(value)):
                yield name.removeprefix("fit."), "value", value


def _weighting(cell: Cell, block: Block) -> tuple[list[Row], Columns]:
    scheme = cell.candidate
    people = people_of(block, cell.planned.spec.rows)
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
    per_row["truncated"] = np.zeros((1, block.n)) if weighted.cut is None else weighted.cut
    per_row = {name: np.where(people.present, value, np.nan)[0] for name, value in per_row.items()}
    return rows, {"row": np.arange(block.n), **per_row}
