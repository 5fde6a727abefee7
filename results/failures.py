"""The log of troubled fits, and the audit of what they could do to the figures."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..diagnostics.montecarlo import MonteCarloEstimate, weighted_sum
from ..diagnostics.performance import EVERY, Subset, extent
from ..study.language.functions import Array
from .rows import IDENTIFIERS, stem
from .stored_analysis import OF_STATUS, STATUSES, StoredAnalysis
from .tables import Row


def troubled_fits(cell: StoredAnalysis) -> pa.Table | None:
    """The rows of convergence.csv: each fit that did not converge or has a reason, with its diagnostics."""
    troubled = _troubled(cell)
    if not troubled.any():
        return None
    columns = [*IDENTIFIERS, *(name for name in cell.types if name.startswith("fit."))]
    tables, start = [], 0
    for piece in cell.pieces(columns):
        held = [name for name in columns if name in piece.column_names]
        tables.append(piece.select(held).filter(troubled[start : start + piece.num_rows]))
        start += piece.num_rows
    table = pa.concat_tables(tables, promote_options="default")
    return table.rename_columns([name.removeprefix("fit.") for name in table.column_names])


def audit(cell: StoredAnalysis, log: pa.Table | None, flags: Collection[str]) -> Iterator[Row]:
    """The rows of failures.csv for one cell. A flag stands whether or not the fit converged."""
    rows = [*_counts(cell), *_causes(cell, log), *_dependence(cell), *_bounds(cell, flags)]
    place = (cell.entry.scenario, cell.entry.analysis)
    for *what, figure, count, note in rows:
        yield (*place, *what, *figure[:4], count, figure.used, cell.count, note)


def _counts(cell: StoredAnalysis) -> Iterator[Row]:
    events = {status: cell.has_status(status) for status in ("failed", "not_converged")}
    if "separated" in cell.quantities:
        events["separated"] = cell.has_status("separated")
    events["retried"] = (cell.column("fit.attempts") > 1) | (cell.has_reason & cell.has_status("ok"))
    if "fit.borderline" in cell.types:
        events["borderline"] = cell.column("fit.borderline") == 1
    for name, hits in events.items():
        yield ("count", "", name, "rate", _figure(cell, "rate", hits), np.count_nonzero(hits), "")


def _causes(cell: StoredAnalysis, log: pa.Table | None) -> Iterator[Row]:
    if log is None:
        return
    reasons = log["reason"].cast(pa.string()).fill_null("")
    causes = pc.utf8_trim_whitespace(pc.list_element(pc.split_pattern(reasons, ":", max_splits=1), 0))
    encoded = causes.combine_chunks().dictionary_encode()
    troubled = _troubled(cell)
    kinds = np.full(cell.count, -1, np.int32)
    kinds[troubled] = encoded.indices.to_numpy() * len(STATUSES) + cell.status[troubled]
    counts = np.bincount(kinds[troubled])
    for kind in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        cause, status = divmod(int(kind), len(STATUSES))
        words = encoded.dictionary[cause].as_py() or "no reason given"
        figure = _figure(cell, "rate", kinds == kind)
        yield ("cause", STATUSES[status], words, "rate", figure, counts[kind], "")


def _dependence(cell: StoredAnalysis) -> Iterator[Row]:
    """Fits that did not converge minus those that did, in whatever both kinds have."""
    if cell.converged is None:
        return
    groups = [Subset("troubled", ~cell.converged), Subset("clean", cell.converged)]
    for name, measure, values in _comparable(cell):
        troubled, clean = (_figure(cell, "mean", values, group) for group in groups)
        if troubled.influence and clean.influence:
            joint = troubled.influence.plus(clean.influence._replace(values=-clean.influence.values))
            difference = weighted_sum([(1.0, troubled), (-1.0, clean)], joint)
            difference = difference._replace(used=troubled.used + clean.used)
            yield ("dependence", "", name, measure, difference, troubled.used, "")


def _comparable(cell: StoredAnalysis) -> Iterator[tuple[str, str, Array]]:
    for name, quantity in cell.quantities.items():
        if quantity.kind == "estimand":
            yield name, "error_difference", _errors(cell, name)
            yield name, "absolute_error_difference", np.abs(_errors(cell, name))
            least, most = extent(truth := quantity.read("truth"))
            if least < most:
                yield name, "truth_difference", truth
    for name in cell.types:
        if name.startswith("data."):
            yield name, "difference", cell.column(name)


def _bounds(cell: StoredAnalysis, flags: Collection[str]) -> Iterator[Row]:
    """Each rule's rate and each bias, with the replicates in doubt all counted one way and then the other."""
    for name, quantity in cell.quantities.items():
        if quantity.kind == "distribution" or name in OF_STATUS or name.startswith("stopped@"):
            continue
        trusted = None if stem(name) in flags else cell.converged
        if trusted is None and quantity.known() is None:
            continue
        is_rate = quantity.kind == "rate"
        values = quantity.read("values") if is_rate else _errors(cell, name)
        doubt = np.isnan(values) if trusted is None else np.isnan(values) | ~trusted
        ends = (0.0, 1.0) if is_rate else extent(values)
        for side, end, seen in zip(("low", "high"), ends, ("lowest", "highest"), strict=True):
            figure = _figure(cell, "rate" if is_rate else "mean", np.where(doubt, end, values))
            if is_rate:
                measure, note = "rate", f"each replicate in doubt counts as {'true' if end else 'false'}"
            else:
                figure = _with_truth_error(figure, quantity.truth_error)
                measure, note = "bias", f"assumes that each replicate in doubt has the {seen} error seen"
            yield ("bound", "", name, f"{measure}_{side}", figure, np.count_nonzero(doubt), note)


def _with_truth_error(figure: MonteCarloEstimate, error: float) -> MonteCarloEstimate:
    return weighted_sum([(1.0, figure), (1.0, MonteCarloEstimate(0.0, error, used=figure.used))])


def _figure(cell: StoredAnalysis, measure: str, values: Array, subset: Subset = EVERY) -> MonteCarloEstimate:
    kind = "rate" if measure == "rate" else "distribution"
    found = cell.quantity(kind, lambda: values, bounded=True).figure(measure, subset, extremes=False)
    return found._replace(influence=None) if subset is EVERY else found  # a large cell's would fill memory


def _errors(cell: StoredAnalysis, estimand: str) -> Array:
    return np.subtract(cell.column(f"{estimand}.estimate"), cell.column(f"{estimand}.truth"))


def _troubled(cell: StoredAnalysis) -> Array:
    return np.logical_or(cell.status, cell.has_reason)
