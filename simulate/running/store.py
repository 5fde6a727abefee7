"""Writing a run: its rows in Parquet parts, and its manifest.

A part's name says which replicates of which cell it holds, so the files alone say what is left to do.
Rows that the study no longer asks for move to `set-aside/`, and come back if it asks again.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...results.files import checksum, write_whole, writing
from ...results.manifest import UNFINISHED, AnalysisEntry, Manifest, read_manifest
from ...results.ownership import SET_ASIDE, Ledger, replacing, set_aside, time_stamp
from ...results.records import Tables
from ...results.rows import SCHEMA_FILE, Part, is_readable, list_parts
from ...results.tables import COLUMNS
from .data_files import DATA_FILES
from .folder import claim
from .stored_code import STORED_CODE

MANIFEST = "manifest.json"
EARLIER = "earlier.json"  # in `set-aside/`: a manifest of the stored cells that the study has dropped
APPENDICES = ("appendix.html", "appendix.pdf", "appendix.docx", "appendix-parts")
TABLES = tuple(f"{name}.csv" for name in COLUMNS)
FLUSH_SECONDS = 15
FLUSH_ROWS = 400_000
COURSE = 6  # the leading characters of a part's `rules` that stand for its looks


@contextmanager
def open_store(folder: str | PathLike[str]) -> Iterator["Store"]:
    """The folder's store, locked. However the block ends, the rows that were added are written."""
    folder = Path(folder)
    ours = ["replicates", SET_ASIDE, *APPENDICES, *TABLES]
    with claim(folder, [MANIFEST, UNFINISHED], ours, repair=True):
        store = Store(folder)
        store.set_aside_broken_manifest()
        try:
            yield store
        finally:
            store.flush()


