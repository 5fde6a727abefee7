"""Reading a raw file through `columns:` and `blank:`, beside the same recoding written in pandas."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from real_look import timed
from timing import compared, show

import calibrant

STUDY = {
    "blank": [-999],
    "columns": {"treated": 'group == "RHC"', "days": "seen - randomised", "y": ["v1", "v2"]},
    "analyses": {"data": {}},
    "outputs": {"total": "sum(days*(y[1] - y[0]), among=treated and not missing(y[1]))"},
}


def measure() -> Iterator[dict]:
    for rows in (500, 200_000):
        for ending in ("csv", "dta"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"raw.{ending}")
                save(raw_file(rows), path)
                (ours, our_total), (theirs, their_total) = timed(by_fit, path), timed(by_hand, path)
            assert math.isclose(our_total, their_total, rel_tol=1e-9), (our_total, their_total)
            yield compared(f"`fit` with `columns:`, {rows:,} rows of .{ending}", "pandas", ours, theirs)


def raw_file(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    randomised = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(600, size=rows), "D")
    return pd.DataFrame(
        {
            "group": rng.choice(["RHC", "No RHC"], rows),
            "randomised": randomised,
            "seen": randomised + pd.to_timedelta(rng.integers(400, size=rows), "D"),
            "v1": rng.normal(size=rows).round(2),
            "v2": np.where(rng.random(rows) < 0.1, -999, rng.normal(size=rows).round(2)),
        }
    )


def save(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".dta":
        frame.to_stata(path, convert_dates={"randomised": "td", "seen": "td"}, write_index=False)
    else:
        frame.to_csv(path, index=False)


def by_fit(path: Path) -> float:
    return calibrant.fit(STUDY, path).query("quantity == 'total'")["value"].item()


def by_hand(path: Path) -> float:
    is_stata = path.suffix == ".dta"
    data = pd.read_stata(path) if is_stata else pd.read_csv(path, parse_dates=["randomised", "seen"])
    data = data[data["group"] == "RHC"].replace(-999, np.nan)
    return ((data["seen"] - data["randomised"]).dt.days * (data["v2"] - data["v1"])).sum()


if __name__ == "__main__":
    show(measure())
