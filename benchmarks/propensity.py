"""Seconds per replicate for the oracle and two fitted candidates at n = 1,000, against two peers.

`RSCRIPT` names an Rscript that has SimDesign, and `CAUSALLIB_PYTHON` a Python that has causallib.
Every figure is CPU time on one core, without imports. Ours includes the pre-flight, storing and summarising.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

import calibrant

PEERS = Path(__file__).parent / "peers"
REPLICATES = 5000
COVARIATES = {
    "discrete": {
        "x1": "bernoulli(0.5)",
        "x2": "bernoulli(0.5)",
        "a": "bernoulli(expit(-2 + 1.2*x1 + 0.8*x2 + 1.5*x1*x2))",
    },
    "continuous": dict.fromkeys(("x1", "x2", "x3", "x4"), "normal(0, 1)")
    | {"a": "bernoulli(expit(-0.5 + 0.5*x1 + 0.4*x2 - 0.3*x3 + 0.2*x4 + 0.4*x1*x2))"},
}
TARGETS = {"discrete": {"SimDesign": 5, "causallib": 30}, "continuous": {"SimDesign": 2, "causallib": 12}}


def measure() -> list[dict]:
    commands = {
        "SimDesign": ([os.environ.get("RSCRIPT", "Rscript"), PEERS / "propensity.R"], 1000),
        "causallib": (
            [os.environ.get("CAUSALLIB_PYTHON", sys.executable), PEERS / "propensity_causallib.py"],
            150,
        ),
    }
    found = []
    for covariates, targets in TARGETS.items():
        ours, bias = our_time(covariates)
        for peer, (command, replicates) in commands.items():
            theirs, their_bias = peer_time([*command, covariates, str(replicates)])
            if abs(bias - their_bias) > 0.8 / replicates**0.5:
                raise RuntimeError(
                    f"{peer} did another job: its bias is {their_bias:.3f}, and ours {bias:.3f}"
                )
            path = f"propensity check, {covariates} covariates"
            found.append(
                {"path": path, "peer": peer, "ours": ours, "theirs": theirs, "target": targets[peer]}
            )
    return found


def study(covariates: str) -> dict:
    main = " + ".join(name for name in COVARIATES[covariates] if name != "a")
    return {
        "seed": 1,
        "scenarios": {"n": 1000},
        "generate": COVARIATES[covariates] | {"y": "normal(a + x1 + x2 + 2*x1*x2, 1)"},
        "estimands": {"effect": {"definition": "E(y, a=1) - E(y, a=0)"}},
        "weighting": {
            "treatment": "a",
            "balance": f"{main} + x1:x2",
            "candidates": {"correct": {"fit": f"{main} + x1:x2"}, "omitted": {"fit": main}},
            "flags": {"imbalance": "max_smd > 0.1", "extreme": "max(weight) > 20"},
        },
    }


def our_time(covariates: str) -> tuple[float, float]:
    """Seconds per replicate, and the wrong model's bias. A first, smaller run does the imports."""
    for replicates in (1000, REPLICATES):
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            began = time.process_time()
            results = calibrant.run(
                study(covariates), folder, replicates=replicates, workers=1, report=False, progress=False
            )
            seconds = time.process_time() - began
            bias = results.summary.query("analysis == 'omitted' and measure == 'bias' and subset == 'all'")
    return seconds / REPLICATES, bias["value"].item()


def peer_time(command: list) -> tuple[float, float]:
    one_core = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=True, env=one_core, cwd=folder
        )
    seconds, _, bias = map(float, done.stdout.split()[-3:])
    return seconds, bias


if __name__ == "__main__":
    for row in measure():
        print(
            f"{row['path']}: {1e3 * row['ours']:.2f} ms, {row['peer']} {1e3 * row['theirs']:.2f} ms, "
            f"{row['theirs'] / row['ours']:.1f} times faster (target {row['target']})"
        )
