"""The document for Word: real tables, native equations, and captions that Word can renumber."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from io import BytesIO
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Cm, Pt, RGBColor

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
    spans,
)
from ..formula import Formula, breakable, formula
from ..text import printable
from .layout import PADDING, PORTRAIT, fit, pages, plain_text
from .pdf import png

_SHORT_TABLE = 14  # rows, which are kept on one page
_STYLES = {"Normal": 10.5, "Title": 20, "Subtitle": 10.5, "Heading 1": 14, "Heading 2": 11, "Caption": 9.5}
_SLOTS = {
    "mfrac": ("f", "num", "den"),
    "msub": ("sSub", "e", "sub"),
    "msup": ("sSup", "e", "sup"),
    "msubsup": ("sSubSup", "e", "sub", "sup"),
}


def as_docx(document: Document) -> bytes:
    writer = _Writer(document.labels)
    writer.file.core_properties.title = printable(document.title)[:255]
    writer.paragraph(document.title, "Title")
    writer.paragraph(document.subtitle, "Subtitle")
    for number, part in enumerate(document.parts, 1):
        for position, (landscape, blocks) in enumerate(pages(part.blocks, document.labels)):
            writer.orient(landscape)
            if position == 0:
                writer.heading(number, part.title)
            for block in blocks:
                writer.block(block)
        if number == 1:
            writer.contents([part.title for part in document.parts])
    writer.file.save(stream := BytesIO())
    return stream.getvalue()


class _Writer:
    """Writes WordprocessingML directly: python-docx has no equations, and is slow on long tables."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.file: Any = docx.Document()
        self.file.core_properties.author = self.file.core_properties.comments = ""
        for name, size in _STYLES.items():
            font = self.file.styles[name].font
            font.name, font.size, font.italic = "Times New Roman", Pt(size), False
            font.color.rgb = RGBColor.from_string("14507A" if name == "Heading 1" else "000000")
        self.file.styles["Caption"].font.bold = False
        self.file.styles["Normal"].paragraph_format.space_after = Pt(6)
        self.file.styles["Normal"].paragraph_format.line_spacing = 1.05
        page = self.file.sections[0]
        page.page_width, page.page_height = Cm(21), Cm(29.7)
        page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(2)
        page.footer.paragraphs[0].alignment = 2
        page.footer.paragraphs[0]._p.append(_element(_field("PAGE", "1")))

    def block(self, block: Block) -> None:
        match block:
            case Heading(text):
                self.paragraph(text, "Heading 2")
            case Paragraph(content):
                leads = plain_text(content, self.labels).endswith(":")
                self.add(_paragraph(self.runs(content), "<w:keepNext/>" * leads))
            case Bullets(items):
                for item in items:
                    self.paragraph(item, "List Bullet")
            case Equations(lines):
                for math, note in lines:
                    self.add(_paragraph(self.runs([math, "\u2003\u2003", note], 9), '<w:ind w:left="284"/>'))
            case Listing(text):
                self.add(_paragraph(self.runs(Code(text), 8)))
            case Table():
                self.table(block)
            case Chart():
                picture = self.file.add_picture(BytesIO(png(block)), width=Pt(PORTRAIT))
                picture._inline.docPr.set("descr", printable(plain_text(block.caption, self.labels)))
                self.file.paragraphs[-1].paragraph_format.keep_with_next = True
                self.caption(block)

    def add(self, xml: str) -> None:
        self.file.element.body.sectPr.addprevious(_element(xml))

    def paragraph(self, content: Rich, style: str = "Normal") -> None:
        self.add(_paragraph(self.runs(content), f'<w:pStyle w:val="{self.file.styles[style].style_id}"/>'))

    def heading(self, number: int, title: str) -> None:
        mark = f'<w:bookmarkStart w:id="{number}" w:name="_Toc{number}"/>'
        mark += self.runs(f"{number}. {title}") + f'<w:bookmarkEnd w:id="{number}"/>'
        self.add(_paragraph(mark, '<w:pStyle w:val="Heading1"/>'))

    def contents(self, titles: Sequence[str]) -> None:
        """Links to the parts. Only a word processor knows their pages, so those are fields for it to fill."""
        self.add(_paragraph(self.runs(Strong("Contents"), 14), '<w:keepNext/><w:spacing w:before="360"/>'))
        for number, title in enumerate(titles, 1):
            entry = (
                self.runs(f"{number}. {title}") + "<w:r><w:tab/></w:r>" + _field(f"PAGEREF _Toc{number}", "")
            )
            style = "<w:keepNext/>" * (number < len(titles))
            style += (
                f'<w:tabs><w:tab w:val="right" w:pos="{10 * PORTRAIT}"/></w:tabs><w:spacing w:after="20"/>'
            )
            self.add(_paragraph(f'<w:hyperlink w:anchor="_Toc{number}">{entry}</w:hyperlink>', style))

    def caption(self, block: Table | Chart) -> None:
        kind, number = self.labels[block.key].split()
        label = self.runs(Strong(f"{kind} ")) + _field(f"SEQ {kind}", number, "<w:b/>")
        style = '<w:pStyle w:val="Caption"/>' + '<w:keepNext/><w:spacing w:before="160" w:after="80"/>' * (
            kind == "Table"
        )
        self.add(_paragraph(label + self.runs([Strong(". "), block.caption]), style))

    def table(self, table: Table) -> None:
        fitted = fit(table, self.labels)
        self.caption(table)
        twips = [round(20 * width) for width in fitted.widths]

        def row(cells: Iterable[Rich], position: int) -> str:
            look = _border("bottom", "tcBorders") if position == 0 else ""
            look += '<w:shd w:val="clear" w:fill="F4F6F7"/>' * (position > 0 and position % 2 == 0)
            look += '<w:vAlign w:val="bottom"/>' * (position == 0)
            style = "<w:keepNext/>" * (position == 0 or len(table.rows) <= _SHORT_TABLE)
            style += '<w:spacing w:before="30" w:after="30"/>'
            written = "".join(
                f'<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/>{look}</w:tcPr>'
                + _paragraph(
                    self.runs(cell, fitted.font_size, bold=position == 0, in_cell=True),
                    style + '<w:jc w:val="right"/>' * numeric,
                    fitted.font_size,
                )
                + "</w:tc>"
                for cell, width, numeric in zip(cells, twips, table.numeric, strict=True)
            )
            return (
                f"<w:tr><w:trPr><w:cantSplit/>{'<w:tblHeader/>' * (position == 0)}</w:trPr>{written}</w:tr>"
            )

        margins = "".join(f'<w:{side} w:w="{10 * PADDING}" w:type="dxa"/>' for side in ("left", "right"))
        grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in twips)
        rows = "".join(row(cells, position) for position, cells in enumerate([table.header, *table.rows]))
        self.add(
            f'<w:tbl><w:tblPr><w:tblW w:w="{sum(twips)}" w:type="dxa"/>{_border("top bottom", "tblBorders")}'
            f'<w:tblLayout w:type="fixed"/><w:tblCellMar>{margins}</w:tblCellMar></w:tblPr>'
            f"<w:tblGrid>{grid}</w:tblGrid>{rows}</w:tbl>"
        )
        self.add(_paragraph(self.runs(table.note, 8), '<w:spacing w:before="60"/>', 8))

    def orient(self, landscape: bool) -> None:
        orientation = WD_ORIENT.LANDSCAPE if landscape else WD_ORIENT.PORTRAIT
        if self.file.sections[-1].orientation != orientation:
            page = self.file.add_section()
            page.page_width, page.page_height = page.page_height, page.page_width
            page.orientation = orientation

    def runs(self, rich: Rich, size: float = 0, bold: bool = False, in_cell: bool = False) -> str:
        pieces = []
        for span in spans(rich):
            look = '<w:rFonts w:ascii="Courier New" w:hAnsi="Courier New"/>' * isinstance(span, Code)
            look += "<w:b/>" * (bold or isinstance(span, Strong)) + _size(size)
            match span:
                case Math(latex) if not (tree := formula(latex)).children or (in_cell and _is_flat(tree)):
                    pieces.append(_as_text(tree, bold, size))
                case Math(latex):
                    equations = (_m("oMath", _omml(each)) for each in breakable(latex))
                    pieces.append(_run("\u200b", look).join(equations))
                case Ref(key):
                    pieces.append(_run(self.labels[key], look))
                case str(text) | Value(text) | Code(text) | Strong(text):
                    pieces.append(_run(text, look))
        return "".join(pieces)


