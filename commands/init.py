"""`calibrant init`: the shipped examples."""

import re
from functools import partial
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ..results.files import write_whole, writing
from ..study.errors import InputError, Problem, mistake, suggest

if TYPE_CHECKING:
    import pandas as pd


def init(example: str | None = None, folder: str | PathLike[str] = ".") -> "pd.DataFrame":
    """Copy an example study, and the files that it names, into `folder`; and list the files written.

    With no `example`, list them all.
    """
    import pandas as pd

    if example is None:
        return pd.DataFrame(list(examples().items()), columns=["example", "description"])
    return pd.DataFrame({"file": [str(path) for path in copy_example(example, Path(folder))]})


def examples() -> dict[str, str]:
    """Each example's name, and the first sentence of its opening comment."""
    descriptions = {}
    for file in sorted(files("calibrant.examples").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".yaml"):
            comment = " ".join(
                re.findall(r"^# *(.*)", file.read_text("utf-8").split("\ntitle:")[0], re.MULTILINE)
            )
            descriptions[file.name.removesuffix(".yaml")] = re.split(r"(?<=[.?]) ", comment)[0]
    return descriptions


def copy_example(example: str, folder: Path) -> list[Path]:
    """A file that is already there with other contents stops the copy, and is left as it is."""
    if (name := example.removesuffix(".yaml")) not in examples():
        raise mistake(f"there is no example `{name}`", suggest(name, examples()))
    shipped = {file.name: file for file in files("calibrant.examples").iterdir() if file.is_file()}
    study = shipped[f"{name}.yaml"].read_text("utf-8")
    named = [file for file in shipped if re.search(rf"^[^#]*: {re.escape(file)}\b", study, re.MULTILINE)]
    contents = {folder / file: shipped[file].read_bytes() for file in [f"{name}.yaml", *named]}
    with writing(folder):
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise InputError(
                    Problem("already exists", "rename it, or use another folder", file=str(path))
                )
        folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        if not path.exists():
            write_whole(path, partial(Path.write_bytes, data=content))
    return list(contents)
