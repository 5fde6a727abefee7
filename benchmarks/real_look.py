"""`fit` on an interim file with dates, beside the same cut-off and log-rank test written by hand."""

import math
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from timing import compared, show

import calibrant

CUTOFF = "2025-06-30"
STUDY = {
    "scenarios": {"n": 1_000_000},
    "timing": {"unit": "months", "entry": "entry", "at_entry": ["arm"], "events": {"time": "died"}},
    "analyses": {"logrank": {}},
    "looks": {"at": 120, "counting": "died", "success": "logrank(time, died, arm) < -3"},
    "decisions": {"success": "logrank(time, died, arm) < -2"},
}


def measure() -> Iterator[dict]:
    for rows in (500, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "look.csv")
            interim_file(rows).to_csv(path, index=False, date_format="%d/%m/%Y")
            (ours, our_z), (theirs, their_z) = timed(by_fit, path), timed(by_hand, path)
        assert math.isclose(our_z, their_z, rel_tol=1e-9), (our_z, their_z)
        yield compared(f"`fit` at a look, {rows:,} rows with dates", "pandas and SciPy", ours, theirs)


def interim_file(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    entry = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(600, size=rows), "D")
    ended = entry + pd.to_timedelta(rng.geometric(1 / 500, size=rows), "D")
    return pd.DataFrame({"entry": entry, "arm": rng.integers(2, size=rows), "time": ended, "died": 1})


def by_fit(path: Path) -> float:
    with warnings.catch_warnings(action="ignore"):
        table = calibrant.fit(STUDY, path, path.with_name("out"), cutoff=CUTOFF, at=120, report=False)
    return table["value"].iloc[0]


def by_hand(path: Path) -> float:
    data, cutoff = (
        pd.read_csv(path, parse_dates=["entry", "time"], date_format="%d/%m/%Y"),
        pd.Timestamp(CUTOFF),
    )
    data = data[data["entry"] <= cutoff]
    days, is_censored = (data["time"].clip(upper=cutoff) - data["entry"]).dt.days, data["time"] > cutoff
    arms = [data["arm"] == arm for arm in (1, 0)]
    return stats.logrank(
        *(stats.CensoredData.right_censored(days[a], is_censored[a]) for a in arms)
    ).statistic


def timed(job: Callable[[Path], float], path: Path) -> tuple[float, float]:
    """The median CPU seconds of five calls, and the answer."""
    seconds = []
    for _ in range(5):
        began = time.process_time()
        answer = job(path)
        seconds.append(time.process_time() - began)
    return float(np.median(seconds)), answer


if __name__ == "__main__":
    show(measure())