def _element(xml: str) -> Any:
    return parse_xml(printable(xml).replace(">", f" {nsdecls('w', 'm')}>", 1))


def _size(points: float) -> str:
    return f'<w:sz w:val="{int(2 * points)}"/>' if points else ""


def _paragraph(runs: str, properties: str = "", size: float = 0) -> str:
    return f"<w:p><w:pPr>{properties}<w:rPr>{_size(size)}</w:rPr></w:pPr>{runs}</w:p>"


def _run(text: str, look: str) -> str:
    lines = (f'<w:t xml:space="preserve">{escape(line)}</w:t>' for line in text.split("\n"))
    return f"<w:r><w:rPr>{look}</w:rPr>{'<w:br/>'.join(lines)}</w:r>"


def _field(instruction: str, shown: str, look: str = "") -> str:
    return f'<w:fldSimple w:instr="{instruction}">{_run(shown, look)}</w:fldSimple>'


def _border(sides: str, tag: str) -> str:
    lines = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in sides.split())
    return f"<w:{tag}>{lines}</w:{tag}>"


def _is_flat(tree: Formula) -> bool:
    return not tree.children or (tree.tag in ("mrow", "msub") and all(map(_is_flat, tree.children)))


def _as_text(tree: Formula, bold: bool, size: float, lowered: bool = False) -> str:
    """Simple mathematics as text: LibreOffice sets an equation at 12 points, which a cell would clip."""
    if tree.children:
        parts = enumerate(tree.children)
        return "".join(
            _as_text(x, bold, size, lowered or (tree.tag == "msub" and at == 1)) for at, x in parts
        )
    text = f" {tree.text} " if tree.tag == "mo" and tree.text not in "()[]," else tree.text or " "
    look = "<w:b/>" * bold + "<w:i/>" * (tree.tag == "mi") + _size(size)
    return _run(text, look + '<w:vertAlign w:val="subscript"/>' * lowered)


