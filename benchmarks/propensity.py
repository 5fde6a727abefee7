"""Seconds per replicate for the oracle and two fitted candidates at n = 1,000, against two peers.

`RSCRIPT` names an Rscript that has SimDesign, and `CAUSALLIB_PYTHON` a Python that has causallib.
Every figure is CPU time on one core, without imports. Ours includes the pre-flight, storing and summarising.
"""

import os
import sys

from timing import PEERS, RSCRIPT, compared, our_run, printed, show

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
        "SimDesign": ([RSCRIPT, PEERS / "propensity.R"], 1000),
        "causallib": (
            [os.environ.get("CAUSALLIB_PYTHON", sys.executable), PEERS / "propensity_causallib.py"],
            150,
        ),
    }
    found = []
    for covariates, targets in TARGETS.items():
        ours, results = our_run(study(covariates), REPLICATES, warm_up=1000)
        bias = results.summary.query("analysis == 'omitted' and measure == 'bias' and subset == 'all'")[
            "value"
        ].item()
        for peer, (command, replicates) in commands.items():
            theirs, _, their_bias = printed(*command, covariates, replicates)
            if abs(bias - their_bias) > 0.8 / replicates**0.5:
                raise RuntimeError(
                    f"{peer} did another job: its bias is {their_bias:.3f}, and ours {bias:.3f}"
                )
            found.append(
                compared(f"propensity check, {covariates} covariates", peer, ours, theirs, targets[peer])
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


if __name__ == "__main__":
    show(measure())