class Store:
    """Call `begin`, then `add` the rows that are `missing`, then write the tables while `finishing`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rules: Mapping[str, str] = {}
        self._parts: dict[str, list[Part]] = defaultdict(list)
        self._aside: dict[str, list[Part]] = defaultdict(list)
        self._waiting: dict[str, list[tuple[int, pa.Table]]] = defaultdict(list)
        self._waiting_rows = 0
        self._flushed = time.monotonic()
        self._schema = pa.schema([])
        with writing(folder):
            self._ledger = Ledger(folder)
        self._checksums: dict[str, str] = {}  # of the files of rows that were written, or found whole
        self._superseded_page: Path | None = None

    def set_aside_broken_manifest(self) -> None:
        """Clear the way for a repair, if the manifest that Calibrant wrote here is no longer JSON."""
        if self._ledger.checksums[MANIFEST] and (self.folder / MANIFEST).exists():
            with writing(self.folder):
                try:
                    json.loads((self.folder / MANIFEST).read_bytes())
                except ValueError:
                    set_aside(self.folder, MANIFEST)

    def previous(self) -> Manifest | None:
        """The last run here, finished or not, with every cell that has rows, set aside or not."""
        name = next((name for name in (UNFINISHED, MANIFEST) if (self.folder / name).exists()), None)
        if name is None:
            return None
        manifests = [read_manifest(self.folder, name)]
        if (self.folder / SET_ASIDE / EARLIER).exists():
            manifests.append(read_manifest(self.folder / SET_ASIDE, EARLIER))
        return _with_cells(manifests, {*list_parts(self.folder), *list_parts(self.folder / SET_ASIDE)})

    def finished(self) -> Manifest | None:
        """The last run that ended here, if its results still stand. Ask before `begin`."""
        return read_manifest(self.folder) if (self.folder / MANIFEST).exists() else None

    def start_afresh(self) -> Path:
        """Move the whole stored run into a folder of its own in `set-aside/`, and return that folder.

        The manifests go first. Should this be cut short, no manifest describes the rows that remain, and such
        rows are never used.
        """
        kept = self.folder / SET_ASIDE / f"{time_stamp()}-run"
        names = [f"{SET_ASIDE}/{EARLIER}", UNFINISHED, MANIFEST, f"{SET_ASIDE}/replicates", "replicates"]
        names += [*TABLES, *APPENDICES, "replays", STORED_CODE, DATA_FILES]
        for name in (name for name in names if (self.folder / name).exists()):
            with writing(self.folder / name):
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).replace(kept / name)
        return kept

    def begin(self, manifest: Manifest, rules: Mapping[str, str]) -> None:
        """Record the run, and keep in `replicates/` just the parts with these `rules`, by cell key."""
        previous = self.previous()
        if (self.folder / MANIFEST).exists():  # a copy of the folder may have left the hidden ledger behind
            self._ledger.add(read_manifest(self.folder).files)
        if previous and (dropped := _with_cells([previous], {x.key for x in previous.cells} - rules.keys())):
            with writing(self.folder):
                (self.folder / SET_ASIDE).mkdir(exist_ok=True)
            self._write_manifest(f"{SET_ASIDE}/{EARLIER}", dropped)
        self._write_manifest(UNFINISHED, manifest)
        self._rules = rules
        described = {cell.key for cell in previous.cells} if previous else set()
        with writing(self.folder):
            (current := self.folder / "replicates").mkdir(exist_ok=True)
            for path in current.glob(".*.partial"):
                path.unlink()
            for source, listed in [
                (each, list_parts(each)) for each in (self.folder, self.folder / SET_ASIDE)
            ]:
                for part in chain(*listed.values()):
                    self._file(source / "replicates", part, part.key in described)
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
            if same_course and part.start < stop and start < part.stop and self._is_whole(source, part):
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

    @contextmanager
    def finishing(self, manifest: Manifest) -> Iterator[Path]:
        """Give a folder to write the tables in. They then replace the last results, with their manifest."""
        with replacing(self.folder, MANIFEST, repair=True) as staging:
            yield staging
            files = {path.name: checksum(path) for path in sorted(staging.iterdir())}
            counts = {scenario.label: scenario.replicates for scenario in manifest.scenarios}
            for cell in manifest.cells:
                read = [part for part in self._parts[cell.key] if part.start < counts[cell.scenario]]
                files |= {part.path: self._checksums[part.path] for part in sorted(read, key=str)}
            finished = manifest.model_copy(update={"files": files})
            (staging / MANIFEST).write_text(finished.model_dump_json(indent=1), "utf-8")
            self._withdraw_appendices(manifest)
        with writing(self.folder):
            (self.folder / UNFINISHED).unlink(missing_ok=True)

    def drop_superseded_page(self) -> None:
        """Once there is a new `appendix.html`, delete the one that was set aside, unless it was edited."""
        if self._superseded_page:
            with writing(self.folder):
                self._superseded_page.unlink()
                if not any((self.folder / SET_ASIDE).iterdir()):
                    (self.folder / SET_ASIDE).rmdir()

    def _withdraw_appendices(self, manifest: Manifest) -> None:
        """Set the appendices aside, unless the last results are those of `manifest`."""
        has_results = (self.folder / MANIFEST).exists()
        if has_results and _substance(read_manifest(self.folder)) == _substance(manifest):
            return
        for name in (name for name in APPENDICES if (self.folder / name).exists()):
            is_own_page = name == "appendix.html" and self._ledger.owns(name)
            kept = set_aside(self.folder, name)
            if is_own_page:
                self._superseded_page = kept

    def _withdraw_manifest(self) -> None:
        """Let the folder no longer pass for a finished run, since the rows behind its tables are moving."""
        if self._ledger.owns(MANIFEST):
            (self.folder / MANIFEST).unlink()
        elif (self.folder / MANIFEST).exists():
            set_aside(self.folder, MANIFEST)

    def _file(self, source: Path, part: Part, is_described: bool) -> None:
        """Put a part that lies in `source` where it now belongs: among the run's rows, or aside.

        It is never used again if it is damaged, or if no manifest describes how it was made.
        """
        kept = self._parts[part.key]
        overlaps = any(part.start < other.stop and other.start < part.stop for other in kept)
        wanted = self._rules.get(part.key) == part.rules and not overlaps
        target = (self.folder if wanted else self.folder / SET_ASIDE) / "replicates"
        is_blocked = target != source and (target / part.name).exists()
        if is_blocked or not is_described or (wanted and not self._is_whole(source, part)):
            self._withdraw_manifest()
            set_aside(self.folder, (source / part.name).relative_to(self.folder).as_posix())
            return
        (kept if wanted else self._aside[part.key]).append(part)
        if target != source:
            self._withdraw_manifest()
            target.mkdir(parents=True, exist_ok=True)
            (source / part.name).replace(target / part.name)

    def _is_whole(self, source: Path, part: Part) -> bool:
        """Whether a part has a checksum that it was written with or, if none is known, can be read."""
        digest, known = checksum(source / part.name), self._ledger.checksums[part.path]
        is_whole = digest in known if known else is_readable(source / part.name, part.stop - part.start)
        if is_whole:
            self._checksums.setdefault(part.path, digest)
        return is_whole

    def _widen(self, schemas: list[pa.Schema]) -> None:
        """Keep every column in the first file, which is where pandas looks for them."""
        if (schema := pa.unify_schemas([self._schema, *schemas])) != self._schema:
            self._write_rows(SCHEMA_FILE, schema.empty_table())
            self._schema = schema

    def _write_rows(self, name: str, rows: pa.Table) -> None:
        text = [field.name for field in rows.schema if pa.types.is_string(field.type)]
        name = f"replicates/{name}"

        def write(path: Path) -> None:
            pq.write_table(rows, path, use_dictionary=text, write_statistics=False)
            self._checksums[name] = checksum(path)
            self._ledger.add({name: self._checksums[name]})

        write_whole(self.folder / name, write)

    def _write_manifest(self, name: str, manifest: Manifest) -> None:
        write_whole(
            self.folder / name, lambda path: path.write_text(manifest.model_dump_json(indent=1), "utf-8")
        )


def _with_cells(manifests: Sequence[Manifest], keys: Collection[str]) -> Manifest | None:
    """The first manifest, with just these cells and their checks, each from the first that has it.

    Labels can be reused for other scenarios, so here a cell's key stands for its scenario.
    """
    cells: dict[str, AnalysisEntry] = {}
    checks: list[Tables] = []
    for manifest in manifests:
        new = {(x.scenario, x.analysis): x for x in manifest.cells if x.key in keys and x.key not in cells}
        cells |= {x.key: x.model_copy(update={"scenario": x.key}) for x in new.values()}
        by_place = manifest.tables.checks().by_place()
        for place, entry in new.items():
            if place in by_place:
                checks.append(by_place[place].placed(entry.key, entry.analysis))
    tables = Tables.joined(checks)
    versions = {name: x for manifest in reversed(manifests) for name, x in manifest.versions.items()}
    found = {"scenarios": [], "cells": list(cells.values()), "tables": tables, "versions": versions}
    return manifests[0].model_copy(update=found) if cells else None


def _substance(manifest: Manifest) -> str:
    return manifest.model_dump_json(include={"study", "study_text", "scenarios", "cells", "versions"})