def _omml(tree: Formula) -> str:
    parts = [_omml(child) for child in tree.children]
    inner = "".join(parts)
    match tree.tag:
        case tag if tag in _SLOTS:
            kind, *slots = _SLOTS[tag]
            return _m(kind, "".join(map(_m, slots, parts)))
        case "msqrt":
            return _m("rad", _m("radPr", '<m:degHide m:val="1"/>') + "<m:deg/>" + _m("e", inner))
        case "mover":
            return _m("acc", _m("accPr", f'<m:chr m:val="{tree.text}"/>') + _m("e", inner))
        case "mfenced":
            return _fenced(tree.text[0], tree.text[1], inner)
        case "cases":
            flush_left = _m("mcs", _m("mc", _m("mcPr", '<m:count m:val="2"/><m:mcJc m:val="left"/>')))
            return _fenced("{", "", _m("m", _m("mPr", flush_left) + inner))
        case "mtr" | "mtd":
            return _m("mr" if tree.tag == "mtr" else "e", inner)
        case "mrow":
            return inner
    upright = _m("rPr", "<m:nor/>") * (tree.tag in ("mtext", "mspace") or tree.text in "()[],∣∶")
    return _m("r", f'{upright}<m:t xml:space="preserve">{escape(tree.text or " ")}</m:t>')


def _fenced(opening: str, closing: str, inner: str) -> str:
    return _m("d", _m("dPr", f'<m:begChr m:val="{opening}"/><m:endChr m:val="{closing}"/>') + _m("e", inner))


def _m(tag: str, inner: str) -> str:
    return f"<m:{tag}>{inner}</m:{tag}>"
