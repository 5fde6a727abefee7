"""CPU seconds per replicate of the sampling engines, against a nutpie loop, pm.sample and rstanarm.

Name jobs to time only those.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import studies
from studies import SAMPLER, logistic
from timing import PEERS, RSCRIPT, compared, example, our_run, printed, show

import calibrant

LOOP = "nutpie loop"


@dataclass(frozen=True)
class Job:
    """`peer` holds the arguments of peers/pymc_loops.py."""

    label: str
    study: Callable[[], dict]
    replicates: int
    peer: tuple[str, str, int]
    target: float = 2


def first_analysis(name: str, **more: object) -> dict:
    """An example's main analysis in its last scenario."""
    data = calibrant.load(example(name)).as_data()
    last = {key: value[-1] if isinstance(value, list) else value for key, value in data["scenarios"].items()}
    label, analysis = next(iter(data["analyses"].items()))
    return data | {"scenarios": last, "analyses": {label: analysis | more}}


def by_nuts(name: str) -> Callable[[], dict]:
    return lambda: first_analysis(name, sampler=SAMPLER)


def by_auto(name: str) -> Callable[[], dict]:
    return lambda: first_analysis(name)


JOBS = {
    "nuts": Job("NUTS, logistic", lambda: logistic(sampler=SAMPLER), 40, ("logistic", "nutpie", 10)),
    "looks": Job(
        "NUTS, logistic, two interim looks",
        lambda: studies.with_looks(logistic(sampler=SAMPLER)),
        20,
        ("logistic", "looks", 5),
    ),
    "mixture": Job(
        "NUTS, logistic, mixture prior",
        lambda: studies.borrowing(sampler=SAMPLER),
        30,
        ("borrowing", "nutpie", 8),
    ),
    "wide": Job(
        "NUTS, 50 covariates, n = 1,000",
        lambda: logistic(1000, 50, sampler=SAMPLER),
        6,
        ("wide", "nutpie", 2),
    ),
    "multilevel": Job("NUTS, 20 sites, n = 1,000", studies.multilevel, 8, ("multilevel", "nutpie", 2)),
    "basket": Job("NUTS, five baskets", studies.basket, 50, ("basket", "nutpie", 15)),
    "cluster": Job("NUTS, cluster example", by_nuts("cluster"), 30, ("cluster", "nutpie", 10)),
    "emax": Job("NUTS, Emax example", by_nuts("emax"), 50, ("emax", "nutpie", 15)),
    "auto": Job("`auto`, logistic", logistic, 5000, ("logistic", "nutpie", 10), 200),
    "auto-wide": Job(
        "`auto`, 50 covariates, n = 1,000", lambda: logistic(1000, 50), 200, ("wide", "nutpie", 2)
    ),
    "auto-large": Job("`auto`, n = 20,000", lambda: logistic(20_000, audit=0), 200, ("large", "nutpie", 1)),
    "counts": Job("`auto`, counts example", by_auto("counts"), 1000, ("counts", "nutpie", 5), 25),
    "survival": Job("`auto`, survival example", by_auto("survival"), 2000, ("survival", "nutpie", 10), 25),
    "ordinal": Job("`auto`, ordinal example", by_auto("ordinal"), 1000, ("ordinal", "nutpie", 4), 25),
    "own-model": Job("`auto`, the `pymc:` example", by_auto("own-model"), 400, ("own-model", "nutpie", 10)),
}


def measure(names: Iterable[str] = JOBS) -> Iterator[dict]:
    for name in names:
        job, ours = JOBS[name], printed(sys.executable, __file__, "--ours", name)[0]
        yield compared(job.label, LOOP, ours, loop(*job.peer), job.target)
        if name == "nuts":
            yield compared(job.label, "`pm.sample` loop", ours, loop("logistic", "pymc", 3), 7)
            yield compared(job.label, "rstanarm", ours, printed(RSCRIPT, PEERS / "engines.R", 8)[0], 2)


@cache
def loop(*arguments: object) -> float:
    return printed(sys.executable, PEERS / "pymc_loops.py", *arguments)[1]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        os.chdir(example("own-model").parent)
        print(our_run(JOBS[sys.argv[2]].study(), JOBS[sys.argv[2]].replicates, warm_up=1)[0])
    else:
        show(measure(sys.argv[1:] or [name for name in JOBS if name != "own-model"]))  # own_code.py has that
