"""The log of troubled fits, and the audit of what they could do to the figures."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..diagnostics.montecarlo import MonteCarloEstimate, weighted_sum
from ..diagnostics.performance import EVERY, Subset, extent, repeated
from ..study.language.functions import Array
from .figure_keys import OF_STATUS, is_stop_at_a_look
from .notes import SEVERAL_MODES
from .problems import FitProblem
from .quantities import Quantity
from .rows import IDENTIFIERS, STATUSES
from .stored_analysis import StoredAnalysis
from .tables import FailureRow, figure_columns


@dataclass(frozen=True, kw_only=True)
class _Finding:
    """A row of failures.csv, before it is told which analysis it is of."""

    check: str
    status: str = ""
    quantity: str
    measure: str
    figure: MonteCarloEstimate
    count: int
    note: str = ""


@dataclass(frozen=True)
class _Causes:
    """The distinct causes of trouble, and each replicate's position among them: -1 if it had no trouble."""

    names: list[str]
    positions: Array

    def had(self, cause: str) -> Array:
        if cause not in self.names:
            return np.zeros(len(self.positions), bool)
        return np.equal(self.positions, self.names.index(cause))


def troubled_fits(analysis: StoredAnalysis) -> pa.Table | None:
    """Return the rows of convergence.csv: each fit that is unsound or has a reason, with diagnostics."""
    troubled = _troubled(analysis)
    if not troubled.any():
        return None
    columns = [*IDENTIFIERS, *(name for name in analysis.types if name.startswith("fit."))]
    tables, start = [], 0
    for piece in analysis.rows.pieces(columns):
        held = [name for name in columns if name in piece.column_names]
        tables.append(piece.select(held).filter(troubled[start : start + piece.num_rows]))
        start += piece.num_rows
    table = pa.concat_tables(tables, promote_options="default")
    return table.rename_columns([name.removeprefix("fit.") for name in table.column_names])


def audit(analysis: StoredAnalysis, log: pa.Table | None, flags: Collection[str]) -> Iterator[FailureRow]:
    """Give an analysis's rows of failures.csv. Propensity `flags` stand whether or not a fit converged."""
    causes = _read_causes(analysis, log)
    findings = [*_counts(analysis, causes), *_by_cause(analysis, causes)]
    findings += [*_dependence(analysis), *_bounds(analysis, flags)]
    for finding in findings:
        yield FailureRow(
            scenario=analysis.entry.scenario,
            analysis=analysis.entry.analysis,
            check=finding.check,
            status=finding.status,
            quantity=finding.quantity,
            measure=finding.measure,
            **figure_columns(finding.figure),
            count=finding.count,
            attempted=analysis.count,
            note=finding.note,
        )


def _read_causes(analysis: StoredAnalysis, log: pa.Table | None) -> _Causes:
    if log is None:
        return _Causes([], repeated(-1, analysis.count))
    reasons = log["reason"].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    of_reason = [FitProblem.from_stored(reason).cause.strip() for reason in reasons.dictionary.to_pylist()]
    causes = pa.array(of_reason, pa.string()).dictionary_encode()
    positions = np.full(analysis.count, -1, np.int32)
    positions[_troubled(analysis)] = causes.indices.take(reasons.indices).to_numpy()
    return _Causes(causes.dictionary.to_pylist(), positions)


def _counts(analysis: StoredAnalysis, causes: _Causes) -> Iterator[_Finding]:
    """Count each kind of trouble. A sound fit has a reason if it was retried or had its modes weighted."""
    events = {"failed": analysis.has_status("failed"), "not_converged": analysis.has_status("not_converged")}
    if "separated" in analysis.quantities:
        events["separated"] = analysis.has_status("separated")
    sound_with_reason = analysis.has_reason & analysis.has_status("ok")
    if analysis.entry.method.scores == "oracle":  # it fits nothing, so its reason tells of no second try
        sound_with_reason[:] = False
    modes_weighted = sound_with_reason & causes.had(SEVERAL_MODES)
    events["retried"] = (analysis.column("fit.attempts") > 1) | (sound_with_reason & ~modes_weighted)
    if modes_weighted.any():
        events["modes_weighted"] = modes_weighted
    if "fit.borderline" in analysis.types:
        events["borderline"] = analysis.column("fit.borderline") == 1
    never = _figure(analysis, "rate", repeated(0.0, analysis.count))  # as most events are
    for event, hits in events.items():
        count = _how_many(hits)
        figure = _figure(analysis, "rate", hits) if count else never
        yield _Finding(check="count", quantity=event, measure="rate", figure=figure, count=count)


