"""Writing a run: its rows in Parquet parts, and its manifest.

A part's name says which replicates of which cell it holds, so the files alone say what is left to do.
Rows that the study no longer asks for move to `set-aside/`, and come back if it asks again.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from calibrant.diagnostics.files import write_whole, writing
from calibrant.diagnostics.manifest import UNFINISHED, CellEntry, Manifest, Record, read_manifest
from calibrant.diagnostics.rows import SCHEMA_FILE, Part, list_parts
from calibrant.diagnostics.tables import COLUMNS
from calibrant.simulate.running.folder import claim
from calibrant.simulate.running.record import KEPT_TABLES

SET_ASIDE = "set-aside"
EARLIER = "earlier.json"  # in `set-aside/`: a manifest of the stored cells that the study has dropped
APPENDICES = ("appendix.html", "appendix.pdf", "appendix.docx", "appendix-parts")
FLUSH_SECONDS = 15
FLUSH_ROWS = 400_000
COURSE = 6  # the leading characters of a part's `rules` that stand for its looks


@contextmanager
def open_store(folder: str | PathLike[str]) -> Iterator["Store"]:
    """The folder's store, locked. However the block ends, the rows that were added are written."""
    folder = Path(folder)
    ours = ["replicates", SET_ASIDE, *APPENDICES, *(f"{name}.csv" for name in COLUMNS)]
    with claim(folder, ["manifest.json", UNFINISHED], ours, repair=True):
        store = Store(folder)
        try:
            yield store
        finally:
            store.flush()


