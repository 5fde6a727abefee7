"""When a child may serve another command: only if it can be made to answer as a new process would.

Importing PyMC and loading compiled code take a new child several seconds. One that is kept forgets the user's
functions and all that was made from them, so their files are run again and their data are read again.
"""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...models.usercode import forget_modules
from .opened_files import LIBRARY_FOLDERS, is_compiled_by_pytensor
from .processes import unpack

# Each empties a store of what was made from a user's functions. The modules that have one add to the list.
FORGETTING: list[Callable[[], None]] = [unpack.cache_clear, forget_modules]


def surroundings() -> list[Any]:
    """What a process that started now would inherit, and when anything was last installed."""
    folders = [Path(), *(Path(folder) for folder in LIBRARY_FOLDERS if Path(folder).is_dir())]
    current, *libraries = (folder.stat() for folder in folders)
    return [dict(os.environ), list(sys.path), current.st_ino, [folder.st_mtime_ns for folder in libraries]]


def forget(current_folder: int) -> bool:
    """In the child: forget the last command's code, and say whether nothing of it is left.

    A module of the user's that Python imported in the ordinary way is left, and may since have been edited.
    """
    for empty in FORGETTING:
        empty()
    importlib.invalidate_caches()
    return Path().stat().st_ino == current_folder and all(map(_is_installed, list(sys.modules)))


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules[module], "__dict__", {}).get("__file__")
    if not isinstance(file, str) or module.partition(".")[0] == "calibrant":
        return True
    return file.startswith(LIBRARY_FOLDERS) or not Path(file).is_file() or is_compiled_by_pytensor(file)
