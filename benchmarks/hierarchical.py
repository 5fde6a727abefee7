"""CPU seconds per replicate of the hierarchical engine, against a nutpie loop that is compiled once.

Ours include the checks, the audit, the refits of borderline decisions, storing and summarising. Name jobs to
time only those, and give a number to run that many replicates.
"""

import sys
from collections.abc import Iterable, Iterator

import studies
from engines import LOOP, Job, first_analysis, loop
from timing import compared, our_run, printed, show

REPLICATES = 10_000
# Where no data set comes twice, fewer replicates only make the audit's share of the time larger.
FEWER_REPLICATES = 1000


def by_auto(study: dict) -> dict:
    del study["analyses"]["planned"]["sampler"]
    return study


JOBS = {
    "basket": Job(
        "`auto`, five baskets", lambda: by_auto(studies.basket()), REPLICATES, ("basket", "nutpie", 30), 50
    ),
    "cluster": Job(
        "`auto`, cluster example",
        lambda: first_analysis("cluster"),
        REPLICATES,
        ("cluster", "nutpie", 20),
        25,
    ),
    "sites": Job(
        "`auto`, 20 sites, n = 1,000",
        lambda: by_auto(studies.multilevel()),
        FEWER_REPLICATES,
        ("multilevel", "nutpie", 10),
        10,
    ),
}


def measure(names: Iterable[str] = JOBS, replicates: int | None = None) -> Iterator[dict]:
    for name in names:
        job = JOBS[name]
        ours = printed(sys.executable, __file__, "--ours", name, replicates or job.replicates)[0]
        yield compared(job.label, LOOP, ours, loop(*job.peer), job.target)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        seconds, results = our_run(JOBS[sys.argv[2]].study(), int(sys.argv[3]), warm_up=1)
        assert {cell.engine for cell in results.manifest.cells} == {"hierarchical"}
        print(seconds)
    else:
        numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
        show(measure([word for word in sys.argv[1:] if not word.isdigit()] or JOBS, *numbers))
