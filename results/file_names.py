"""File names made from users' words, which Windows, macOS and Linux can all hold."""

import re
from collections.abc import Iterable

LONGEST = 60  # characters, so that a whole path stays within Windows' usual limit of 260
# Windows keeps these for devices, whatever follows a dot. Zarr keeps the last for its own record.
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|zarr\.json", re.IGNORECASE)
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')


def portable_names(names: Iterable[str]) -> dict[str, str]:
    """A file name for each of these names: the name itself, wherever that is safe.

    No two of them differ in case alone, which Windows and macOS ignore.
    """
    files: dict[str, str] = {}
    taken: set[str] = set()
    for name in sorted(set(names), key=lambda name: (_mended(name) != name, name)):  # the safe ones first
        file, copies = _mended(name), 1
        while file.casefold() in taken:
            copies += 1
            file = f"{_mended(name)}_{copies}"
        files[name] = file
        taken.add(file.casefold())
    return files


def _mended(name: str) -> str:
    file = _FORBIDDEN.sub("_", name[:LONGEST])
    return f"_{file}" if not file or _RESERVED.fullmatch(file) else file
