"""What a run costs beside its fits: start-up, a small study's appendix, compilation, and a second worker."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from engines import JOBS
from studies import SAMPLER, logistic, normal
from timing import CALIBRANT, PEERS, compared, empty_caches, printed, show, wall

COMPILED = {"nuts": "logistic", "wide": "50 covariates", "multilevel": "20 sites", "ordinal": "ordinal"}


def measure() -> Iterator[dict]:
    yield compared("`calibrant --help`", "half a second", wall(CALIBRANT, "--help", repeats=7), 0.5, 1)
    pymc = wall(sys.executable, "-c", "import pymc", repeats=7)
    small = run(normal() | {"replicates": 10_000}, 7)
    yield compared("40,000 conjugate replicates and the appendix", "`import pymc`", small, pymc)
    with empty_caches() as our_caches, empty_caches() as their_caches:
        for number, (job, label) in enumerate(COMPILED.items()):
            ours = printed(sys.executable, __file__, job, **our_caches)[0]
            loop = [sys.executable, PEERS / "pymc_loops.py", JOBS[job].peer[0], "nutpie", 0]
            path = f"compiling and one NUTS fit, {label}{'' if number else ', on first use'}"
            yield compared(path, "nutpie", ours, printed(*loop, **their_caches)[0], 2)
    long = logistic(sampler=SAMPLER) | {"replicates": 1000}
    one, two = (run(long, 1, "--no-report", "--workers", workers) for workers in "12")
    yield compared("1,000 NUTS fits on two workers", "one worker", two, one, 1.8)


def run(study: dict, repeats: int, *options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "study.yaml")).write_text(json.dumps(study))
        wall(CALIBRANT, "run", path, *options, "--replicates", 2)  # compiles the model, if it is new
        return wall(CALIBRANT, "run", path, *options, repeats=repeats)


def first_fit(job: str) -> float:
    """CPU seconds, with the libraries loaded, as the peer's are."""
    import calibrant.models.nuts  # noqa: F401
    from calibrant.simulate.planning import make_plans
    from calibrant.simulate.running.execute import work

    study = JOBS[job].study()
    ((name, analysis),) = study["analyses"].items()
    _, (plan,) = make_plans(study | {"analyses": {name: analysis | {"sampler": SAMPLER}}})
    began = time.process_time()
    work(plan, [name], 0, 1)
    return time.process_time() - began


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(first_fit(sys.argv[1]))
    else:
        show(measure())
