"""`calibrant sbc`: simulation-based calibration of each model under its own prior."""

import re
from contextlib import nullcontext
from os import PathLike
from pathlib import Path

import pandas as pd

from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..simulate.isolation.child import begin_command
from ..simulate.planning import make_plans
from ..simulate.running.folder import claim
from ..simulate.running.pool import open_pool
from ..simulate.running.record import write_record
from ..simulate.tasks.sbc.calibration import Ranked, Subject, settle_engines, simulate_ranks
from ..simulate.tasks.sbc.ranks import Ranks
from ..simulate.tasks.sbc.uniformity import ALPHA, power_in_words, uniformity_tests
from ..study.errors import mistake
from ..study.load import StudyLike
from ..study.schema import Study
from .progress import show_progress

REPLICATES, FEWEST, MOST = 500, 20, 100_000
RECORD = "sbc.json"
TABLES = ("sbc.csv", "sbc-ranks.csv")
FILES = (*TABLES, "sbc-*.png")


def sbc(
    study: StudyLike,
    out: str | PathLike[str] | None = None,
    *,
    replicates: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Test whether each model's posterior is computed rightly, and return the table of `sbc.csv`.

    A `verdict` is `passes`, `fails`, `inconclusive` or `not tested`, and `detectable_shift` is the
    error, in posterior SDs, that the test would catch four times in five; `attrs["power"]` says so in words.
    The folder `out` also gets each replicate's ranks and ArviZ's plots of them. `replicates` is 500 by
    default, whatever the study's own.
    """
    count = REPLICATES if replicates is None else replicates
    if not FEWEST <= count <= MOST:
        raise mistake(f"there cannot be {count:,} replicates", f"give from {FEWEST} to {MOST:,}")
    begin_command()
    study, plans = make_plans(study)
    with study.source.locating(), nullcontext() if out is None else claim(Path(out), [RECORD], TABLES):
        with show_progress(progress) as shown, open_pool(workers) as pool:
            shown.stage("Choosing engines")
            settled = settle_engines(plans, pool)
            shown.stage("Simulating from the priors")
            outcomes = simulate_ranks(settled, count, pool, shown.advance)
        tests = uniformity_tests(outcomes)
        table = pd.DataFrame(tests)
        table.attrs["power"] = power_in_words(tests)
        if out is not None:
            ranks = {
                subject: outcome.ranks for subject, outcome in outcomes.items() if isinstance(outcome, Ranked)
            }
            _write(Path(out), study, table, ranks)
    return table


def _write(folder: Path, study: Study, table: pd.DataFrame, ranks: dict[Subject, Ranks]) -> None:
    frames = [pd.DataFrame({**subject._asdict(), **ranks[subject].columns()}) for subject in ranks]
    with replacing(folder, RECORD, FILES) as staging:
        write_record(staging / RECORD, study=study.as_data(), alpha=ALPHA, power=table.attrs["power"])
        write_csv(table, staging / "sbc.csv")
        write_csv(pd.concat(frames), staging / "sbc-ranks.csv")
        for number, subject in enumerate(ranks, 1):
            picture = _picture(subject, ranks[subject], table)
            if picture is not None:
                name = re.sub(r"\W+", "-", subject.analysis)[:60]
                (staging / f"sbc-{number}-{name}.png").write_bytes(picture)


def _picture(subject: Subject, ranks: Ranks, table: pd.DataFrame) -> bytes | None:
    """ArviZ's plot of the quantities with the smallest p-values, or None if too few have ranks."""
    from ..reports.figures.chains import MOST_PANELS, rank_plot  # plotting is needed only with `out`

    tests = table[(table["scenario"] == subject.scenario) & (table["analysis"] == subject.analysis)]
    worst = tests.dropna(subset="p_value").nsmallest(MOST_PANELS, "p_value").sort_index()
    shown = pd.DataFrame({label: ranks.ranks[label] for label in worst["quantity"]}).dropna()
    if len(shown) < 2:
        return None
    title = f"{subject.analysis}; {subject.scenario}"
    if len(worst) < len(tests):
        title += f" (the {len(worst)} smallest p of {len(tests)})"
    by_label = {str(label): column.to_numpy() for label, column in shown.items()}
    return rank_plot(by_label, ALPHA / table["p_value"].count(), title)
