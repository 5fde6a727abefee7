"""Writing a run: its rows in Parquet parts, and its manifest.

A part's name says which replicates of which cell it holds, so the files alone say what is left to do.
Rows that the study no longer asks for move to `set-aside/`, and come back if it asks again.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from calibrant.diagnostics.manifest import UNFINISHED, Manifest, read_manifest
from calibrant.diagnostics.results import COLUMNS
from calibrant.diagnostics.rows import SCHEMA_FILE, Part, list_parts
from calibrant.simulate.folder import claim, write_whole, writing

SET_ASIDE = "set-aside"
FLUSH_SECONDS = 15
FLUSH_ROWS = 400_000
COURSE = 6  # the leading characters of a part's `rules` that stand for its looks


@contextmanager
def open_store(folder: str | PathLike[str]) -> Iterator["Store"]:
    """The folder's store, locked. However the block ends, the rows that were added are written."""
    folder = Path(folder)
    ours = ["replicates", SET_ASIDE, "appendix.html", *(f"{name}.csv" for name in COLUMNS)]
    with claim(folder, ["manifest.json", UNFINISHED], ours):
        store = Store(folder)
        try:
            yield store
        finally:
            store.flush()


class Store:
    """Call `begin`, then `add` the rows that are `missing`, then `finish`."""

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
        """The manifest of the last run here, finished or not."""
        name = next((name for name in (UNFINISHED, "manifest.json") if (self.folder / name).exists()), None)
        return read_manifest(self.folder, name) if name else None

    def begin(self, manifest: Manifest, rules: Mapping[str, str]) -> None:
        """Record the run, and keep in `replicates/` just the parts with these `rules`, by cell key."""
        self._write_manifest(UNFINISHED, manifest)
        self._rules = rules
        current, aside = self.folder / "replicates", self.folder / SET_ASIDE / "replicates"
        with writing(self.folder):
            current.mkdir(exist_ok=True)
            for source in (current, aside):
                for part in (part for parts in list_parts(source.parent).values() for part in parts):
                    if part in self._aside[part.key]:
                        continue
                    kept = self._parts[part.key]
                    overlaps = any(part.start < other.stop and other.start < part.stop for other in kept)
                    wanted = rules.get(part.key) == part.rules and not overlaps and _is_whole(source, part)
                    (kept if wanted else self._aside[part.key]).append(part)
                    if (target := current if wanted else aside) != source:
                        target.mkdir(parents=True, exist_ok=True)
                        (source / part.name).replace(target / part.name)
            schemas = [
                pq.read_schema(current / part.name) for parts in self._parts.values() for part in parts
            ]
        self._widen(schemas)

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
        """Write what is waiting, with neighbouring ranges joined."""
        self._widen([rows.schema for waiting in self._waiting.values() for _, rows in waiting])
        while self._waiting:
            key, waiting = self._waiting.popitem()
            runs: list[tuple[int, list[pa.Table]]] = []
            reached = None
            for start, rows in sorted(waiting, key=lambda each: each[0]):
                if start != reached:
                    runs.append((start, []))
                runs[-1][1].append(rows)
                reached = start + rows.num_rows
            for start, tables in runs:
                rows = pa.concat_tables(tables, promote_options="default")
                part = Part(key, self._rules[key], start, start + rows.num_rows)
                self._write_rows(part.name, rows)
                self._parts[key].append(part)
        self._waiting_rows, self._flushed = 0, time.monotonic()

    def finish(self, manifest: Manifest) -> None:
        """Make `manifest` the folder's own. Appendices of the results that it replaces are set aside."""
        with writing(self.folder):
            for path in [*self.folder.glob("appendix.*"), *self.folder.glob("appendix-parts")]:
                if (self.folder / "manifest.json").exists() and path.suffix in ("", ".html", ".pdf", ".docx"):
                    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(path.stat().st_mtime))
                    (self.folder / SET_ASIDE).mkdir(exist_ok=True)
                    path.replace(self.folder / SET_ASIDE / f"{stamp}-{path.name}")
            self._write_manifest("manifest.json", manifest)
            (self.folder / UNFINISHED).unlink(missing_ok=True)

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


def _is_whole(source: Path, part: Part) -> bool:
    try:
        return bool(pq.read_metadata(source / part.name).num_rows == part.stop - part.start)
    except (OSError, pa.ArrowInvalid):
        return False
