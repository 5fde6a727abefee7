"""What the command line prints when a command ends."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from ..reports.notebook import Results

_BALANCE = ("smd_unweighted", "smd", "variance_ratio", "ks")
_ONLY_IN_FILE = r"(?:mean_(?:treated|control)|sd_\w+|coefficient)\["
_VERDICTS = {"fails": "not met", "inconclusive": "inconclusive", "holds": "met"}


def listing(entries: Mapping[str, str]) -> None:
    _print(None, [list(entry) for entry in entries.items()])


def table(frame: "pd.DataFrame") -> None:
    """A DataFrame, without its empty columns."""
    from ..reports.numbers import plain

    frame = frame.loc[:, frame.replace("", None).notna().any()]
    rows = [
        [plain(x) if isinstance(x, float) else str(x) for x in row] for row in frame.itertuples(index=False)
    ]
    _print([str(name) for name in frame], rows, [kind.kind in "fi" for kind in frame.dtypes])


def checked(frame: "pd.DataFrame") -> None:
    from ..reports.numbers import count

    scenarios = frame["scenario"].nunique()
    print(f"The study is valid: {count(scenarios, 'scenario')}, {count(frame['replicates'].sum(), 'fit')}.")
    for name, rows in frame.groupby("analysis", sort=False):
        lines = {"reads": rows["columns"].iloc[0] or "no column"}
        for label, said in (("engine", rows["engine"] + ": " + rows["why"]), ("note", rows["notes"])):
            groups = [group for text, group in said.groupby(said, sort=False) if text]
            where = [
                f" (in {_some(rows['scenario'][group.index])})" * (len(group) < scenarios) for group in groups
            ]
            if found := [group.iloc[0] + its for group, its in zip(groups, where, strict=True)]:
                lines[label] = "\n".join([*found[:6], *[f"and {len(found) - 6} more"] * (len(found) > 6)])
        print(f"\n{name}")
        listing({f"  {label}": text for label, text in lines.items()})
    print(f"\nExpected run time: {_duration(frame['seconds'].sum())} on one core, after these checks.")


def finished(results: "Results") -> None:
    print(results.as_text(), end="\n\n")
    if len(results.requirements):
        found = results.requirements["verdict"].value_counts()
        tally = ", ".join(f"{found[x]:,} {words}" for x, words in _VERDICTS.items() if x in found)
        print(f"Requirements, counted in each scenario and analysis: {tally}.")
    if len(results.convergence):
        print(f"Each fit that failed or needed attention is in {results.folder / 'convergence.csv'}")
    appendix = results.folder / "appendix.html"
    print(f"Wrote {results.folder / 'summary.csv'}" + f" and {appendix}" * appendix.exists())


def fitted(frame: "pd.DataFrame") -> None:
    """The estimates, the balance of each term, and the rest with a column for each analysis."""
    is_estimand = frame["quantity"].isin(frame["quantity"][frame["measure"] == "estimate"])
    parts = frame["quantity"].str.extract(r"^(?P<measure>\w+)\[(?P<term>.*)](?P<time>@.+)?$")
    balance = frame.assign(measure=parts["measure"], term=parts["term"] + parts["time"].fillna(""))
    rest = frame[
        ~is_estimand & ~parts["measure"].isin(_BALANCE) & ~frame["quantity"].str.match(_ONLY_IN_FILE)
    ]
    rest = rest.assign(quantity=rest["quantity"].mask(rest["measure"] == "mcse", rest["quantity"] + ": mcse"))
    _spread(frame[is_estimand], ["analysis", "quantity"], "measure")
    _spread(balance[~is_estimand & parts["measure"].isin(_BALANCE)], ["analysis", "term"], "measure")
    _spread(rest, ["quantity"], "analysis")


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


def _some(labels: Any) -> str:
    return str(labels.iloc[0]) + f" and {len(labels) - 1} more" * (len(labels) > 1)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * length:
            return f"about {seconds / length:.0f} {unit}"
    return "a second or two"


def _print(header: list[str] | None, rows: list[list[str]], numeric: list[bool] | None = None) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from ..reports.numbers import for_terminal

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
