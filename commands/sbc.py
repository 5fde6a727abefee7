"""`calibrant sbc`: simulation-based calibration of each model under its own prior."""

import math
import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from ..results.manifest import Record
from ..results.ownership import replacing
from ..results.run_folder import write_csv
from ..simulate.methods.engines import ENGINES
from ..simulate.plan import ScenarioPlan
from ..simulate.planning import make_plans
from ..simulate.running.folder import claim
from ..simulate.running.pool import Job, Pool, open_pool
from ..simulate.running.record import write_record
from ..simulate.tasks.sbc.ranks import distinct, ranks, settle
from ..study.errors import InputError, Problem, mistake
from ..study.load import StudyLike
from ..study.schema import Study
from .progress import Progress, show_progress

type Place = tuple[str, str]  # a scenario and an analysis

REPLICATES, FEWEST, MOST = 500, 20, 100_000
ALPHA = 0.01  # the chance that any quantity of a right study fails
POWER = 0.8
# The test of uniformity needs this many times the shift that a z test would. Found by simulating normal
# shifts, for 20 to 2,000 replicates and levels from 0.01 to 0.0001.
SHIFT_OVER_Z_TEST = 1.15
WEAK_BEYOND = 0.25  # posterior SDs; a pass that could miss a larger shift says so in its note
MOST_FAILED = 0.1
MOST_PER_JOB = 500
COUNTS = ["used", "attempted", "failed", "not_converged"]
COLUMNS = [
    "scenario",
    "analysis",
    "engine",
    "quantity",
    "p_value",
    "adjusted_p",
    "verdict",
    "detectable_shift",
    *COUNTS,
    "note",
]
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
    error, in posterior SDs, that the test would catch four times in five. The folder `out` also gets
    each replicate's ranks and ArviZ's plots of them. `replicates` is 500 by default, whatever the study's
    own.
    """
    count = REPLICATES if replicates is None else replicates
    if not FEWEST <= count <= MOST:
        raise mistake(f"there cannot be {count:,} replicates", f"give from {FEWEST} to {MOST:,}")
    study, plans = make_plans(study)
    with study.source.locating(), nullcontext() if out is None else claim(Path(out), ["sbc.json"], TABLES):
        with show_progress(progress) as shown, open_pool(workers) as pool:
            shown.stage("Choosing engines")
            settled = _settle(plans, pool)
            shown.stage("Simulating from the priors")
            testable = {place: plan for place, plan in settled.items() if isinstance(plan, ScenarioPlan)}
            fits, untestable = _simulate(testable, count, pool, shown)
            settled |= untestable
            _require_a_test(settled)
        table = _table(settled, fits)
        if out is not None:
            _write(Path(out), study, table, fits)
    return table


def _settle(plans: list[ScenarioPlan], pool: Pool) -> dict[Place, ScenarioPlan | str]:
    """For each test, the plan with its engine settled, or the reason why it cannot be made."""
    tests = list(distinct(plans))
    if not tests:
        raise mistake("the study has no Bayesian analysis to calibrate", "add one with `model:` or `pymc:`")
    if all(plan.analyses[name].traits.closed_form for plan, name in tests):
        pool.prefer_local()
    settled: dict[Place, ScenarioPlan | str] = {(plan.label, name): "" for plan, name in tests}
    for (_, plan, (name,)), cell in pool.run((settle, plan, (name,)) for plan, name in tests):
        settled[plan.label, name] = cell if isinstance(cell, str) else replace(plan, analyses={name: cell})
    return settled


def _require_a_test(settled: dict[Place, ScenarioPlan | str]) -> None:
    if all(isinstance(each, str) for each in settled.values()):
        hint = "see docs/replay-and-sbc.md for the models that can be simulated"
        raise InputError(*(Problem(str(why), hint, ("analyses", name)) for (_, name), why in settled.items()))


def _simulate(
    plans: dict[Place, ScenarioPlan], count: int, pool: Pool, shown: Progress
) -> tuple[dict[Place, pd.DataFrame], dict[Place, str]]:
    """Each test's fits, and the reasons of the models that turn out to generate no data."""

    def jobs() -> Iterator[Job]:
        for (_, name), plan in plans.items():
            step = min(ENGINES[plan.analyses[name].engine].at_once, MOST_PER_JOB)
            yield from ((ranks, plan, (name, x, min(x + step, count))) for x in range(0, count, step))

    parts: dict[Place, list[pd.DataFrame]] = {place: [] for place in plans}
    untestable: dict[Place, str] = {}
    done = 0
    for (_, plan, (name, start, stop)), columns in pool.run(jobs()):
        if isinstance(columns, str):
            untestable[plan.label, name] = columns
        else:
            parts[plan.label, name].append(pd.DataFrame(columns))
        shown.advance(done := done + stop - start, count * len(plans))
    tested = {place: frames for place, frames in parts.items() if place not in untestable}
    return {place: pd.concat(frames).sort_values("replicate") for place, frames in tested.items()}, untestable


