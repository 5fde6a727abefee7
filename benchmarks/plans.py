"""Seconds for whole plans: the cost of five looks, and the vaccine design and its search against SimDesign.

`RSCRIPT` names an Rscript that has SimDesign. Every figure is CPU time on one core, in a fresh process and
without imports. Ours includes the pre-flight, exact values, storing and summarising.
"""

import sys
import tempfile
import time

import conjugate
from timing import PEERS, RSCRIPT, compared, example, printed, show

import calibrant

REPLICATES = 100_000
PEER_REPLICATES = 20_000  # its time is in proportion
WITH_UNKNOWN_SD = {"unknown SD": 0, "unknown SD and 3 covariates": 3}


def measure() -> list[dict]:
    found = []
    for design in ("normal", "two-arm binary", "vaccine", *WITH_UNKNOWN_SD):
        ours, theirs = (printed(sys.executable, __file__, design, job)[0] for job in ("run", "no looks"))
        path = f"five looks, {design}"
        found.append(compared(path, "no looks", ours, theirs, 0.5))
    jobs = {"run": ("vaccine design", REPLICATES / PEER_REPLICATES), "solve": ("threshold search", 1)}
    for job, (path, scale) in jobs.items():
        ours, answer = printed(sys.executable, __file__, "vaccine", job)
        theirs, their_answer = printed(RSCRIPT, PEERS / "plans.R", job, PEER_REPLICATES)
        if abs(answer - their_answer) > 0.01:
            raise RuntimeError(f"SimDesign did another job: it finds {their_answer}, and we find {answer}")
        found.append(compared(path, "SimDesign", ours, theirs * scale, 10))
    return found


def study(design: str) -> dict:
    if design in WITH_UNKNOWN_SD:
        found = conjugate.normal(250, "sigma", WITH_UNKNOWN_SD[design])
        return found | {"replicates": REPLICATES // 4, "looks": conjugate.FIVE_LOOKS}
    found = calibrant.load(example("vaccine" if design == "vaccine" else "group-sequential")).as_data()
    found |= {"replicates": REPLICATES, "require": found["require"][:1]}
    if design == "vaccine":
        found["scenarios"] |= {"efficacy": [0.3, 0.5, 0.6], "threshold": 0.986}
        found["decisions"] = {"success": "P(ve > 0.3) > threshold"}
    if design == "two-arm binary":
        model = {"p0": "beta(4, 16)", "p1": "beta(1, 1)", "y": "bernoulli(where(arm == 1, p1, p0))"}
        found["scenarios"] |= {"n": 200, "tau": [0, 0.1, 0.2]}
        found["generate"]["y"] = "bernoulli(0.2 + tau*arm)"
        found["analyses"] = {"informative": {"model": model | {"effect": "p1 - p0"}}}
    return found


def our_job(design: str, job: str) -> tuple[float, float]:
    planned, quiet = study(design), {"workers": 1, "progress": False}
    warm = {"replicates": 10, "level": 0.9, "require": []}  # for the imports; another level shares no table
    calibrant.run(planned | warm | {"looks": []}, report=False, **quiet)
    solve = calibrant.solve
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        if job == "solve":
            precision = {"replicates": {"mcse": 0.001, "at_most": REPLICATES}}
            answer = solve(planned | precision, "threshold", (0.95, 0.999), folder, **quiet).value[0]
        else:
            looks = {"looks": []} if job == "no looks" else {}
            results = calibrant.run(planned | looks, folder, report=False, **quiet)
            answer = results.summary.query("quantity == 'success'").value.iloc[0]
        return time.process_time() - began, answer


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(*our_job(*sys.argv[1:]))
    else:
        show(measure())
