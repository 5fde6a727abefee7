"""The document as a paged PDF. Typst receives it as JSON, so no text is ever read as markup."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib
import typst

from ..document import (
    Block,
    Bullets,
    Chart,
    Document,
    Equations,
    Heading,
    Listing,
    Math,
    Paragraph,
    Ref,
    Rich,
    Table,
    Value,
    spans,
)
from ..formula import formula
from ..text import printable
from .layout import fit, pages, plain_text
from .pictures import svg


def as_pdf(document: Document) -> bytes:
    labels = document.labels
    parts = [
        {
            "title": part.title,
            "runs": [(wide, [_block(x, labels) for x in run]) for wide, run in pages(part.blocks, labels)],
        }
        for part in document.parts
    ]
    data = {"title": printable(document.title), "subtitle": document.subtitle, "parts": parts}
    template = (files("calibrant.reports") / "templates/appendix.typ").read_bytes()
    return _compile(template, "pdf", json.dumps(data))


def png(chart: Chart) -> bytes:
    """A figure as a picture. Typst, unlike matplotlib, finds a font for any script."""
    page = b"#set page(width: auto, height: auto, margin: 0pt)\n#image(bytes(sys.inputs.data))"
    return _compile(page, "png", svg(chart))


def _compile(source: Any, format: Any, data: str) -> bytes:
    compiled = typst.compile(source, format=format, ppi=220, font_paths=_fonts(), sys_inputs={"data": data})
    assert isinstance(compiled, bytes)
    return compiled


@cache
def _fonts() -> typst.Fonts:
    """Finding the system's fonts takes longer than drawing a figure."""
    return typst.Fonts(font_paths=[str(Path(matplotlib.get_data_path(), "fonts", "ttf"))])


def _block(block: Block, labels: Mapping[str, str]) -> dict[str, Any]:
    def rich(content: Rich) -> list[Any]:
        return _rich(content, labels)

    fields: dict[str, Any]
    match block:
        case Heading(text) | Listing(text):
            fields = {"text": printable(text)}
        case Paragraph(content):
            fields = {"content": rich(content), "leads": plain_text(content, labels).endswith(":")}
        case Bullets(items):
            fields = {"items": list(map(rich, items))}
        case Equations(lines):
            fields = {"lines": [list(map(rich, line)) for line in lines]}
        case Chart(key, caption):
            fields = {"key": key, "caption": rich(caption), "svg": svg(block)}
        case Table(key, caption, header, rows, note):
            fields = {"key": key, "caption": rich(caption), "note": rich(note), "numeric": block.numeric}
            fields |= {"header": list(map(rich, header)), "cells": [rich(x) for row in rows for x in row]}
            fields |= asdict(fit(block, labels))
    return {"kind": type(block).__name__, **fields}


def _rich(rich: Rich, labels: Mapping[str, str]) -> list[Any]:
    found: list[Any] = []
    for span in spans(rich):
        match span:
            case str(text) | Value(text):
                found += [printable(text)] if text else []
            case Math(latex):
                found.append({"kind": "Math", "tree": asdict(formula(printable(latex)))})
            case Ref(key):
                found.append({"kind": "Ref", "key": key, "text": labels[key]})
            case _:
                found.append({"kind": type(span).__name__, "text": printable(span.text)})
    return found
