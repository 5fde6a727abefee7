"""A study's data file: how it is read, and the regressions that are fitted to it."""

from collections.abc import Iterator, Sequence

from ...results.records import CohortFigure
from ...study.language.expression import Node, calls, names, text
from ...study.schema import Study
from ..document import Block, Bullets, Code, Paragraph, Rich, known, listed, table
from ..grouping import grouped
from ..numbers import count, plain
from ..view import View


def cohort(view: View) -> Iterator[Block]:
    """Say which rows of the file are the participants, and what is fitted to them."""
    study = view.study
    if not study.cohort:
        return
    figures = grouped(view.manifest.tables.cohort, lambda figure: figure.fit)
    how = "resampled with replacement" if "n" in view.grid.levels else "as they stand"
    words: list[Rich] = ["Participants are the rows of ", Code(study.cohort), f", {how}."]
    if "" in figures:
        rows = {figure.quantity: figure.value for figure in figures[""]}
        words.append(
            f" {count(rows['rows_left_out'], 'row')} with a blank cannot be simulated, and no analysis would "
            f"read them, so the trials and the truths are those of the other {count(rows['rows'])}."
        )
    yield Paragraph(words)
    yield from reading(study)
    from_file = [
        spec
        for spec in study.estimands.values()
        if spec.definition and _reads_no_line(study, spec.definition)
    ]
    if study.weighting and from_file:
        yield Paragraph(
            "An outcome that is taken from that file does not respond to the treatment drawn here. Its "
            "true effect is then 0, which says nothing of the effect in the real cohort."
        )
    for number, name in enumerate(study.fits, 1):
        yield from _regression(f"cohort-fit-{number}", name, study.fits[name], figures[name])


def reading(study: Study) -> Iterator[Block]:
    """State the file's codes for a blank, and the columns that are derived from it."""
    by_column = study.blank if isinstance(study.blank, dict) else {"": study.blank}
    clauses: list[Rich] = [
        [listed(map(_code, codes), " or "), [" in ", Code(column)] if column else ""]
        for column, codes in by_column.items()
        if codes
    ]
    if clauses:
        yield Paragraph(["A cell is blank if it holds ", listed(clauses, ", or "), "."])
    if study.columns:
        yield Paragraph("These columns are derived from the file's own, in this order:")
        yield Bullets([Code(f"{name}: {text(line)}") for name, line in study.columns.items()])


def _code(code: float | str) -> Code:
    return Code(code if isinstance(code, str) else f"{code:.15g}")


def _reads_no_line(study: Study, definition: Node) -> bool:
    """Whether a definition averages a column that comes from the file."""
    return any(names(*mean.args).isdisjoint(study.lines) for mean in calls(definition, "E"))


def _regression(key: str, name: str, written: str, figures: Sequence[CohortFigure]) -> Iterator[Block]:
    values = {figure.quantity: figure.value for figure in figures}
    rows, residual_sd = values.pop("rows"), values.pop("residual_sd", None)
    caption: Rich = [
        Code(f"fitted({name})"),
        f": the {'logistic' if residual_sd is None else 'least-squares'} regression ",
        Code(written),
        f", fitted once to the {count(rows, 'row')} that have its outcome and terms.",
        "" if residual_sd is None else f" The residual SD is {plain(residual_sd)}.",
    ]
    terms = {label.removeprefix("coefficient[").removesuffix("]"): value for label, value in values.items()}
    records = (
        {"Term": "intercept" if term == "1" else term, "Coefficient": known(value)}
        for term, value in terms.items()
    )
    yield from table(key, caption, records, "The simulation takes these coefficients as true.")
