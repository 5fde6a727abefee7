"""Reading `replicates/`: one Parquet row per attempted fit. docs/results.md lists the columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import pyarrow as pa
import pyarrow.parquet as pq

# How a fit ended, from the best to the worst.
type Status = Literal["ok", "not_converged", "separated", "failed"]
STATUSES: tuple[Status, ...] = get_args(Status.__value__)

IDENTIFIERS = ("scenario", "analysis", "replicate", "status", "reason")
SCHEMA_FILE = "0.parquet"  # no rows and every column; it sorts first, so pandas reads the folder whole


@dataclass(frozen=True)
class Part:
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
        if named := re.fullmatch(r"(\w+)-(\w+)-(\d+)-(\d+)", path.stem):
            key, rules, start, stop = named.groups()
            parts[key].append(Part(key, rules, int(start), int(stop)))
    return {key: sorted(stored, key=lambda part: part.start) for key, stored in parts.items()}


class AnalysisRows:
    """The first `count` replicates of one analysis in one scenario, read a few columns at a time."""

    def __init__(self, folder: Path, parts: Sequence[Part], count: int) -> None:
        self.count = count
        self._footers: dict[Path, pq.FileMetaData] = {}
        self._schemas: dict[Path, pa.Schema] = {}
        self.files = [
            (folder / "replicates" / part.name, count - part.start) for part in parts if part.start < count
        ]

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns of all the files together."""
        for path, _ in self.files:
            if path not in self._schemas:
                self._open(path).close()
        schemas = [self._schemas[path] for path, _ in self.files]
        return pa.unify_schemas(schemas or [pa.schema([])])

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """These columns, or all, in order of replicate."""
        tables = list(self.pieces(columns))
        if len(tables) == 1:
            return tables[0]
        return pa.concat_tables(tables, promote_options="default") if tables else pa.table({})

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The same, a file at a time. A file that lacks a column gives its rows without it."""
        for path, most in self.files:
            with self._open(path) as file:
                table = file.read(columns, use_threads=False)
            yield table.slice(0, most) if table.num_rows > most else table

    def _open(self, path: Path) -> pq.ParquetFile:
        """Open a file, and read its footer the first time only."""
        file = pq.ParquetFile(path, metadata=self._footers.get(path), pre_buffer=False)
        if path not in self._footers:
            self._footers[path], self._schemas[path] = file.metadata, file.schema_arrow
        return file
