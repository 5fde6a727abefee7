"""What the command line prints when a command ends."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..reports.numbers import count, for_terminal, plain
from ..results.quantities import Quantity

if TYPE_CHECKING:
    import pandas as pd

    from ..reports.notebook import Results

_BALANCE = ("smd_unweighted", "smd", "variance_ratio", "ks")
_SDS = ("sd_marginal", "sd_pooled", "sd_treated", "sd_control", "sd_none")
_BASELINE = tuple(f"{moment}_{arm}_unweighted" for moment in ("mean", "sd") for arm in ("treated", "control"))
_ONLY_IN_FILE = ("mean_treated", "mean_control", "coefficient", *_SDS, *_BASELINE)
_OF_THE_STATE = ("state", "next state", "next allocation")
_QUALIFIERS = ("mcse", "before updates")  # measures that stand beside a quantity's own value
_MOST_LINES = 6  # of one kind, for one analysis
_VERDICTS = {"fails": "not met", "inconclusive": "inconclusive", "holds": "met"}


def listing(entries: Mapping[str, str]) -> None:
    _print(None, [list(entry) for entry in entries.items()])


def table(frame: "pd.DataFrame") -> None:
    """A DataFrame, without its empty columns."""
    frame = frame.loc[:, frame.replace("", None).notna().any()]
    rows = [
        [plain(x) if isinstance(x, float) else str(x) for x in row] for row in frame.itertuples(index=False)
    ]
    _print([str(name) for name in frame], rows, [kind.kind in "fi" for kind in frame.dtypes])


def checked(frame: "pd.DataFrame") -> None:
    scenarios = frame["scenario"].nunique()
    print(f"The study is valid: {count(scenarios, 'scenario')}, {count(frame['replicates'].sum(), 'fit')}.")
    for name, rows in frame.groupby("analysis", sort=False):
        lines = {
            "reads": rows["columns"].iloc[0] or "no column",
            "engine": _distinct_lines(rows["scenario"], rows["engine"] + ": " + rows["why"], scenarios),
            "note": _distinct_lines(rows["scenario"], rows["notes"], scenarios),
        }
        print(f"\n{name}")
        listing({f"  {label}": text for label, text in lines.items() if text})
    print(f"\nExpected run time: {_duration(frame['seconds'].sum())} on one core, after these checks.")


def finished(results: "Results") -> None:
    print(results.as_text(), end="\n\n")
    if len(results.requirements):
        counts = results.requirements["verdict"].value_counts()
        tally = ", ".join(
            f"{counts[verdict]:,} {words}" for verdict, words in _VERDICTS.items() if verdict in counts
        )
        print(f"Requirements, counted in each scenario and analysis: {tally}.")
    if len(results.convergence):
        print(f"Each fit that failed or needed attention is in {results.folder / 'convergence.csv'}")
    summary, appendix = results.folder / "summary.csv", results.folder / "appendix.html"
    print(f"Wrote {summary} and {appendix}" if appendix.exists() else f"Wrote {summary}")


def fitted(frame: "pd.DataFrame") -> None:
    """The estimates, the balance of each term, and the rest with a column for each analysis.

    A term's means, SDs and coefficient are left to the file.
    """
    _cutoff(frame.attrs.get("cutoff"))
    is_of_state = frame["measure"].isin(_OF_THE_STATE)
    is_estimand = frame["quantity"].isin(frame["quantity"][frame["measure"] == "estimate"]) & ~is_of_state
    _spread(frame[is_estimand], ["analysis", "quantity"], "measure")

    others = frame[~is_estimand & ~is_of_state]
    quantities = [Quantity.from_stored(label) for label in others["quantity"]]
    terms = [_term(quantity) for quantity in quantities]
    by_term = others.assign(measure=[quantity.name for quantity in quantities], term=terms)
    is_of_term = by_term["term"].notna()
    _spread(by_term[is_of_term & by_term["measure"].isin(_BALANCE)], ["analysis", "term"], "measure")

    rest = others[~(is_of_term & by_term["measure"].isin([*_BALANCE, *_ONLY_IN_FILE]))]
    qualified = rest["quantity"] + ": " + rest["measure"]
    rest = rest.assign(quantity=rest["quantity"].mask(rest["measure"].isin(_QUALIFIERS), qualified))
    probabilities_first = rest.sort_values("measure", key=lambda measure: measure == "value", kind="stable")
    _spread(probabilities_first, ["quantity"], "analysis")
    is_allocation = frame["measure"] == "next allocation"
    _spread(frame[is_of_state & ~is_allocation], ["analysis", "quantity"], "measure")
    _spread(frame[is_allocation], ["analysis", "quantity"], "measure")
    for name, record in frame.attrs.get("analyses", {}).items():
        _verdict(name, record)


def next_look(frame: "pd.DataFrame", out: Path) -> None:
    """Say how to go on from a look, if the next one needs anything of it."""
    records = [record for record in frame.attrs["analyses"].values() if not record["has_ended"]]
    if any(record["next_state"] or record["then"] == "follow_up" for record in records):
        print(f"Next time, give `--state {out}` and a new `--out`.")


def _cutoff(cutoff: Mapping[str, Any] | None) -> None:
    if cutoff is None:
        return
    time = f"{cutoff['time']:.4g} {cutoff['unit']}" if cutoff["unit"] else f"time {cutoff['time']:.6g}"
    print(
        f"Cut-off: {cutoff['date']}, {time} from {cutoff['start']}" if cutoff["date"] else f"Cut-off: {time}"
    )


def _verdict(name: str, record: Mapping[str, Any]) -> None:
    """The stage that an analysis is at, its stopping rules as they stand there, and what came of them."""
    if not record["verdict"]:
        return
    print(f"\n{name}, at {record['stage']}")
    rules = {f"  rule {rule}": condition for rule, condition in record["rules"].items()}
    listing(rules | {"  verdict": record["verdict"]})


def _term(quantity: Quantity) -> str | None:
    """The term that a quantity is about, with its treatment if there are several."""
    term = quantity.term if quantity.element is None else str(quantity.element)
    if term is None or quantity.treatment is None:
        return term
    return f"{term}@{quantity.treatment}"


def solved(frame: "pd.DataFrame") -> None:
    row = frame.iloc[0]
    low, high = ("none found" if math.isnan(row[end]) else f"{row[end]:.6g}" for end in ("low", "high"))
    print(f"{row['name']} = {row['value']:.6g} (interval {low} to {high}; {row['method']})")
    print(f"On fresh replicates the requirements' verdict is: {row['confirmation']}")
    if row["note"]:
        print(f"Note: {row['note']}")


def _spread(frame: "pd.DataFrame", rows: list[str], columns: str) -> None:
    """A value that is unknown keeps its row."""
    wide = frame.pivot_table("value", rows, columns, "first", sort=False)
    if len(wide):
        print()
        table(wide.reindex(frame.set_index(rows).index.unique()).reset_index(allow_duplicates=True))


def _distinct_lines(labels: "pd.Series[str]", texts: "pd.Series[str]", scenarios: int) -> str:
    """Each different text once, with the scenarios that it is about unless it is about them all."""
    lines = []
    for text, where in labels[texts != ""].groupby(texts, sort=False):
        if len(where) == scenarios:
            lines.append(str(text))
        elif len(where) == 1:
            lines.append(f"{text} (in {where.iloc[0]})")
        else:
            lines.append(f"{text} (in {where.iloc[0]} and {len(where) - 1} more)")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * length:
            return f"about {seconds / length:.0f} {unit}"
    return "a second or two"


def _print(header: list[str] | None, rows: list[list[str]], numeric: list[bool] | None = None) -> None:
    grid = Table(box=None, pad_edge=False, show_header=header is not None)
    for position in range(len(rows[0]) if rows else 0):
        right = bool(numeric and numeric[position])
        grid.add_column(
            Text(header[position] if header else ""), justify="right" if right else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 160
    with console.capture() as captured:
        console.print(grid)
    print(*(line.rstrip() for line in for_terminal(captured.get()).splitlines()), sep="\n")
