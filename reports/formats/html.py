"""The document as one HTML file, which needs no script and no network."""

import re
from collections.abc import Mapping
from html import escape
from importlib.resources import files
from string import Template

from ..document import (
    Block,
    Bullets,
    Chart,
    Code,
    Document,
    Equations,
    Heading,
    Listing,
    Math,
    Paragraph,
    Ref,
    Rich,
    Strong,
    Table,
    Value,
    only_if,
    spans,
)
from ..formula import Formula, breakable
from ..text import printable
from .layout import plain_text
from .pictures import svg

LONG_TABLE = 40  # rows; on screen a longer table scrolls under its heading


def as_html(document: Document) -> bytes:
    contents, body = [], []
    for number, part in enumerate(document.parts, 1):
        title = escape(part.title)
        contents.append(f'<li><a href="#part-{number}">{title}</a></li>')
        body.append(f'<section id="part-{number}"><h2>{number}. {title}</h2>')
        body += [*(block_html(block, document.labels) for block in part.blocks), "</section>"]
    page = Template((files("calibrant.reports") / "templates/appendix.html").read_text("utf-8"))
    return printable(
        page.substitute(
            title=escape(document.title),
            subtitle=escape(document.subtitle),
            contents="".join(contents),
            body="\n".join(body),
        )
    ).encode()


def block_html(block: Block, labels: Mapping[str, str]) -> str:
    match block:
        case Heading(text):
            return f"<h3>{escape(text)}</h3>"
        case Paragraph(content):
            return f'<p dir="auto">{_rich(content, labels)}</p>'
        case Bullets(items):
            return "<ul>" + "".join(f"<li>{_rich(item, labels)}</li>" for item in items) + "</ul>"
        case Equations(lines):
            cells = (f"<div>{_rich(math, labels)}</div><p>{_rich(note, labels)}</p>" for math, note in lines)
            return f'<div class="equations">{"".join(cells)}</div>'
        case Listing(text):
            return f"<pre>{escape(text)}</pre>"
        case Table():
            return _table(block, labels)
        case Chart(key, caption):
            # matplotlib numbers its groups from 1 in every figure, and ids must be unique in a page.
            drawing = re.sub(r'<g id="[^"]*"', "<g", svg(block).partition("<svg")[2])
            described = f'<svg role="img" aria-label="{escape(plain_text(caption, labels))}"{drawing}'
            return f'<figure id="{key}">{described}{_caption(block, labels)}</figure>'


def _caption(block: Table | Chart, labels: Mapping[str, str]) -> str:
    return f"<figcaption><b>{labels[block.key]}.</b> {_rich(block.caption, labels)}</figcaption>"


def _table(table: Table, labels: Mapping[str, str]) -> str:
    kinds = [' class="n"' if numeric else "" for numeric in table.numeric]
    head = "".join(
        f'<th scope="col"{kind}>{_rich(cell, labels)}</th>'
        for kind, cell in zip(kinds, table.header, strict=True)
    )
    rows = "\n".join(
        "<tr>"
        + "".join(f"<td{kind}>{_rich(cell, labels)}</td>" for kind, cell in zip(kinds, row, strict=True))
        + "</tr>"
        for row in table.rows
    )
    note = _rich(table.note, labels)
    return (
        f'<figure id="{table.key}" class="table">{_caption(table, labels)}'
        f'<div class="scroll{only_if(len(table.rows) > LONG_TABLE, " long")}" tabindex="0">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
        + (f'<p class="note">{note}</p>' if note else "")
        + "</figure>"
    )


def _rich(rich: Rich, labels: Mapping[str, str]) -> str:
    pieces = []
    for span in spans(rich):
        match span:
            case str(text) | Value(text):
                pieces.append(escape(text))
            case Strong(text):
                pieces.append(f"<strong>{escape(text)}</strong>")
            case Code(text):
                pieces.append(f"<code>{escape(text)}</code>")
            case Ref(key):
                pieces.append(f'<a href="#{key}">{labels[key]}</a>')
            case Math(latex):
                pieces.append("<wbr>".join(f"<math>{_mathml(piece)}</math>" for piece in breakable(latex)))
    return "".join(pieces)


def _mathml(tree: Formula) -> str:
    inner = "".join(map(_mathml, tree.children))
    match tree.tag:
        case "mo" if tree.text in "()[]":
            return f'<mo stretchy="false">{tree.text}</mo>'
        case "mtext" if tree.text:  # a browser sets no space around a sign that has only `mtext` beside it
            return f'<mi mathvariant="normal">{escape(tree.text)}</mi>'
        case "mspace":
            return '<mspace width="0.25em"></mspace>'
        case "mfenced":
            return f"<mrow><mo>{tree.text[0]}</mo>{inner}<mo>{tree.text[1]}</mo></mrow>"
        case "cases":
            return f"<mrow><mo>{{</mo><mtable>{inner}</mtable></mrow>"
        case "mover":
            accent = "ˆ" if tree.text == "\u0302" else "¯"
            return f'<mover accent="true">{inner}<mo stretchy="false">{accent}</mo></mover>'
    return f"<{tree.tag}>{escape(tree.text)}{inner}</{tree.tag}>"
