"""Reading `replicates/`: one Parquet row per attempted fit. docs/results.md lists the columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache

# How a fit ended, from the best to the worst.
type Status = Literal["ok", "not_converged", "separated", "failed"]
STATUSES: tuple[Status, ...] = get_args(Status.__value__)

IDENTIFIERS = ("scenario", "analysis", "replicate", "status", "reason")
SCHEMA_FILE = "0.parquet"  # no rows and every column; it sorts first, so pandas reads the folder whole
# Opening a small file costs as much as reading it, so one of up to this many values is read whole and kept.
SMALL_FILE = 1_000_000
VALUES_KEPT = 4 * SMALL_FILE
_PART_NAME = re.compile(r"(\w+)-(\w+)-(\d+)-(\d+)\.parquet")


class Part(NamedTuple):
    """The file that holds one cell's replicates from `start` up to `stop`, judged by the rules `rules`."""

    key: str
    rules: str
    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.key}-{self.rules}-{self.start:09d}-{self.stop:09d}.parquet"

    @property
    def path(self) -> str:
        """Its name within the run's folder."""
        return f"replicates/{self.name}"


def is_readable(path: Path, count: int) -> bool:
    """Whether a file can be read to its end, and has `count` rows."""
    try:
        with pq.ParquetFile(path) as file:
            rows = sum(batch.num_rows for batch in file.iter_batches(use_threads=False))
    except (OSError, ValueError, pa.ArrowException):
        return False
    return bool(rows == count)


def list_parts(folder: Path) -> dict[str, list[Part]]:
    """The stored parts of each cell, in order of replicate."""
    parts = defaultdict(list)
    for path in (folder / "replicates").glob("*.parquet"):
        if named := _PART_NAME.fullmatch(path.name):
            key, rules, start, stop = named.groups()
            parts[key].append(Part(key, rules, int(start), int(stop)))
    return {key: sorted(stored, key=lambda part: part.start) for key, stored in parts.items()}


class RowFiles:
    """Reads the files in a run's `replicates/`, and keeps the small ones that were read last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "replicates"
        self._small: LRUCache[Part, pa.Table] = LRUCache(VALUES_KEPT, getsizeof=_count_values)
        self._footers: LRUCache[Part, pq.FileMetaData] = LRUCache(256)

    def schema(self, part: Part) -> pa.Schema:
        if part in self._small:
            return self._small[part].schema
        with pa.OSFile(str(self.folder / part.name)) as source:
            return self._open(part, source).schema_arrow

    def read(self, part: Part, columns: Sequence[str] | None) -> pa.Table:
        """Return those of these columns that the file has, or all."""
        table = self._small.get(part)
        if table is None:
            with pa.OSFile(str(self.folder / part.name)) as source:
                file = self._open(part, source)
                if _count_values(file.metadata) > SMALL_FILE:
                    return file.read(columns, use_threads=False)
                table = self._small[part] = file.read(use_threads=False)
        if columns is None:
            return table
        held = set(table.schema.names)
        return table.select([name for name in dict.fromkeys(columns) if name in held])

    def _open(self, part: Part, source: pa.OSFile) -> pq.ParquetFile:
        file = pq.ParquetFile(source, metadata=self._footers.get(part), pre_buffer=False)
        self._footers[part] = file.metadata
        return file


def _count_values(table: pa.Table | pq.FileMetaData) -> int:
    return int(table.num_rows * table.num_columns)


class AnalysisRows:
    """The first `count` replicates of one analysis in one scenario, read a few columns at a time.

    They lie in its `parts` from `first_row` on, which is 0 unless it shares them with other cells.
    """

    def __init__(self, files: RowFiles, parts: Sequence[Part], count: int, first_row: int = 0) -> None:
        self.count, self._files, self._start, self._stop = count, files, first_row, first_row + count
        self._parts = [part for part in parts if part.start < self._stop and self._start < part.stop]

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns of all the files together."""
        return pa.unify_schemas([self._files.schema(part) for part in self._parts] or [pa.schema([])])

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """These columns, or all, in order of replicate."""
        tables = list(self.pieces(columns))
        if len(tables) == 1:
            return tables[0]
        return pa.concat_tables(tables, promote_options="default") if tables else pa.table({})

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The same, a file at a time. A file that lacks a column gives its rows without it."""
        for part in self._parts:
            table = self._files.read(part, columns)
            start, stop = max(self._start - part.start, 0), min(self._stop - part.start, table.num_rows)
            yield table if (start, stop) == (0, table.num_rows) else table.slice(start, max(stop - start, 0))