def _by_cause(analysis: StoredAnalysis, causes: _Causes) -> list[_Finding]:
    """Count the fits with each cause and status, the most frequent first."""
    findings = []
    for cause in causes.names:
        had_cause = causes.had(cause)
        for status in STATUSES:
            hits = had_cause & analysis.has_status(status)
            if hits.any():
                findings.append(
                    _Finding(
                        check="cause",
                        status=status,
                        quantity=cause or "no reason given",
                        measure="rate",
                        figure=_figure(analysis, "rate", hits),
                        count=_how_many(hits),
                    )
                )
    return sorted(findings, key=lambda finding: -finding.count)


def _dependence(analysis: StoredAnalysis) -> Iterator[_Finding]:
    """Give the mean among fits that did not converge minus that among the rest, in whatever both have."""
    if analysis.converged is None:
        return
    groups = [Subset("troubled", ~analysis.converged), Subset("clean", analysis.converged)]
    for name, measure, values in _comparable(analysis):
        troubled, clean = (_figure(analysis, "mean", values, group) for group in groups)
        if troubled.influence and clean.influence:
            joint = troubled.influence.plus(clean.influence.times(-1.0))
            difference = weighted_sum([(1.0, troubled), (-1.0, clean)], joint)
            difference = difference._replace(used=troubled.used + clean.used)
            yield _Finding(
                check="dependence", quantity=name, measure=measure, figure=difference, count=troubled.used
            )


def _comparable(analysis: StoredAnalysis) -> Iterator[tuple[str, str, Array]]:
    """Give the quantity, the measure and the values of everything that trouble may depend on."""
    for name, quantity in analysis.quantities.items():
        if quantity.kind == "estimand":
            yield name, "error_difference", _errors(analysis, name)
            yield name, "absolute_error_difference", np.abs(_errors(analysis, name))
            truth = quantity.read("truth")
            least, most = extent(truth)
            if least < most:
                yield name, "truth_difference", truth
    for name in analysis.types:
        if name.startswith("data."):
            yield name, "difference", analysis.column(name)


def _bounds(analysis: StoredAnalysis, flags: Collection[str]) -> Iterator[_Finding]:
    """Give each rule's rate and each bias, with the replicates in doubt counted each way in turn."""
    for label, quantity in analysis.quantities.items():
        if quantity.kind == "distribution" or label in OF_STATUS:
            continue
        if is_stop_at_a_look(decoded := Quantity.from_stored(label)):
            continue
        trusted = None if decoded.name in flags else analysis.converged
        if trusted is None and quantity.known() is None:
            continue
        is_rate = quantity.kind == "rate"
        values = quantity.read("values") if is_rate else _errors(analysis, label)
        doubt = np.isnan(values) if trusted is None else np.isnan(values) | ~trusted
        ends = (0.0, 1.0) if is_rate else extent(values)
        for side, end, seen in zip(("low", "high"), ends, ("lowest", "highest"), strict=True):
            figure = _figure(analysis, "rate" if is_rate else "mean", np.where(doubt, end, values))
            if is_rate:
                measure, note = "rate", f"each replicate in doubt counts as {'true' if end else 'false'}"
            else:
                figure = _with_truth_error(figure, quantity.truth_error)
                measure, note = "bias", f"assumes that each replicate in doubt has the {seen} error seen"
            yield _Finding(
                check="bound",
                quantity=label,
                measure=f"{measure}_{side}",
                figure=figure,
                count=_how_many(doubt),
                note=note,
            )


def _with_truth_error(figure: MonteCarloEstimate, error: float) -> MonteCarloEstimate:
    return weighted_sum([(1.0, figure), (1.0, MonteCarloEstimate(0.0, error, used=figure.used))])


def _figure(
    analysis: StoredAnalysis, measure: str, values: Array, subset: Subset = EVERY
) -> MonteCarloEstimate:
    """Return the `rate` or `mean` of these values. Only a subset's keeps its influence values, to save
    memory.
    """
    kind = "rate" if measure == "rate" else "distribution"
    figure = analysis.quantity(kind, lambda: values, bounded=True).figure(measure, subset, extremes=False)
    return figure.without_influence() if subset is EVERY else figure


def _errors(analysis: StoredAnalysis, estimand: str) -> Array:
    return np.subtract(analysis.column(f"{estimand}.estimate"), analysis.column(f"{estimand}.truth"))


def _troubled(analysis: StoredAnalysis) -> Array:
    return ~analysis.has_status("ok") | analysis.has_reason


def _how_many(hits: Array) -> int:
    return int(np.count_nonzero(hits))
