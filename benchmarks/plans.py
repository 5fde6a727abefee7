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
    rows = []
    for design in ("normal", "two-arm binary", "vaccine", *WITH_UNKNOWN_SD):
        ours, theirs = (printed(sys.executable, __file__, design, job)[0] for job in ("run", "no looks"))
        path = f"five looks, {design}"
        rows.append(compared(path, "no looks", ours, theirs))
    jobs = {"run": ("vaccine design", REPLICATES / PEER_REPLICATES), "solve": ("threshold search", 1)}
    for job, (path, scale) in jobs.items():
        ours, answer = printed(sys.executable, __file__, "vaccine", job)
        theirs, their_answer = printed(RSCRIPT, PEERS / "plans.R", job, PEER_REPLICATES)
        if abs(answer - their_answer) > 0.01:
            raise RuntimeError(f"SimDesign did another job: it finds {their_answer}, and we find {answer}")
        rows.append(compared(path, "SimDesign", ours, theirs * scale, 10))
    return rows


def study(design: str) -> dict:
    if design in WITH_UNKNOWN_SD:
        data = conjugate.normal(250, "sigma", WITH_UNKNOWN_SD[design])
        return data | {"replicates": REPLICATES // 4, "looks": conjugate.FIVE_LOOKS}
    data = calibrant.load(example("vaccine" if design == "vaccine" else "group-sequential")).as_data()
    data |= {"replicates": REPLICATES, "require": data["require"][:1]}
    if design == "vaccine":
        data["scenarios"] |= {"efficacy": [0.3, 0.5, 0.6], "threshold": 0.986}
        data["decisions"] = {"success": "P(ve > 0.3) > threshold"}
    if design == "two-arm binary":
        model = {"p0": "beta(4, 16)", "p1": "beta(1, 1)", "y": "bernoulli(where(arm == 1, p1, p0))"}
        data["scenarios"] |= {"n": 200, "tau": [0, 0.1, 0.2]}
        data["generate"]["y"] = "bernoulli(0.2 + tau*arm)"
        data["analyses"] = {"informative": {"model": model | {"effect": "p1 - p0"}}}
    return data


def our_job(design: str, job: str) -> tuple[float, float]:
    study_data, quiet = study(design), {"workers": 1, "progress": False}
    warm = {"replicates": 10, "level": 0.9, "require": []}  # for the imports; another level shares no table
    calibrant.run(study_data | warm | {"looks": []}, report=False, **quiet)
    solve = calibrant.solve
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        if job == "solve":
            precision = {"replicates": {"mcse": 0.001, "at_most": REPLICATES}}
            answer = solve(study_data | precision, "threshold", (0.95, 0.999), folder, **quiet).value[0]
        else:
            looks = {"looks": []} if job == "no looks" else {}
            results = calibrant.run(study_data | looks, folder, report=False, **quiet)
            answer = results.summary.query("quantity == 'success'").value.iloc[0]
        return time.process_time() - began, answer


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(*our_job(*sys.argv[1:]))
    else:
        show(measure())
