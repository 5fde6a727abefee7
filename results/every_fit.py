"""The stored rows of all the scenarios and analyses together: every fit, every estimate, and the worst."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from .manifest import AnalysisEntry
from .rows import IDENTIFIERS, STATUSES
from .run_folder import Results, scenario_types
from .summary import levels_of

ESTIMATE_PARTS = ("truth", "estimate", "se", "low", "high")
_TROUBLE = ("fit.divergences", "fit.rhat", "fit.pareto_k")  # of each, more is worse


def every_fit(results: Results) -> pd.DataFrame:
    """A row for each attempted fit, with its scenario's values and every stored column."""
    tables = [results.cell_rows(entry.scenario, entry.analysis).read() for entry in results.manifest.cells]
    joined = pa.concat_tables(tables, promote_options="default")
    fits: pd.DataFrame = joined.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    return _with_scenario_values(results, fits)


def every_estimate(results: Results) -> pd.DataFrame:
    """A row for each fit and estimand. `covered` is unknown where there is no interval."""
    frames = []
    for entry in results.manifest.cells:
        quantities = _estimated(results, entry)
        fits = _read(results, entry, [f"{name}.{part}" for name in quantities for part in ESTIMATE_PARTS])
        for name in quantities:
            parts = {part: fits[f"{name}.{part}"] for part in ESTIMATE_PARTS}
            frames.append(fits[list(IDENTIFIERS)].assign(quantity=name, **parts))
    columns = [*IDENTIFIERS, "quantity", *ESTIMATE_PARTS]
    estimates = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)
    truth, low, high = (estimates[part].astype(float) for part in ("truth", "low", "high"))
    covered = ((low <= truth) & (truth <= high)).astype("boolean")
    estimates["covered"] = covered.mask(truth.isna() | low.isna() | high.isna())
    return _with_scenario_values(results, estimates)


def worst_fits(results: Results, entries: Sequence[AnalysisEntry], count: int) -> pd.DataFrame:
    """The `count` worst fits of these analyses, the worst first.

    Those that failed come first, then the separated, then those that did not converge, by their divergences,
    R-hat and Pareto k. Ties, and sound fits, go by `z`: the error of a fit's worst estimand in standard
    errors.
    """
    candidates = [_worst_first(_with_errors(results, entry)).head(count) for entry in entries]
    worst = _worst_first(pd.concat(candidates, ignore_index=True)).head(count)
    absent = [column for column in _TROUBLE if worst[column].isna().all()]
    return worst.drop(columns=absent).reset_index(drop=True)


def _with_errors(results: Results, entry: AnalysisEntry) -> pd.DataFrame:
    """An analysis's fits, each with the estimand whose z = (estimate - truth) / SE is largest in size.

    Where an estimator gives no SE, the root mean squared error over the replicates stands for it.
    """
    quantities = _estimated(results, entry)
    columns = [f"{name}.{part}" for name in quantities for part in ("truth", "estimate", "se")]
    fits = _read(results, entry, [*columns, *_TROUBLE])
    worst = fits[list(IDENTIFIERS)].assign(quantity="", truth=np.nan, estimate=np.nan, z=np.nan)
    for name in quantities:
        truth, estimate, se = (fits[f"{name}.{part}"] for part in ("truth", "estimate", "se"))
        error = estimate - truth
        z = error / se.fillna(np.sqrt((error**2).mean()))
        is_worse = z.notna() & ~(worst["z"].abs() >= z.abs())
        worst.loc[is_worse, "quantity"] = name
        for column, values in {"truth": truth, "estimate": estimate, "z": z}.items():
            worst.loc[is_worse, column] = values[is_worse]
    return worst.join(fits[list(_TROUBLE)])


def _worst_first(fits: pd.DataFrame) -> pd.DataFrame:
    keys = fits[list(_TROUBLE)].astype(float)
    keys.loc[fits["status"] == "ok"] = np.nan
    keys.insert(0, "severity", fits["status"].map(STATUSES.index))
    keys["error"] = fits["z"].abs()
    return fits.loc[keys.sort_values(list(keys), ascending=False, kind="stable").index]


def _estimated(results: Results, entry: AnalysisEntry) -> list[str]:
    """The labels of the estimands, or of their elements, that an analysis has stored."""
    stored = results.cell_rows(entry.scenario, entry.analysis).schema.names
    labels = [column.removesuffix(".estimate") for column in stored if column.endswith(".estimate")]
    return [label for label in labels if f"{label}.truth" in stored]


def _read(results: Results, entry: AnalysisEntry, columns: Sequence[str]) -> pd.DataFrame:
    """The identifiers and these columns of an analysis's rows, with NaN for any that it does not store."""
    wanted = [*IDENTIFIERS, *columns]
    rows: pd.DataFrame = results.cell_rows(entry.scenario, entry.analysis).read(wanted).to_pandas()
    return rows.reindex(columns=wanted)


def _with_scenario_values(results: Results, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with a column for each scenario value after `scenario`, spelt and typed as in `summary`."""
    for position, (name, column) in enumerate(_scenario_columns(results), 1):
        heading = f"scenario.{name}" if name in frame else name
        frame.insert(position, heading, frame["scenario"].map(column).astype(column.dtype))
    return frame


def _scenario_columns(results: Results) -> Iterator[tuple[str, "pd.Series[str] | pd.Series[float]"]]:
    scenarios = results.manifest.scenarios
    for name, kind in scenario_types(results.manifest).items():
        if kind == "str":
            yield name, pd.Series({entry.label: levels_of(entry.values, [name])[0] for entry in scenarios})
        else:
            yield name, pd.Series({entry.label: entry.values.get(name) for entry in scenarios}, dtype=float)
