"""An analysis's stored rows in a scenario as quantities and subsets, from which any figure can be had."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache, partial, reduce
from itertools import batched
from operator import add
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache

from ..diagnostics.montecarlo import MonteCarloEstimate, multiplier
from ..diagnostics.performance import EVERY, ReplicateValues, Subset, both, only_value, repeated
from ..study.errors import mistake
from ..study.language.functions import Array
from .figure_keys import BOUNDED, BY_STATUS, OF_STATUS, OF_THE_TRIAL, is_summarised
from .figure_keys import Key as Key
from .manifest import AnalysisEntry
from .quantities import Quantity
from .records import Tables
from .rows import IDENTIFIERS, STATUSES, AnalysisRows, Status
from .run_folder import Results

GROUPS = ("subset", "term", "data", "fit")  # the prefixes of the columns that are not quantities
CACHE_BYTES = 250_000_000  # three columns of ten million replicates, which is the most that a measure reads
READS_IN_CACHE = 8  # neighbouring columns are read together, in batches of which the cache holds this many
NO_TABLES = Tables()

type Cache = LRUCache[Hashable, Array | MonteCarloEstimate]


def new_cache() -> Cache:
    """Make a cache of columns and figures, which drops the least recently used beyond `CACHE_BYTES`."""
    return LRUCache(CACHE_BYTES, getsizeof=_bytes_held)


def _bytes_held(item: Array | MonteCarloEstimate) -> int:
    if isinstance(item, MonteCarloEstimate):
        if not item.influence:
            return 0
        item = item.influence.values
    return len(item) * item.strides[0]  # a constant column repeats one value, with a stride of 0


class StoredAnalysis:
    """One analysis in one scenario. `tables` holds the manifest's records that concern it.

    Columns are read when they are needed and kept in a `cache`, which a scenario's analyses share.
    """

    def __init__(
        self,
        rows: AnalysisRows,
        entry: AnalysisEntry,
        tables: Tables | None = None,
        cache: Cache | None = None,
    ) -> None:
        self.rows, self.entry, self.count = rows, entry, rows.count
        self.tables = tables or NO_TABLES
        self.common: Array | None = None  # converged under every analysis of the scenario
        self.status, self.has_reason = self._read_statuses()
        self.types: dict[str, pa.DataType] = dict(zip(rows.schema.names, rows.schema.types, strict=True))
        self._cache = new_cache() if cache is None else cache
        self._owner = object()  # it tells this analysis's entries in the cache from those of the others
        self.converged = self.has_status("ok") if self.status.any() else None

    def figure(self, key: Key, *, extremes: bool = False) -> MonteCarloEstimate:
        """Work out one of `keys()`, in any subset. Ask for `extremes` if a verdict is to follow."""
        if key.measure == "population":
            return self._population[key.quantity]
        place = (self._owner, key)
        if not extremes and place in self._cache:
            return cast(MonteCarloEstimate, self._cache[place])
        figure = self.quantities[key.quantity].figure(
            key.measure, self.subsets[key.subset], extremes=extremes
        )
        # The contrasts ask for it again. It must not push out a column, which costs more to get back.
        if self._cache.currsize + _bytes_held(figure) <= self._cache.maxsize / 2:
            self._cache[place] = figure
        return figure

    def keys(self) -> dict[Key, Key]:
        """Map every figure to the one that the summary shows for it.

        That is the figure itself, unless an earlier subset of `BY_STATUS` has the same replicates.
        """
        keys: dict[Key, Key] = {}
        for subset in self.subsets:
            for name, quantity in self.quantities.items():
                if is_summarised(name, quantity.kind, subset):
                    keys |= _keys(name, tuple(quantity.measures), subset, self._first_alike(quantity, subset))
            if subset == "all":
                keys |= {Key(name, "population"): Key(name, "population") for name in self._population}
        return keys

    @cached_property
    def exact(self) -> dict[Key, float]:
        """The figures that were also worked out without simulation."""
        return {Key(record.quantity, record.measure): record.value for record in self.tables.exact}

    @cached_property
    def quantities(self) -> dict[str, ReplicateValues]:
        """The estimands, then the rules, diagnostics and other numbers as stored, then the status rates."""
        quantities = self._estimands()
        prefixes = tuple(f"{name}." for name in (*GROUPS, *quantities))
        for name in self._numeric_columns:
            if name in OF_STATUS or name.startswith(prefixes):
                continue
            if pa.types.is_boolean(self.types[name]):
                quantities[name] = self.quantity("rate", partial(self.column, name))
            else:
                quantities[name] = self._distribution(name)
        for name, status in OF_STATUS.items():
            if name != "separated" or name in self.types:
                quantities[name] = self.quantity("rate", partial(self.has_status, status))
        return quantities

    @cached_property
    def subsets(self) -> dict[str, Subset]:
        """The subsets of `BY_STATUS`, and then those that the rows hold as flags."""
        subsets = [EVERY, Subset("converged", self.converged, self.converged)]
        subsets.append(Subset("common", self.common, self.common))
        for name, column_type in self.types.items():
            if name.startswith("subset.") and not pa.types.is_floating(column_type):
                flags = self.column(name)
                subsets.append(Subset(name.removeprefix("subset."), flags == 1, flags != 0))
        return {subset.name: subset for subset in subsets}

    @cached_property
    def clusters(self) -> Array | None:
        """Each replicate's cluster, or None if they are all independent."""
        if "fit.cluster" not in self.types:
            return None
        clusters = self.column("fit.cluster")
        alone = np.isnan(clusters)
        if alone.all():
            return None
        return np.where(alone, np.arange(self.count) + 0.5, clusters)  # a replicate in no cluster is its own

    def quantity(self, kind: str, read: Callable[[], Array], bounded: bool = False) -> ReplicateValues:
        """Make a `rate` or a `distribution` of one value for each replicate."""
        return ReplicateValues(kind, lambda _: read(), self.count, self.clusters, bounded=bounded)

    def has_status(self, status: Status) -> Array:
        """Return whether each fit ended with this status."""
        return np.equal(self.status, STATUSES.index(status))

    def column(self, name: str) -> Array:
        """Return a column as floats, NaN where it is empty or absent. It is shared: do not write to it."""
        if name not in self.types:
            return _blank(self.count)
        try:
            cached = self._cache[self._owner, name]
        except KeyError:
            return self._read_column(name)
        assert isinstance(cached, np.ndarray)
        return cached

    def _estimands(self) -> dict[str, ReplicateValues]:
        labels = [name.removesuffix(".estimate") for name in self.types if name.endswith(".estimate")]
        truth_errors = {truth.quantity: truth.error for truth in self.tables.truths if truth.error > 0}
        return {
            label: ReplicateValues(
                "estimand",
                partial(self._field, label),
                self.count,
                self.clusters,
                truth_errors.get(label, 0.0),
                posterior_mean="median" not in self.entry.estimator,
            )
            for label in labels
            if label not in GROUPS or f"{label}.truth" in self.types
        }

    def _distribution(self, label: str) -> ReplicateValues:
        """A number of each trial. The size or date at a look is only about the trials that had that look.

        A trial may have had it if its ending is unknown, or was decided by a fit that did not converge.
        A few early stops look like a heavy tail of the duration, so its tail is that of the completed trials.
        """
        quantity, defined, tail_among = Quantity.from_stored(label), None, None
        if label == "duration" and "subset.completed" in self.types:
            tail_among = self.column("subset.completed") == 1
        if quantity.name in OF_THE_TRIAL and quantity.look is not None:
            may_have_had_it = np.isnan(self.column("sample_size")) | self.has_status("not_converged")
            defined = ~np.isnan(self.column(label)) | may_have_had_it
        return ReplicateValues(
            "distribution",
            lambda _: self.column(label),
            self.count,
            self.clusters,
            bounded=quantity.name in BOUNDED,
            defined=defined,
            tail_among=tail_among,
        )

    def _field(self, estimand: str, field: str) -> Array:
        return self.column(f"{estimand}.{field}")

    @cached_property
    def _numeric_columns(self) -> list[str]:
        return [name for name, kind in self.types.items() if name not in IDENTIFIERS and _is_numeric(kind)]

    @cached_property
    def _neighbours(self) -> dict[str, tuple[str, ...]]:
        """The batch in which each column is read. A small run has one batch, and a huge one a column each."""
        width = max(CACHE_BYTES // (READS_IN_CACHE * 8 * max(self.count, 1)), 1)
        return {name: batch for batch in batched(self._numeric_columns, width) for name in batch}

    def _read_column(self, name: str) -> Array:
        """Read a column, and cache it with those of its batch that are not yet cached."""
        batch = self._neighbours.get(name, (name,))
        columns = {label: np.empty(self.count) for label in batch if (self._owner, label) not in self._cache}
        start = 0
        for piece in self.rows.pieces(list(columns)):
            stored = dict(zip(piece.schema.names, piece.columns, strict=True))
            for label, values in columns.items():
                values[start : start + piece.num_rows] = _floats(stored[label]) if label in stored else np.nan
            start += piece.num_rows
        for label, values in columns.items():
            if only_value(values) is not None:
                columns[label] = repeated(values[0], self.count)
            if _bytes_held(columns[label]) <= self._cache.maxsize:
                self._cache[self._owner, label] = columns[label]
        return columns[name]

    def _read_statuses(self) -> tuple[Array, Array]:
        """Return each row's position in STATUSES, and whether it has a reason. No replicate may be absent."""
        status, has_reason = np.zeros(self.count, np.int8), np.zeros(self.count, bool)
        start = 0
        for piece in self.rows.pieces(["replicate", "status", "reason"]):
            stop = start + piece.num_rows
            if stop > self.count or (piece["replicate"].to_numpy() != np.arange(start, stop)).any():
                raise self._incomplete()
            if not _is_all(piece["status"], "ok"):
                status[start:stop] = pc.index_in(piece["status"].cast(pa.string()), pa.array(STATUSES))
            if not _is_all(piece["reason"], ""):
                has_reason[start:stop] = pc.not_equal(piece["reason"].cast(pa.string()).fill_null(""), "")
            start = stop
        if start != self.count:
            raise self._incomplete()
        return status, has_reason

    def _incomplete(self) -> Exception:
        place = f"`{self.entry.analysis}` in `{self.entry.scenario}`"
        cause = f"the stored rows of {place} are not its {self.count:,} replicates, each once and in order"
        return mistake(cause, "files in replicates/ were lost or added; run the study again")

    def _first_alike(self, quantity: ReplicateValues, subset: str) -> str:
        """Name the first subset of `BY_STATUS` with the same replicates. Any other stands for itself."""
        if subset == "all" or subset not in BY_STATUS:
            return subset
        if self.subsets[subset].inside is None:
            return "all"

        def size(name: str) -> int:
            return quantity.size(both(quantity.known(), self.subsets[name].inside))

        return next(name for name in BY_STATUS if size(name) == size(subset))

    @cached_property
    def _population(self) -> dict[str, MonteCarloEstimate]:
        """The large-sample values, each with the normal interval of its integration error."""
        figures = {}
        for record in self.tables.population:
            margin = multiplier(np.inf) * record.error
            figures[record.quantity] = MonteCarloEstimate(
                record.value, record.error, record.value - margin, record.value + margin, self.count
            )
        return figures


class StoredRun:
    """Opens the analyses of a run. It needs the rows and the manifest, but none of the CSV files."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.entries: dict[str, list[AnalysisEntry]] = defaultdict(list)
        for entry in results.manifest.cells:
            self.entries[entry.scenario].append(entry)
        self._common: dict[str, Array | None] = {}
        self._tables = results.manifest.tables.by_place()
        self._cache = new_cache()

    def of(self, scenario: str) -> list[StoredAnalysis]:
        """Open the analyses of one scenario, in their order. What was cached of any others is dropped."""
        return self.of_each([scenario])[0]

    def of_each(self, scenarios: Sequence[str]) -> list[list[StoredAnalysis]]:
        """Open the analyses of several scenarios, which then share the cache."""
        self._cache.clear()
        opened = [[self._open(entry) for entry in self.entries[scenario]] for scenario in scenarios]
        for scenario, analyses in zip(scenarios, opened, strict=True):
            self._common[scenario] = both(*(analysis.converged for analysis in analyses))
            for analysis in analyses:
                analysis.common = self._common[scenario]
        return opened

    def one(self, entry: AnalysisEntry) -> StoredAnalysis:
        """Open one analysis. The scenario's others are read the first time only."""
        if entry.scenario not in self._common:
            return self.of(entry.scenario)[self.entries[entry.scenario].index(entry)]
        self._cache.clear()
        analysis = self._open(entry)
        analysis.common = self._common[entry.scenario]
        return analysis

    def _open(self, entry: AnalysisEntry) -> StoredAnalysis:
        places = [(entry.scenario, None), (entry.scenario, entry.analysis)]
        found = [self._tables[place] for place in places if place in self._tables]
        tables = reduce(add, found) if found else None
        return StoredAnalysis(
            self.results.cell_rows(entry.scenario, entry.analysis), entry, tables, self._cache
        )


@lru_cache(4096)
def _keys(quantity: str, measures: tuple[str, ...], subset: str, shown: str) -> dict[Key, Key]:
    """Map a quantity's figures in a subset to those shown. Every scenario has the same, so they are kept."""
    return {Key(quantity, measure, subset): Key(quantity, measure, shown) for measure in measures}


@lru_cache(64)
def _blank(count: int) -> Array:
    return repeated(np.nan, count)


def _is_all(column: pa.ChunkedArray, text: str) -> bool:
    """Whether a column is plain text that never differs from this, which is quick to see."""
    return bool(column.equals(_column_of(text, len(column))))


@lru_cache(4)
def _column_of(text: str, count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.repeat(text, count)])


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_boolean(kind) or pa.types.is_integer(kind))


def _floats(column: pa.ChunkedArray) -> Array:
    return np.asarray((column.cast(pa.float64()) if column.null_count else column).to_numpy(), float)
