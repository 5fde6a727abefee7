"""Seconds per replicate on one core for each engine, against SimDesign, rstanarm, pm.sample and nutpie."""

import sys

import studies
from timing import PEERS, RSCRIPT, compared, example, our_run, printed, show

import calibrant

LOOP = "nutpie, compiled once, and `az.summary`"


def measure() -> list[dict]:
    def ours(job: str) -> float:
        return printed(sys.executable, __file__, job)[0]

    def loop(model: str, replicates: int = 15, how: str = "nutpie") -> float:
        return printed(sys.executable, PEERS / "pymc_loops.py", model, how, replicates)[0]

    def r(job: str, replicates: int) -> float:
        return printed(RSCRIPT, PEERS / "engines.R", job, replicates)[0]

    nuts, nutpie = ours("nuts"), loop("logistic")
    return [
        compared("conjugate, known SD", "SimDesign", ours("known"), r("known", 20_000), 10),
        compared(
            "conjugate, unknown SD",
            "SimDesign, with `lm` in its place",
            ours("unknown"),
            r("unknown", 2000),
            2,
        ),
        compared("NUTS, logistic", "`pm.sample` and `az.summary`", nuts, loop("logistic", 6, "pymc"), 7),
        compared("NUTS, logistic", "rstanarm", nuts, r("rstanarm", 10), 2),
        compared("NUTS, logistic", LOOP, nuts, nutpie, 2),
        compared("NUTS, five baskets", f"{LOOP}, on counts", ours("basket"), loop("basket", 40), 1.5),
        compared("`auto`, logistic", LOOP, ours("auto"), nutpie, 75),
        compared("`auto`, 15 coefficients, n = 2,000", LOOP, ours("wide"), loop("wide", 2), 25),
        *(compared(f"`auto`, {name} example", LOOP, ours(name), loop(name, 6), 25) for name in EXAMPLES),
    ]


def first_analysis(name: str) -> dict:
    """An example's main analysis in its last scenario."""
    found = calibrant.load(example(name)).as_data()
    last = {key: value[-1] if isinstance(value, list) else value for key, value in found["scenarios"].items()}
    return found | {"scenarios": last, "analyses": dict([next(iter(found["analyses"].items()))])}


EXAMPLES = ("counts", "survival", "ordinal")
JOBS = {
    "known": lambda: (studies.normal(), 100_000),
    "unknown": lambda: (studies.normal("sigma", sigma="half_normal(10)"), 10_000),
    "nuts": lambda: (studies.logistic(sampler=studies.SAMPLER), 100),
    "basket": lambda: (studies.basket(), 100),
    "auto": lambda: (studies.logistic(), 10_000),
    "wide": lambda: (studies.logistic(2000, 13, audit=0), 1000),
    **{name: lambda name=name: (first_analysis(name), 3000) for name in EXAMPLES},
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(our_run(*JOBS[sys.argv[1]]())[0])
    else:
        show(measure())
