"""A cell's stored rows as quantities and subsets, from which any one figure can be had."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..diagnostics.montecarlo import MonteCarloEstimate, multiplier
from ..diagnostics.performance import EVERY, ReplicateValues, Subset, both, only_value
from ..study.errors import mistake
from ..study.language.functions import Array
from ..study.weighting import FLAGGED, UNFLAGGED
from .manifest import CellEntry, Record
from .rows import IDENTIFIERS, CellRows
from .run_folder import Results

STATUSES = ("ok", "not_converged", "separated", "failed")
OF_STATUS = {"converged": "ok", "failed": "failed", "separated": "separated"}
GROUPS = ("subset", "term", "data", "fit")
TABLES = ("truths", "exact", "population", "candidates", "observed")
FEW_ROWS = 20_000  # in a scenario; more are read whole only if they fit in WHOLE_BYTES
WHOLE_BYTES = 120_000_000  # for a scenario's rows, and as much again for its figures' influence values
COLUMN_BYTES = 250_000_000  # for the columns that a cell keeps when it is not read whole


class Key(NamedTuple):
    quantity: str
    measure: str
    subset: str = "all"


class StoredAnalysis:
    """One analysis in one scenario. `tables` holds the manifest's records that concern it."""

    def __init__(
        self,
        rows: CellRows,
        entry: CellEntry,
        tables: Mapping[str, list[Record]] | None = None,
        analyses: int = 1,
    ) -> None:
        self.rows, self.entry, self.count = rows, entry, rows.count
        self.tables = defaultdict(list, tables or {})
        self.common: Array | None = None  # converged under every analysis of the scenario
        self._room = WHOLE_BYTES // (8 * max(self.count, 1) * analyses)  # in columns, or in figures
        whole = self.count * analyses <= FEW_ROWS or len(rows.schema) <= self._room
        self._table = rows.read() if whole else None
        schema = rows.schema if self._table is None else self._table.schema
        self.types: dict[str, pa.DataType] = dict(zip(schema.names, schema.types, strict=True))
        self._columns: dict[str, Array] = {}
        self._figures: dict[Key, MonteCarloEstimate] = {}
        self.status, self.has_reason = self._read_statuses()
        self.converged = None if not self.status.any() else self.status == 0

    def figure(self, key: Key, *, extremes: bool = False) -> MonteCarloEstimate:
        """One of `keys()`, in any subset. Ask for `extremes` if a verdict is to follow."""
        if key.measure == "population":
            return self._population[key.quantity]
        if key in self._figures and not extremes:
            return self._figures[key]
        found = self.quantities[key.quantity].figure(key.measure, self.subsets[key.subset], extremes=extremes)
        if self._table is not None and len(self._figures) < self._room:
            self._figures[key] = found
        return found

    def keys(self) -> dict[Key, Key]:
        """Every figure of the cell, each with the first that is the same; that one is shown."""
        found: dict[Key, Key] = {}
        for subset, members in self.subsets.items():
            is_nested = subset in ("converged", "common")
            for name, quantity in self.quantities.items():
                if subset.startswith((FLAGGED, UNFLAGGED)) and quantity.kind != "estimand":
                    continue
                if is_nested and name in OF_STATUS:
                    continue
                shown = subset
                if is_nested:
                    shown = "all" if members.inside is None else self._first_alike(quantity, subset)
                found |= _keys(name, tuple(quantity.measures), subset, shown)
            if subset == "all":
                found |= {Key(name, "population"): Key(name, "population") for name in self._population}
        return found

    @cached_property
    def exact(self) -> dict[Key, float]:
        listed = (each for each in self.tables["exact"] if each["value"] is not None)
        return {Key(each["quantity"], each["measure"]): each["value"] for each in listed}

    @cached_property
    def quantities(self) -> dict[str, ReplicateValues]:
        """The estimands, then the rules and diagnostics as stored, then the rates of each status."""
        stems = [name.removesuffix(".estimate") for name in self.types if name.endswith(".estimate")]
        estimands = [name for name in stems if name not in GROUPS or f"{name}.truth" in self.types]
        errors = {each["quantity"]: each.get("error") or 0.0 for each in self.tables["truths"]}
        found = {
            name: ReplicateValues(
                "estimand",
                partial(self._field, name),
                self.count,
                self.clusters,
                errors[name] if errors.get(name, 0.0) > 0 else 0.0,
                posterior_mean="median" not in self.entry.estimator,
            )
            for name in estimands
        }
        grouped = tuple(f"{name}." for name in (*GROUPS, *estimands))
        for name, kind in self.types.items():
            if name in IDENTIFIERS or name in OF_STATUS or name.startswith(grouped):
                continue
            if pa.types.is_boolean(kind):
                found[name] = self.quantity("rate", partial(self.column, name))
            elif pa.types.is_floating(kind) or pa.types.is_integer(kind):
                found[name] = self.quantity("distribution", partial(self.column, name), name == "sample_size")
        for name, status in OF_STATUS.items():
            if name != "separated" or name in self.types:
                found[name] = self.quantity("rate", partial(self.has_status, status))
        return found

    @cached_property
    def subsets(self) -> dict[str, Subset]:
        found = [EVERY, Subset("converged", self.converged, self.converged)]
        found.append(Subset("common", self.common, self.common))
        for name, kind in self.types.items():
            if name.startswith("subset.") and not pa.types.is_floating(kind):
                values = self.column(name)
                found.append(Subset(name.removeprefix("subset."), values == 1, values != 0))
        return {subset.name: subset for subset in found}

    @cached_property
    def clusters(self) -> Array | None:
        if "fit.cluster" not in self.types:
            return None
        clusters = self.column("fit.cluster")
        if (alone := np.isnan(clusters)).all():
            return None
        return np.where(alone, np.arange(self.count) + 0.5, clusters)  # a replicate in no cluster is its own

    def quantity(self, kind: str, read: Callable[[], Array], bounded: bool = False) -> ReplicateValues:
        """A rate or a distribution of one value per replicate."""
        return ReplicateValues(kind, lambda _: read(), self.count, self.clusters, bounded=bounded)

    def has_status(self, status: str) -> Array:
        return np.equal(self.status, STATUSES.index(status))

    def column(self, name: str) -> Array:
        """A column as floats, NaN where it is empty or absent. It is shared: do not write to it."""
        values = self._columns.pop(name, None)
        if values is None:
            values = self._load(name)
        self._columns[name] = values  # the least recently used comes first
        return values

    def pieces(self, columns: list[str]) -> Iterator[pa.Table]:
        """Runs of rows, in order, that hold at least these columns where they exist."""
        return self.rows.pieces(columns) if self._table is None else iter([self._table])

    def release(self) -> None:
        """Give back the memory of a large cell; its columns are read again when needed."""
        if self._table is None:
            self._columns.clear()

    def _field(self, estimand: str, field: str) -> Array:
        return self.column(f"{estimand}.{field}")

    def _load(self, name: str) -> Array:
        if name not in self.types:
            return np.broadcast_to(np.nan, self.count)
        if self._table is not None:
            return _floats(self._table[name])
        held = [each for each, values in self._columns.items() if values.strides[0]]
        for each in held[: max(len(held) + 1 - COLUMN_BYTES // (8 * self.count), 0)]:
            del self._columns[each]
        values, start = np.empty(self.count), 0
        for piece in self.pieces([name]):
            values[start : start + piece.num_rows] = _floats(piece[name]) if piece.num_columns else np.nan
            start += piece.num_rows
        return values if only_value(values) is None else np.broadcast_to(values[0], self.count)

    def _read_statuses(self) -> tuple[Array, Array]:
        """Each row's position in STATUSES, and whether it has a reason. No replicate may be absent."""
        status, has_reason, start = np.zeros(self.count, np.int8), np.zeros(self.count, bool), 0
        for piece in self.pieces(["replicate", "status", "reason"]):
            stop = start + piece.num_rows
            if stop > self.count or (piece["replicate"].to_numpy() != np.arange(start, stop)).any():
                start = -1
                break
            if piece["status"].unique().to_pylist() != ["ok"]:
                status[start:stop] = pc.index_in(piece["status"].cast(pa.string()), pa.array(STATUSES))
            if any(piece["reason"].unique().to_pylist()):
                has_reason[start:stop] = pc.not_equal(piece["reason"].cast(pa.string()).fill_null(""), "")
            start = stop
        if start != self.count:
            cell = f"`{self.entry.analysis}` in `{self.entry.scenario}`"
            cause = f"the stored rows of {cell} are not its {self.count:,} replicates, each once and in order"
            raise mistake(cause, "files in replicates/ were lost or added; run the study again")
        return status, has_reason

    def _first_alike(self, quantity: ReplicateValues, subset: str) -> str:
        """Which of the nested subsets `all`, `converged` and `common` first has this one's replicates."""

        def size(name: str) -> int:
            return quantity.size(both(quantity.known(), self.subsets[name].inside))

        return next(name for name in self.subsets if size(name) == size(subset))

    @cached_property
    def _population(self) -> dict[str, MonteCarloEstimate]:
        found = {}
        for each in self.tables["population"]:
            value, error = (np.nan if each.get(x) is None else each[x] for x in ("value", "error"))
            margin = multiplier(np.inf) * error
            found[each["quantity"]] = MonteCarloEstimate(
                value, error, value - margin, value + margin, self.count
            )
        return found


class Cells:
    """Opens the cells of a run. It needs the rows and the manifest, but none of the CSV files."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.entries: dict[str, list[CellEntry]] = defaultdict(list)
        for entry in results.manifest.cells:
            self.entries[entry.scenario].append(entry)
        self._common: dict[str, Array | None] = {}
        self._records: dict[tuple[str, str, str | None], list[Record]] = defaultdict(list)
        for name in TABLES:
            for record in results.manifest.tables.get(name, []):
                self._records[name, record["scenario"], record.get("analysis") or None].append(record)

    def of(self, scenario: str) -> list[StoredAnalysis]:
        """The cells of one scenario, in the order of the analyses."""
        cells = [self._open(entry) for entry in self.entries[scenario]]
        self._common[scenario] = both(*(cell.converged for cell in cells))
        for cell in cells:
            cell.common = self._common[scenario]
        return cells

    def one(self, entry: CellEntry) -> StoredAnalysis:
        """One cell. The scenario's others are read the first time only."""
        if entry.scenario not in self._common:
            return self.of(entry.scenario)[self.entries[entry.scenario].index(entry)]
        cell = self._open(entry)
        cell.common = self._common[entry.scenario]
        return cell

    def _open(self, entry: CellEntry) -> StoredAnalysis:
        scenario, analysis = entry.scenario, entry.analysis
        tables = {x: self._records[x, scenario, None] + self._records[x, scenario, analysis] for x in TABLES}
        return StoredAnalysis(
            self.results.cell_rows(scenario, analysis), entry, tables, len(self.entries[scenario])
        )


@lru_cache(4096)
def _keys(quantity: str, measures: tuple[str, ...], subset: str, shown: str) -> dict[Key, Key]:
    """Cached, since every scenario has the same ones."""
    return {Key(quantity, each, subset): Key(quantity, each, shown) for each in measures}


def _floats(column: pa.ChunkedArray) -> Array:
    return np.asarray((column.cast(pa.float64()) if column.null_count else column).to_numpy(), float)
