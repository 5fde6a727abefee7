"""Which data files a user's code reads, as Python's audit event `open` shows them.

A file that compiled code or another program opens by itself raises no such event, and is not seen.
"""

import os
import site
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any

from ...results.files import checksum

LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
_CODE_SUFFIXES = (".py", ".pyc", ".nbi", ".nbc")  # Python's, and Numba's compiled functions


class OpenedFiles:
    """Watches the whole process from the moment that it is made."""

    def __init__(self) -> None:
        self._newly_read: set[str] = set()
        self._written: set[str] = set()
        self._checksums: dict[str, str] = {}
        sys.addaudithook(self._notice)

    def checksums(self) -> dict[str, str]:
        """The checksum of each file that has been read so far, by its absolute path.

        A file that the code also writes, or has deleted, is its scratch space and not data.
        """
        for name in self._newly_read - self._written - self._checksums.keys():
            if Path(name).is_file() and os.access(name, os.R_OK) and not is_compiled_by_pytensor(name):
                self._checksums[name] = checksum(Path(name))
        self._newly_read.clear()
        return {name: digest for name, digest in self._checksums.items() if name not in self._written}

    def forget(self) -> None:
        """Start again, as if no file had been opened."""
        self._newly_read, self._written, self._checksums = set(), set(), {}

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        path, _, flags = arguments
        if isinstance(path, int) or not _is_called_by_user(sys._getframe(1)):
            return
        name = os.path.abspath(os.fsdecode(path))  # noqa: PTH100 - a link keeps its name if it is redirected
        if name.startswith(LIBRARY_FOLDERS + _SYSTEM_FOLDERS) or name.endswith(_CODE_SUFFIXES):
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(name)
        else:
            self._newly_read.add(name)


def is_compiled_by_pytensor(name: str) -> bool:
    """Whether a file is in PyTensor's cache, which fitting a model reads, and any other fit may change."""
    config = getattr(sys.modules.get("pytensor"), "config", None)
    return config is not None and any(
        map(Path(name).is_relative_to, (config.compiledir, config.base_compiledir))
    )


def _is_called_by_user(frame: FrameType | None) -> bool:
    """Whether a user's code is among the callers, and has not merely imported a library that opens files."""
    while frame is not None:
        file, package = frame.f_code.co_filename, frame.f_globals.get("__package__") or ""
        is_start_up = frame.f_back is None  # the one line with which the child is started
        if file.startswith("<frozen importlib") or is_start_up:
            return False
        is_library = file.startswith((*LIBRARY_FOLDERS, "<frozen"))
        if not is_library and not package.startswith("calibrant."):
            return True
        frame = frame.f_back
    return False
