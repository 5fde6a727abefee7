"""Seconds per fit of a mixed model for repeated measures, against R's mmrm and a compiled-once nutpie loop.

`RSCRIPT` names an Rscript that has mmrm. Every figure is CPU time on one core. Ours includes generating the
data, the checks, the audit, storing and summarising; a peer's is that of its fit and its summary alone.
"""

import sys

import numpy as np
from timing import PEERS, RSCRIPT, compared, our_run, printed, show

# Participants, visits, our replicates, R's replicates, and the target.
REML_CASES = [
    (200, 4, 10_000, 100, 5),
    (40, 4, 2000, 100, None),
    (2000, 4, 1000, 10, None),
    (400, 8, 300, 10, None),
]
BAYESIAN_REPLICATES = 10_000
NUTPIE_REPLICATES = 8


def measure() -> list[dict]:
    return [*by_reml(), bayesian()]


def by_reml() -> list[dict]:
    rows = []
    for n, visits, replicates, their_replicates, target in REML_CASES:
        ours, results = our_run(study(n, visits, estimator="maximum_likelihood"), replicates)
        theirs, their_se = printed(RSCRIPT, PEERS / "mmrm.R", n, visits, their_replicates)
        check_same_job(results, their_se)
        rows.append(
            compared(f"MMRM by REML, {n:,} participants, {visits} visits", "mmrm", ours, theirs, target)
        )
    return rows


def bayesian() -> dict:
    ours, results = our_run(study(200, 4), BAYESIAN_REPLICATES)
    theirs, their_se = printed(sys.executable, PEERS / "mmrm_nutpie.py", NUTPIE_REPLICATES)
    check_same_job(results, their_se)
    return compared("Bayesian MMRM, 200 participants, 4 visits", "nutpie loop", ours, theirs, 25)


def check_same_job(results, their_se: float) -> None:
    our_se = results.summary.query("quantity == 'effect' and measure == 'model_se'").value.iloc[0]
    if abs(our_se / their_se - 1) > 0.08:
        raise RuntimeError(f"the peer did another job: its SE is {their_se}, and ours is {our_se}")


def study(n: int, visits: int, **settings: str) -> dict:
    gains, sds = np.linspace(3 / visits, 3, visits).tolist(), np.linspace(4, 7, visits).tolist()
    model = {
        "control": f"normal(0, 100, size={visits})",
        "gain": f"normal(0, 100, size={visits})",
        "sd": f"half_normal(20, size={visits})",
        "corr": f"lkj(1, size={visits})",
        "y": "multi_normal(control + gain*arm, sd, corr)",
        "effect": f"gain[{visits - 1}]",
    }
    return {
        "seed": 1,
        "scenarios": {"n": n},
        "generate": {
            "arm": "allocate(1, 1)",
            "y": f"multi_normal({gains}*arm, {sds}, ar1(0.7))",
            "leaves": "bernoulli(expit(-2.2 - 0.15*y))",
        },
        "missing": {"y": "cumulative(leaves) - leaves > 0"},
        "estimands": {"effect": 3},
        "analyses": {"main": {"model": model, **settings}},
        "decisions": {"success": "low(effect) > 0"},
    }


if __name__ == "__main__":
    show(measure())
