"""Tables arranged to be read at a glance: analyses side by side, constants in the caption, the rest in an
annex.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .document import Block, Paragraph, Part, Ref, Rich, Strong, Table, Value, only_if, spans
from .formats.layout import plain_text
from .grouping import grouped
from .printed import UNRELIABLE
from .tables import BOUND_NOTE, MCSE_NOTE, UNRELIABLE_NOTE

ANNEX = "Annex: full tables"
SIDE_BY_SIDE = "-by-analysis"  # what such a table adds to the key of the full one
LONG_TABLE = 30  # rows, which is more than half a page
MOST_ANALYSES = 7  # the columns of figures that a page has room for
FEWEST_ROWS = 3  # a column is called constant only in a table of at least so many
LONGEST_CONSTANT = 40  # characters

# For the tables with these keys, the heading of the column that is set side by side.
_MAIN_COLUMNS = {
    "bias": "Bias",
    "spread": "Root MSE",
    "coverage": "Coverage",
    "rates|flags|end-not-reached": "Rate",
    r"sample-size|duration|output-\d+": "Mean",
    r"diagnostics-\d+": "Median",
    ".*-differences": ".* difference",
}
_ABOUT_A_SCENARIO = ("Truth", "Reading")  # kept where every analysis has the same
_TROUBLE = ("Failed", "Not converged")


def arranged(parts: Sequence[Part]) -> list[Part]:
    """Return the parts with their tables arranged, and an annex if any table has moved there."""
    annex: list[Block] = []
    kept = [
        Part(part.title, [x for block in part.blocks for x in _placed(block, annex)]) for part in parts[1:]
    ]
    return [parts[0], *kept, Part(ANNEX, annex)] if annex else [parts[0], *kept]


def _placed(block: Block, annex: list[Block]) -> Iterator[Block]:
    """Yield what stands in a block's place, and add to the annex what does not."""
    if not isinstance(block, Table):
        yield block
        return
    wide = side_by_side(block)
    shown = without_constants(wide or block)
    if len(shown.rows) > LONG_TABLE:
        annex.append(shown)
        yield Paragraph([Ref(shown.key), " is in the annex: ", (wide or block).caption])
    else:
        yield shown
    if wide:
        annex.append(without_constants(block))


def without_constants(table: Table) -> Table:
    """Return a table with each column that is the same throughout as a clause of its caption.

    A simulated figure and a verdict stay in their columns.
    """
    if len(table.rows) < FEWEST_ROWS:
        return table
    constant = [
        position
        for position, (first, *others) in enumerate(zip(*table.rows, strict=True))
        if _is_incidental(first) and all(cell == first for cell in others)
    ]
    varying = [position for position in range(len(table.header)) if position not in constant]
    if not constant or len(varying) < 2:
        return table
    constants = [(table.header[position], table.rows[0][position]) for position in constant]
    clauses = [
        [only_if(number, "; "), _in_a_sentence(heading), " ", cell]
        for number, (heading, cell) in enumerate(constants)
    ]
    return replace(
        table,
        caption=[table.caption, " In every row: ", clauses, "."],
        header=[table.header[position] for position in varying],
        rows=[[row[position] for position in varying] for row in table.rows],
        in_full=table,
    )


def _is_incidental(cell: Rich) -> bool:
    if isinstance(cell, Value):
        return cell.mcse is None
    is_plain = not any(isinstance(span, Strong | Ref) for span in spans(cell))
    return is_plain and 0 < len(plain_text(cell, {})) <= LONGEST_CONSTANT


def _in_a_sentence(heading: Rich) -> Rich:
    """Lower the first letter of one of the appendix's own headings, unless it begins an abbreviation."""
    if isinstance(heading, str) and heading[1:2].islower():
        return heading[0].lower() + heading[1:]
    return heading


def side_by_side(table: Table) -> Table | None:
    """Return a table's main figure with a column for each analysis, if that helps."""
    header = list(table.header)
    pattern = next((heading for key, heading in _MAIN_COLUMNS.items() if re.fullmatch(key, table.key)), None)
    named = next((header.index(name) for name in ("Analysis", "Candidate") if name in header), None)
    mains = [x for x in header if pattern and isinstance(x, str) and re.fullmatch(pattern, x)]
    if named is None or not mains:
        return None
    main = header.index(mains[0])
    lines = list(grouped(table.rows, lambda row: repr(row[:named])).values())
    analyses = list(dict.fromkeys(plain_text(row[named], {}) for row in table.rows))
    is_ambiguous = any(len({repr(row[named]) for row in line}) < len(line) for line in lines)
    if len(lines) < 2 or not 2 <= len(analyses) <= MOST_ANALYSES or is_ambiguous:
        return None

    shared = [
        position
        for position, heading in enumerate(header)
        if position < named
        or (
            heading in _ABOUT_A_SCENARIO
            and all(row[position] == line[0][position] for line in lines for row in line)
        )
    ]
    rows = []
    for line in lines:
        cells = {plain_text(row[named], {}): _with_trouble(header, row, main) for row in line}
        rows.append(
            [*(line[0][position] for position in shared), *(cells.get(name, "") for name in analyses)]
        )
    return Table(
        table.key + SIDE_BY_SIDE,
        [table.caption, _lead(table, mains[0])],
        [*(header[position] for position in shared), *((name,) for name in analyses)],
        rows,
        _note(table, main),
    )


def _counts(header: Sequence[Rich], row: Sequence[Rich], headings: Sequence[str]) -> list[float]:
    cells = (cell for heading, cell in zip(header, row, strict=True) if heading in headings)
    return [cell.number for cell in cells if isinstance(cell, Value) and not math.isnan(cell.number)]


def _with_trouble(header: Sequence[Rich], row: Sequence[Rich], main: int) -> Rich:
    """A figure, with the number of fits behind it that failed or did not converge."""
    cell, troubled = row[main], sum(_counts(header, row, _TROUBLE))
    return (
        replace(cell, text=f"{cell.text} [{troubled:,.0f}]") if troubled and isinstance(cell, Value) else cell
    )


def _lead(table: Table, heading: str) -> str:
    """Say which figure is shown, how many replicates are behind each, and what square brackets hold."""
    words = f" Each figure is the {_in_a_sentence(heading)}"
    used = [count for row in table.rows for count in _counts(table.header, row, ["Replicates used"])]
    if used:
        words += (
            f", from {only_if(min(used) < max(used), f'{min(used):,.0f} to ')}{max(used):,.0f} replicates"
        )
    if any(sum(_counts(table.header, row, _TROUBLE)) for row in table.rows):
        words += ", and square brackets count the fits that failed or did not converge"
    return f"{words}."


def _note(table: Table, main: int) -> Rich:
    shown = [row[main] for row in table.rows]
    printed = "".join(cell.text for cell in shown if isinstance(cell, Value))
    return [
        MCSE_NOTE,
        only_if("(<" in printed or "(>" in printed, BOUND_NOTE),
        only_if(UNRELIABLE in printed, UNRELIABLE_NOTE),
        " The other figures and the notes are in ",
        Ref(table.key),
        ".",
    ]
