"""Seconds per replicate on one core for conjugate models, against the same posteriors in SimDesign.

Name jobs to time only those.
"""

import math
import sys

import studies
from timing import PEERS, RSCRIPT, compared, our_run, printed, show

FIVE_LOOKS = [{"at": ["n/5", "2*n/5", "3*n/5", "4*n/5"], "success": "P(effect > 0) > 0.995"}]
FUTILITY = [{"at": "n/2", "futility": "predictive(success) < 0.1"}]


def normal(n: int, sd: str = "4", covariates: int = 0, baseline: str = "normal(0, 1000)") -> dict:
    """Two arms under a sceptical prior, with an effect of two standard errors. `sigma` is an unknown SD."""
    names = [f"x{i}" for i in range(covariates)]
    generate = {"arm": "allocate(1, 1)"} | dict.fromkeys(names, "normal(0, 1)")
    generate["y"] = f"normal({' + '.join(['10 + tau*arm', *names])}, 4)"
    model = {"baseline": baseline, "effect": "normal(0, 2)"}
    if sd == "sigma":
        model["sigma"] = "half_normal(10)"
    if covariates:
        model["b"] = f"normal(0, 5, size={covariates})"
    mean = " + ".join(["baseline + effect*arm", *(f"b[{i}]*{x}" for i, x in enumerate(names))])
    model["y"] = f"normal({mean}, {sd})"
    rows = studies.study({"n": n, "tau": 16 / math.sqrt(n)}, generate, {"effect": "tau"}, model)
    return rows | {"decisions": studies.SUCCESS}


def borrowing() -> dict:
    """A binary outcome, with a robust mixture for the control rate."""
    generate = {"arm": "allocate(1, 2)", "y": "bernoulli(0.25 + 0.15*arm)"}
    model = {"p0": "mixture([0.8, 0.2], [beta(12, 36), beta(1, 1)])", "p1": "beta(1, 1)"}
    model |= {"y": "bernoulli(where(arm == 1, p1, p0))", "effect": "p1 - p0"}
    return studies.study({"n": 150}, generate, {"effect": 0.15}, model) | {"decisions": studies.SUCCESS}


ROBUST = "mixture([0.8, 0.2], [normal(10.5, 0.6), normal(10.5, 4)])"
# Each job's path, its study, our replicates and SimDesign's, and the target.
JOBS = {
    "known": ("known SD", normal(250), 200_000, 30_000, 10),
    "unknown": ("unknown SD", normal(250, "sigma"), 50_000, 15_000, 2),
    "covariates": ("unknown SD, 20 covariates, n = 500", normal(500, "sigma", 20), 5000, 3000, 2),
    "large": ("known SD, n = 100,000", normal(100_000), 1000, 400, 2),
    "beta": ("robust beta mixture", borrowing(), 20_000, 2000, 2),
    "mixture": ("normal mixture", normal(250, baseline=ROBUST), 50_000, 15_000, 2),
    "looks": ("five looks, unknown SD", normal(250, "sigma") | {"looks": FIVE_LOOKS}, 30_000, 10_000, 2),
    "adjusted": (
        "five looks, 3 covariates",
        normal(250, "sigma", 3) | {"looks": FIVE_LOOKS},
        15_000,
        5000,
        2,
    ),
    "predictive": ("simulated `predictive`", normal(200, "sigma") | {"looks": FUTILITY}, 3000, 1000, 5),
}


def measure(jobs: tuple[str, ...] = tuple(JOBS)) -> list[dict]:
    rows = []
    for job in jobs:
        path, _, our_count, their_count, target = JOBS[job]
        ours, *figures = printed(sys.executable, __file__, "ours", job)
        theirs, *their_figures = printed(RSCRIPT, PEERS / "conjugate.R", job, their_count)
        for value, error, their_value in zip(figures[::2], figures[1::2], their_figures, strict=True):
            allowed = 4.5 * error * math.sqrt(1 + our_count / their_count) + 1e-4 * abs(value)
            if abs(value - their_value) > allowed:
                raise RuntimeError(f"SimDesign did another job for {path}: {their_value} against our {value}")
        rows.append(compared(f"conjugate, {path}", "SimDesign", ours, theirs, target))
    return rows


def our_job(job: str) -> list[float]:
    """Seconds per replicate; then the success rate, the bias and the width, each with its error."""
    seconds, results = our_run(*JOBS[job][1:3])
    summary = results.summary.query("subset == 'all'").set_index(["quantity", "measure"])
    wanted = [("success", "rate"), ("effect", "bias"), ("effect", "width")]
    return [seconds, *summary.loc[wanted, ["value", "mcse"]].to_numpy().flat]


if __name__ == "__main__":
    if sys.argv[1:2] == ["ours"]:
        print(*our_job(sys.argv[2]))
    else:
        show(measure(tuple(sys.argv[1:] or JOBS)))
