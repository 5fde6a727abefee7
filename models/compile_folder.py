"""Somewhere for PyTensor to keep compiled code, where the home folder cannot be written."""

import atexit
import os
import shlex
import shutil
import tempfile
from configparser import ConfigParser
from pathlib import Path


def provide_compile_folder() -> None:
    """Point PyTensor at a temporary folder, if it cannot use `~/.pytensor` and the user has named no other.

    PyTensor fails as it is imported otherwise. Workers inherit the setting. The folder is private and new,
    since the code in it is run.
    """
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (`Path.home` raises an error if there is none)
    if "compiledir" in flags or _can_write(home / ".pytensor") or _is_configured(home):
        return
    folder = tempfile.mkdtemp(prefix="calibrant-compiled-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    quoted = shlex.quote(folder)  # PyTensor reads its flags as a shell does, and would drop backslashes
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, [flags, f"base_compiledir={quoted}"]))
    os.environ.setdefault("NUMBA_CACHE_DIR", folder)


def _can_write(folder: Path) -> bool:
    if not folder.is_absolute():
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _is_configured(home: Path) -> bool:
    """Whether one of PyTensor's settings files names a folder."""
    settings = ConfigParser()
    settings.read(os.environ.get("PYTENSORRC", str(home / ".pytensorrc")).split(os.pathsep), "utf-8")
    return any(settings.has_option("global", option) for option in ("base_compiledir", "compiledir"))