def _table(settled: dict[Place, ScenarioPlan | str], fits: dict[Place, pd.DataFrame]) -> pd.DataFrame:
    records = []
    for (scenario, name), plan in settled.items():
        place = {"scenario": scenario, "analysis": name}
        if isinstance(plan, str):
            records.append(place | dict.fromkeys(COUNTS, 0) | {"engine": "", "quantity": "", "note": plan})
        else:
            records += [
                place | {"engine": plan.analyses[name].engine} | x for x in _tests(fits[scenario, name])
            ]
    table = pd.DataFrame(records, columns=COLUMNS)
    table["adjusted_p"] = (table["p_value"] * table["p_value"].count()).clip(upper=1)
    table["verdict"] = np.select(
        [
            table["attempted"] == 0,
            table["used"] < (1 - MOST_FAILED) * table["attempted"],
            table["adjusted_p"] < ALPHA,
        ],
        ["not tested", "inconclusive", "fails"],
        "passes",
    )
    tested = table["p_value"].notna()
    table["detectable_shift"] = _shift_at_one_replicate(tested.sum()) / np.sqrt(table["used"].where(tested))
    needed = math.ceil((_shift_at_one_replicate(tested.sum()) / WEAK_BEYOND) ** 2)
    for row in table.index[(table["verdict"] == "passes") & (table["detectable_shift"] > WEAK_BEYOND)]:
        caution = (
            f"low power: a posterior off by less than {table.at[row, 'detectable_shift']:.2f} SD may pass, "
            f"and {WEAK_BEYOND} SD needs {needed:,} replicates"
        )
        table.at[row, "note"] = "; ".join(filter(None, [caution, table.at[row, "note"]]))
    return table


def _shift_at_one_replicate(tests: int) -> float:
    """The shift of a posterior, in its SDs, that is caught with probability `POWER`, times sqrt(replicates).

    For a z test it is z(1 - level/2) + z(power), where the level is `ALPHA` over the number of tests.
    """
    quantile = NormalDist().inv_cdf
    return SHIFT_OVER_Z_TEST * (quantile(1 - ALPHA / max(tests, 1) / 2) + quantile(POWER))


def _tests(fits: pd.DataFrame) -> Iterator[Record]:
    """ArviZ's test of each quantity. A fit that did not converge stays in, as it does in a run's figures."""
    from arviz_stats.base import array_stats

    failed, troubled = fits["failed"] == 1, fits["converged"] != 1
    causes = fits["reason"][troubled].str.partition(":")[0].value_counts() if troubled.any() else {}
    for label, values in _ranks(fits).items():
        known = values.dropna().to_numpy()
        yield {
            "quantity": label,
            "p_value": float(array_stats.uniformity_test(known)[0]) if len(known) else np.nan,
            "used": len(known),
            "attempted": len(fits),
            "failed": failed.sum(),
            "not_converged": (troubled & ~failed).sum(),
            "note": "; ".join(f"{cause} ({number})" for cause, number in causes.items()),
        }


def _ranks(fits: pd.DataFrame) -> pd.DataFrame:
    return fits.filter(regex=r"\.rank$").rename(columns=lambda name: name.removesuffix(".rank"))


def _write(folder: Path, study: Study, table: pd.DataFrame, fits: dict[Place, pd.DataFrame]) -> None:
    from ..reports.figures.chains import MOST_PANELS, rank_plot

    with replacing(folder, "sbc.json", FILES) as staging:
        write_record(staging / "sbc.json", study=study.as_data(), alpha=ALPHA)
        write_csv(table, staging / "sbc.csv")
        every = pd.concat(fits, names=["scenario", "analysis", None]).reset_index(["scenario", "analysis"])
        write_csv(every, staging / "sbc-ranks.csv")
        for number, ((scenario, name), each) in enumerate(fits.items(), 1):
            own = table[(table["scenario"] == scenario) & (table["analysis"] == name)]
            worst = own.dropna(subset="p_value").nsmallest(MOST_PANELS, "p_value").sort_index()
            if len(shown := _ranks(each)[worst["quantity"]].dropna()) > 1 and len(worst):
                some = f" (the {len(worst)} smallest p of {len(own)})" * (len(worst) < len(own))
                picture = rank_plot(
                    {str(label): x.to_numpy() for label, x in shown.items()},
                    ALPHA / table["p_value"].count(),
                    f"{name}; {scenario}{some}",
                )
                (staging / f"sbc-{number}-{re.sub(r'\W+', '-', name)[:60]}.png").write_bytes(picture)
