"""Time and memory at scale: many replicates, a large trial, a large grid, and many NUTS fits in one process.

Each case runs in a fresh process, at a tenth of its size and in full. `seconds` is wall time on all cores,
appendix included, and `peak_mb` the largest resident memory of any one process. Name cases to run only those.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time

import calibrant

SIZES = {"replicates": 10_000_000, "participants": 1_000_000, "scenarios": 2_000, "nuts": 3_000}
LABELS = {
    "replicates": "replicates, at n = 100",
    "participants": "n, with 200 replicates",
    "scenarios": "scenarios, with 1,000 replicates each",
    "nuts": "short NUTS fits in one process",
}
NORMAL = {
    "seed": 1,
    "generate": {"arm": "allocate(1, 1)", "y": "normal(10 + tau*arm, 4)"},
    "estimands": {"effect": "tau"},
    "analyses": {
        "sceptical": {
            "model": {
                "baseline": "normal(0, 1000)",
                "effect": "normal(0, 2)",
                "y": "normal(baseline + effect*arm, 4)",
            }
        }
    },
    "decisions": {"success": "P(effect > 0) > 0.975"},
}
LOGISTIC = {
    "seed": 2,
    "scenarios": {"n": 40, "log_or": 0.5},
    "generate": {
        "arm": "allocate(1, 1)",
        "x1": "normal(0, 1)",
        "x2": "normal(0, 1)",
        "x3": "bernoulli(0.5)",
        "y": "bernoulli(expit(-1 + log_or*arm + 0.6*x1 - 0.4*x2 + 0.3*x3))",
    },
    "estimands": {"effect": "log_or"},
    "analyses": {
        "adjusted": {
            "model": {
                "a": "student_t(3, 0, 2.5)",
                "effect": "student_t(3, 0, 2.5)",
                "b": "student_t(3, 0, 2.5, size=3)",
                "y": "bernoulli(expit(a + effect*arm + b[0]*x1 + b[1]*x2 + b[2]*x3))",
            },
            "sampler": {"chains": 2, "draws": 30, "tune": 30, "target_accept": 0.8},
        }
    },
}


def measure(cases=tuple(SIZES)) -> list[dict]:
    rows = []
    for case in cases:
        for size in (SIZES[case] // 10, SIZES[case]):
            command = [sys.executable, __file__, "--one", case, str(size)]
            figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            rows.append({"case": case, "size": size, **figures})
    return rows


def study(case: str, size: int) -> dict:
    if case == "replicates":
        return NORMAL | {"replicates": size, "scenarios": {"n": 100, "tau": 1.5}}
    if case == "participants":
        return NORMAL | {"replicates": 200, "scenarios": {"n": size, "tau": 0.01}}
    grid = {"n": list(range(100, 300, 10)), "tau": [step / 50 for step in range(size // 20)]}
    return NORMAL | {"replicates": 1000, "scenarios": grid}


def one(case: str, size: int) -> dict:
    began = time.perf_counter()
    if case == "nuts":
        sample(size)
    else:
        with tempfile.TemporaryDirectory() as folder:
            calibrant.run(study(case, size), folder, progress=False)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return {"seconds": round(time.perf_counter() - began, 1), "peak_mb": round(megabytes)}


def sample(fits: int) -> None:
    """What one worker does, with no rows kept: any growth in memory is a leak."""
    from calibrant.simulate.planning import make_plans
    from calibrant.simulate.running.execute import work

    _, (plan,) = make_plans(LOGISTIC)
    for start in range(0, fits, 100):
        work(plan, ["adjusted"], start, start + 100)


def show(rows: list[dict]) -> None:
    for row in rows:
        print(f"| {LABELS[row['case']]} | {row['size']:,} | {row['seconds']:.1f} | {row['peak_mb']} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(one(sys.argv[2], int(sys.argv[3]))))
    else:
        show(measure(sys.argv[1:] or SIZES))
