"""A finding as a folder: its studies and data, what went wrong, and the design that repeats it."""

import dataclasses
import json
import shutil

from stress.generator.design import Design


def chosen(design):
    """The choices that differ from the simplest design's."""
    simplest = dataclasses.asdict(Design())
    return {name: value for name, value in dataclasses.asdict(design).items() if value != simplest[name]}


def save(folder, relation, design, outcome, workspace_folder):
    folder.mkdir(parents=True, exist_ok=True)
    for path in workspace_folder.iterdir():
        if path.is_file():
            shutil.copy(path, folder)
    case = json.dumps({"relation": relation, "design": chosen(design)})
    (folder / "case.json").write_text(f"{case}\n", encoding="utf-8")
    text = (
        f"{relation}: {outcome.kind}\nTo repeat and minimise it: make stress "
        f"REPEAT={folder}\n\n{outcome.detail}\n"
    )
    (folder / "finding.txt").write_text(text, encoding="utf-8")


def load(folder):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    choices = {
        name: tuple(value) if isinstance(value, list) else value for name, value in case["design"].items()
    }
    return case["relation"], Design(**choices)
