"""A study's exact figures, kept on disk so that `run` does not enumerate what `check` has enumerated.

A file's name is a digest of all that decides its figures: the study, its plans and data, Calibrant's source,
and the libraries' versions. Its first line is a digest of that name and of the rest of the file. So a file
that is out of date is never opened, and one that is damaged or renamed is passed over. Nothing depends on the
cache: whatever cannot be read is worked out again, and whatever cannot be written is not kept.
"""

import hashlib
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...results.files import write_whole
from ...results.records import Tables
from ...study.errors import InputError
from ...study.schema import Study
from ..plan import ScenarioPlan, fingerprint
from ..running.record import LIBRARIES, installed

MOST_KEPT = 100  # studies; those written longest ago make way
CHANGE_NO_FIGURE = ("title", "text", "replicates", "require", "combine")
SOURCE_FOLDERS = ("diagnostics", "models", "results", "simulate", "study")


def _source_digest() -> str:
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for folder in SOURCE_FOLDERS:
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


_SOURCE = _source_digest()  # taken on import, so that it goes on describing what this process has loaded


class ExactCache:
    """The place of one study's figures."""

    def __init__(self, study: Study, plans: Sequence[ScenarioPlan]) -> None:
        stated = {key: value for key, value in study.as_data().items() if key not in CHANGE_NO_FIGURE}
        software = [_SOURCE, installed(LIBRARIES), platform.python_version(), platform.machine()]
        name = fingerprint([software, stated, plans[0].supplied.fingerprints, [*map(_described, plans)]], 64)
        self.path = _folder() / f"{name}.exact"

    def read(self) -> Tables | None:
        """Return the figures that were kept, or None unless they are there and whole."""
        try:
            seal, _, text = self.path.read_bytes().partition(b"\n")
        except OSError:
            return None
        return Tables.model_validate_json(text) if seal == self._seal(text) else None

    def write(self, tables: Tables) -> None:
        """Keep the figures, if there are any that took an enumeration or an integration."""
        if not (tables.exact or tables.boundaries) or self.path.parts[0] == "~":
            return
        text = tables.model_dump_json().encode()
        with suppress(OSError, InputError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self.path, lambda partial: partial.write_bytes(self._seal(text) + b"\n" + text))
            by_age = sorted(self.path.parent.glob("*.exact"), key=lambda path: path.stat().st_mtime)
            for path in by_age[:-MOST_KEPT]:
                path.unlink()

    def _seal(self, text: bytes) -> bytes:
        return hashlib.sha256(self.path.name.encode() + text).hexdigest().encode()


def _folder() -> Path:
    """Return the folder that the user names, or Calibrant's own among the user's caches."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    named = os.environ.get("CALIBRANT_CACHE_DIR") or f"{caches}/calibrant"
    return Path(os.path.expanduser(named))  # noqa: PTH111 (`Path.expanduser` raises an error without a home)


def _described(plan: ScenarioPlan) -> list[object]:
    """Return what a plan adds to the study as it is written: its values, truths, models and engines."""
    truths = {name: truth.tolist() for name, truth in plan.truths.items()}
    analyses = [(plan.key(each), plan.rules(each), each.engine) for each in plan.analyses.values()]
    return [plan.label, plan.resolved.scenario.identity, plan.resolved.n, truths, analyses]