class Store:
    """Call `begin`, then `add` the rows that are `missing`, then `withdraw` and `finish`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rules: Mapping[str, str] = {}
        self._parts: dict[str, list[Part]] = defaultdict(list)
        self._aside: dict[str, list[Part]] = defaultdict(list)
        self._waiting: dict[str, list[tuple[int, pa.Table]]] = defaultdict(list)
        self._waiting_rows = 0
        self._flushed = time.monotonic()
        self._schema = pa.schema([])

    def previous(self) -> Manifest | None:
        """The last run here, finished or not, with every cell that has rows, set aside or not."""
        name = next((name for name in (UNFINISHED, "manifest.json") if (self.folder / name).exists()), None)
        if name is None:
            return None
        manifests = [read_manifest(self.folder, name)]
        if (self.folder / SET_ASIDE / EARLIER).exists():
            manifests.append(read_manifest(self.folder / SET_ASIDE, EARLIER))
        return _with_cells(manifests, {*list_parts(self.folder), *list_parts(self.folder / SET_ASIDE)})

    def begin(self, manifest: Manifest, rules: Mapping[str, str]) -> None:
        """Record the run, and keep in `replicates/` just the parts with these `rules`, by cell key."""
        previous = self.previous()
        if previous and (dropped := _with_cells([previous], {x.key for x in previous.cells} - rules.keys())):
            with writing(self.folder):
                (self.folder / SET_ASIDE).mkdir(exist_ok=True)
            self._write_manifest(f"{SET_ASIDE}/{EARLIER}", dropped)
        self._write_manifest(UNFINISHED, manifest)
        self._rules = rules
        with writing(self.folder):
            (current := self.folder / "replicates").mkdir(exist_ok=True)
            for path in current.glob(".*.partial"):
                path.unlink()
            for source, listed in [
                (each, list_parts(each)) for each in (self.folder, self.folder / SET_ASIDE)
            ]:
                for part in chain(*listed.values()):
                    self._file(source / "replicates", part)
            self._widen([pq.read_schema(current / part.name) for part in chain(*self._parts.values())])

    def missing(self, key: str, count: int) -> list[tuple[int, int]]:
        """The ranges of a cell's first `count` replicates that are not stored."""
        gaps, reached = [], 0
        for start, stop in [*sorted((part.start, part.stop) for part in self._parts[key]), (count, count)]:
            if reached < min(start, count):
                gaps.append((reached, min(start, count)))
            reached = stop
        return gaps

    def earlier_fits(self, key: str, start: int, stop: int) -> pa.Table | None:
        """Rows in this range from the same fits and looks, which other rules judged."""
        source = self.folder / SET_ASIDE / "replicates"
        tables = []
        for part in sorted(self._aside[key], key=lambda part: part.start):
            same_course = part.rules[:COURSE] == self._rules[key][:COURSE]
            if same_course and part.start < stop and start < part.stop and _is_whole(source, part):
                first, start = max(start, part.start), min(stop, part.stop)
                tables.append(pq.read_table(source / part.name).slice(first - part.start, start - first))
        return pa.concat_tables(tables, promote_options="default") if tables else None

    def add(self, key: str, start: int, rows: pa.Table) -> None:
        """Take a cell's consecutive replicates from `start` on."""
        self._waiting[key].append((start, rows))
        self._waiting_rows += rows.num_rows
        if self._waiting_rows >= FLUSH_ROWS:
            self.flush()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        for key in list(self._waiting):
            self.write(key)
        self._flushed = time.monotonic()

    def write(self, key: str) -> None:
        """Write the rows of a cell that are waiting, with neighbouring ranges joined."""
        runs: list[tuple[int, list[pa.Table]]] = []
        reached = None
        for start, rows in sorted(self._waiting.pop(key, []), key=lambda each: each[0]):
            if start != reached:
                runs.append((start, []))
            runs[-1][1].append(rows)
            reached = start + rows.num_rows
            self._waiting_rows -= rows.num_rows
        for start, tables in runs:
            rows = pa.concat_tables(tables, promote_options="default")
            part = Part(key, self._rules[key], start, start + rows.num_rows)
            self._widen([rows.schema])
            self._write_rows(part.name, rows)
            self._parts[key].append(part)

    def withdraw(self, manifest: Manifest, rewrites_appendix: bool) -> None:
        """Unless the last results are those of `manifest`, let nothing of them stand beside its summaries."""
        last = self.folder / "manifest.json"
        if last.exists() and _substance(read_manifest(self.folder)) == _substance(manifest):
            return
        with writing(self.folder):
            last.unlink(missing_ok=True)
            if rewrites_appendix:
                (self.folder / "appendix.html").unlink(missing_ok=True)
            for path in (self.folder / name for name in APPENDICES if (self.folder / name).exists()):
                stamp = datetime.fromtimestamp(path.stat().st_mtime, UTC).strftime("%Y%m%d-%H%M%S.%f")
                (self.folder / SET_ASIDE).mkdir(exist_ok=True)
                path.replace(self.folder / SET_ASIDE / f"{stamp}-{path.name}")

    def finish(self, manifest: Manifest) -> None:
        """Make `manifest` the folder's own."""
        self._write_manifest("manifest.json", manifest)
        with writing(self.folder):
            (self.folder / UNFINISHED).unlink(missing_ok=True)

    def _file(self, source: Path, part: Part) -> None:
        """Put a part that lies in `source` where it now belongs: among the run's rows, or aside."""
        kept = self._parts[part.key]
        overlaps = any(part.start < other.stop and other.start < part.stop for other in kept)
        wanted = self._rules.get(part.key) == part.rules and not overlaps and _is_whole(source, part)
        (kept if wanted else self._aside[part.key]).append(part)
        if (target := (self.folder if wanted else self.folder / SET_ASIDE) / "replicates") != source:
            (self.folder / "manifest.json").unlink(missing_ok=True)  # its rows are moving
            target.mkdir(parents=True, exist_ok=True)
            (source / part.name).replace(target / part.name)

    def _widen(self, schemas: list[pa.Schema]) -> None:
        """Keep every column in the first file, which is where pandas looks for them."""
        if (schema := pa.unify_schemas([self._schema, *schemas])) != self._schema:
            self._write_rows(SCHEMA_FILE, schema.empty_table())
            self._schema = schema

    def _write_rows(self, name: str, rows: pa.Table) -> None:
        text = [field.name for field in rows.schema if pa.types.is_string(field.type)]
        write_whole(
            self.folder / "replicates" / name,
            lambda path: pq.write_table(rows, path, use_dictionary=text, write_statistics=False),
        )

    def _write_manifest(self, name: str, manifest: Manifest) -> None:
        write_whole(
            self.folder / name, lambda path: path.write_text(manifest.model_dump_json(indent=1), "utf-8")
        )


def _with_cells(manifests: Sequence[Manifest], keys: Collection[str]) -> Manifest | None:
    """The first manifest, with just these cells and their checks, each from the first that has it.

    Labels can be reused for other scenarios, so here a cell's key stands for its scenario.
    """
    cells: dict[str, CellEntry] = {}
    tables: dict[str, list[Record]] = {name: [] for name in KEPT_TABLES}
    for manifest in manifests:
        new = {(x.scenario, x.analysis): x for x in manifest.cells if x.key in keys and x.key not in cells}
        cells |= {x.key: x.model_copy(update={"scenario": x.key}) for x in new.values()}
        for name, records in tables.items():
            for record in manifest.tables.get(name, []):
                if entry := new.get((record["scenario"], record.get("analysis", ""))):
                    records.append(record | {"scenario": entry.key})
    versions = {name: x for manifest in reversed(manifests) for name, x in manifest.versions.items()}
    found = {"scenarios": [], "cells": list(cells.values()), "tables": tables, "versions": versions}
    return manifests[0].model_copy(update=found) if cells else None


def _substance(manifest: Manifest) -> str:
    return manifest.model_dump_json(include={"study", "study_text", "scenarios", "cells", "versions"})


def _is_whole(source: Path, part: Part) -> bool:
    try:
        return bool(pq.read_metadata(source / part.name).num_rows == part.stop - part.start)
    except (OSError, pa.ArrowInvalid):
        return False
