"""Seconds per replicate for the oracle and two fitted candidates with all diagnostics, against two peers.

`RSCRIPT` names an Rscript that has SimDesign, and `CAUSALLIB_PYTHON` a Python that has causallib.
Every figure is CPU time on one core, without imports. Ours includes the pre-flight, storing and summarising.
"""

import math
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import PEERS, RSCRIPT, compared, our_run, printed, show


class Job(NamedTuple):
    """The peers know a job by its `kind`, and run only a fraction of its `replicates`."""

    kind: str
    n: int = 1000
    covariates: int = 4
    replicates: int = 5000
    target: float = 2
    causallib_target: float | None = None


JOBS = {
    "discrete covariates": Job("discrete", covariates=2, target=5, causallib_target=30),
    "continuous covariates": Job("continuous", causallib_target=12),
    "n = 200": Job("continuous", n=200),
    "n = 100,000": Job("continuous", n=100_000, replicates=100),
    "30 covariates": Job("continuous", covariates=30, replicates=1000),
    "splines": Job("splines", replicates=2000),
    "ATT with truncation": Job("att"),
    "two treatments over time": Job("time"),
    "a cohort file": Job("cohort"),
}


def measure() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        cohort = Path(folder) / "cohort.csv"
        patients = np.random.default_rng(1).normal(size=(1000, 4))
        np.savetxt(cohort, patients, "%.4f", ",", header="x1,x2,x3,x4", comments="")
        return [row for name, job in JOBS.items() for row in timed(name, job, cohort)]


def timed(name: str, job: Job, cohort: Path) -> list[dict]:
    ours, results = our_run(study(job, cohort), job.replicates, warm_up=job.replicates // 10)
    (mean,) = results.summary.query(
        "analysis == 'omitted' and quantity == 'effect' and measure == 'mean' and subset == 'all'"
    ).itertuples()
    simdesign = [
        RSCRIPT,
        PEERS / "propensity.R",
        job.kind,
        job.n,
        job.covariates,
        cohort,
        job.replicates // 5,
    ]
    peers = {"SimDesign": (simdesign, job.target)}
    if job.causallib_target:
        python = os.environ.get("CAUSALLIB_PYTHON", sys.executable)
        peers["causallib"] = [python, PEERS / "propensity_causallib.py", job.kind, 100], job.causallib_target
    rows = []
    for peer, (command, target) in peers.items():
        theirs, their_mean, error = printed(*command)
        if abs(mean.value - their_mean) > 4 * math.hypot(mean.mcse, error):
            raise RuntimeError(f"{peer} did another job than {name}: {their_mean:.3f}, not {mean.value:.3f}")
        rows.append(compared(f"propensity check, {name}", peer, ours, theirs, target))
    return rows


def study(job: Job, cohort: Path) -> dict:
    """The `omitted` candidate lacks an interaction, and over time the marker `l` too."""
    names = [f"x{i + 1}" for i in range(job.covariates)]
    main = " + ".join(names)
    fit = "bs(x1, df=5) + bs(x2, df=5) + poly(x3, 2) + scale(x4)" if job.kind == "splines" else main
    logit = "-0.5 + 0.5*x1 + 0.4*x2 - 0.3*x3 + 0.2*x4 + 0.4*x1*x2"
    top, generate = {"scenarios": {"n": job.n}}, dict.fromkeys(names, "normal(0, 1)")
    if job.kind == "discrete":
        generate, logit = dict.fromkeys(names, "bernoulli(0.5)"), "-2 + 1.2*x1 + 0.8*x2 + 1.5*x1*x2"
    if job.kind == "cohort":
        top, generate = {"cohort": str(cohort)}, {}
    generate["a"] = f"bernoulli(expit({logit}))"
    outcome, effect = "a + x1 + x2 + 2*x1*x2", "E(y, a=1) - E(y, a=0)"
    correct, omitted = {"fit": f"{fit} + x1:x2"}, {"fit": fit}
    weighting = {
        "treatment": "a",
        "balance": f"{main} + x1:x2",
        "candidates": {"correct": correct, "omitted": omitted},
        "flags": {"imbalance": "max_smd > 0.1", "extreme": "max(weight) > 20"},
    }
    if job.kind == "att":
        weighting["target"], effect = "att", "E(y, a=1, given=a) - E(y, a=0, given=a)"
        correct["truncate"] = omitted["truncate"] = [0.01, 0.99]
    if job.kind == "time":
        generate |= {"l": "normal(0.5*x1 - 0.5*a, 1)", "b": "bernoulli(expit(0.6*l + 0.6*a - 0.3))"}
        outcome, effect = f"{outcome} + l + b", "E(y, a=1, b=1) - E(y, a=0, b=0)"
        weighting |= {"treatment": ["a", "b"], "balance": {"a": weighting["balance"], "b": "x1 + a + l"}}
        correct["fit"], omitted["fit"] = {"a": correct["fit"], "b": "a + l"}, {"a": fit, "b": "a + x1"}
    generate["y"] = f"normal({outcome}, 1)"
    return top | {
        "seed": 1,
        "generate": generate,
        "estimands": {"effect": {"definition": effect}},
        "weighting": weighting,
    }


if __name__ == "__main__":
    show(measure())
