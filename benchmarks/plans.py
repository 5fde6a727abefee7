"""Seconds for the vaccine design and the search for its threshold, against SimDesign.

`RSCRIPT` names an Rscript that has SimDesign. Every figure is CPU time on one core, in a fresh process and
without imports. Ours includes the pre-flight, exact values, storing and summarising.
"""

import sys
import tempfile
import time

from timing import PEERS, RSCRIPT, compared, example, printed, show

import calibrant

REPLICATES = 100_000
PEER_REPLICATES = 20_000  # its time is in proportion


def measure() -> list[dict]:
    rows = []
    jobs = {"run": ("vaccine design", REPLICATES / PEER_REPLICATES), "solve": ("threshold search", 1)}
    for job, (path, scale) in jobs.items():
        ours, answer = printed(sys.executable, __file__, job)
        theirs, their_answer = printed(RSCRIPT, PEERS / "plans.R", job, PEER_REPLICATES)
        if abs(answer - their_answer) > 0.01:
            raise RuntimeError(f"SimDesign did another job: it finds {their_answer}, and we find {answer}")
        rows.append(compared(path, "SimDesign", ours, theirs * scale, 10))
    return rows


def study() -> dict:
    data = calibrant.load(example("vaccine")).as_data()
    data |= {"replicates": REPLICATES, "require": data["require"][:1]}
    data["scenarios"] |= {"efficacy": [0.3, 0.5, 0.6], "threshold": 0.986}
    data["decisions"] = {"success": "P(ve > 0.3) > threshold"}
    return data


def our_job(job: str) -> tuple[float, float]:
    study_data, quiet = study(), {"workers": 1, "progress": False}
    warm = {"replicates": 10, "level": 0.9, "require": []}  # for the imports; another level shares no table
    calibrant.run(study_data | warm | {"looks": []}, report=False, **quiet)
    solve = calibrant.solve
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        if job == "solve":
            precision = {"replicates": {"mcse": 0.001, "at_most": REPLICATES}}
            answer = solve(study_data | precision, "threshold", (0.95, 0.999), folder, **quiet).value[0]
        else:
            results = calibrant.run(study_data, folder, report=False, **quiet)
            answer = results.summary.query("quantity == 'success'").value.iloc[0]
        return time.process_time() - began, answer


if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(*our_job(*sys.argv[1:]))
    else:
        show(measure())
