"""Seconds per replicate for each kind of propensity candidate, with all diagnostics.

`RSCRIPT` names an Rscript that has MatchIt and sandwich, and `CAUSALLIB_PYTHON` a Python that has causallib.
Every figure is CPU time on one core, without imports. Ours includes the oracle, the pre-flight, storing and
summarising. causallib has no entropy balancing, so that row's peer does the plainer job of logistic weights.
"""

import math
import os
import sys
import time

import numpy as np
from scipy.special import expit
from sklearn.model_selection import StratifiedKFold
from sklearn.utils import all_estimators
from threadpoolctl import threadpool_limits
from timing import PEERS, RSCRIPT, compared, our_run, printed, show

N = 1000
SIZES = {N: (4000, 200), 50_000: (100, 10)}  # our replicates at each size, and a peer's
TERMS = "x1 + x2 + x3 + x4"
IN_R = [RSCRIPT, PEERS / "candidates.R"]
IN_CAUSALLIB = [os.environ.get("CAUSALLIB_PYTHON", sys.executable), PEERS / "candidates_causallib.py"]
JOBS = {  # the target, the candidate, and each peer's command
    "entropy balancing": (
        "att",
        {"method": "entropy"},
        {"causallib's IPW": [*IN_CAUSALLIB, "weights"], "R's optim": [*IN_R, "entropy"]},
    ),
    "matching": ("att", {"match": {"ratio": 1}}, {"MatchIt": [*IN_R, "match"]}),
    "doubly robust": ("ate", {"outcome": TERMS}, {"causallib": [*IN_CAUSALLIB, "doubly_robust"]}),
}
LEARNERS = {  # the options, the folds and the replicates
    "HistGradientBoostingClassifier": ({"max_iter": 30, "max_depth": 3}, 5, 150),
    "RandomForestClassifier": ({"n_estimators": 30, "min_samples_leaf": 20}, 2, 150),
    "LogisticRegression": ({}, 5, 1500),
}


def measure() -> list[dict]:
    rows = [row for n in SIZES for name, job in JOBS.items() for row in against_peers(name, n, *job)]
    return rows + [against_own_fits(name, *settings) for name, settings in LEARNERS.items()]


def against_peers(name: str, n: int, target: str, candidate: dict, peers: dict) -> list[dict]:
    replicates, of_peer = SIZES[n]
    ours, results = our_run(study(target, candidate, n), replicates, warm_up=replicates // 40)
    (mean,) = results.summary.query(
        "analysis == 'timed' and quantity == 'effect' and measure == 'mean' and subset == 'all'"
    ).itertuples()
    rows = []
    for peer, command in peers.items():
        theirs, their_mean, error = printed(*command, of_peer, n)
        if abs(mean.value - their_mean) > 4 * math.hypot(mean.mcse, error):
            raise RuntimeError(f"{peer} did another job than {name}: {their_mean:.3f}, not {mean.value:.3f}")
        rows.append(
            compared(f"propensity candidate, {name}, n = {n:,}", peer, ours, theirs, 2 if n == N else None)
        )
    return rows


def against_own_fits(learner: str, options: dict, folds: int, replicates: int) -> dict:
    """The whole run against the learner's `fit` and `predict_proba` alone, on data sets of the same kind."""
    candidate = {"learner": learner, "options": options, "folds": folds}
    ours, _ = our_run(study("ate", candidate), replicates, warm_up=2)
    kind, generator, seconds = dict(all_estimators("classifier"))[learner], np.random.default_rng(1), 0.0
    with threadpool_limits(1):  # A second thread's waiting would count as the learner's processor time.
        for _ in range(replicates):
            x = generator.normal(size=(N, 4))
            treated = generator.binomial(1, expit(x @ [0.5, 0.4, -0.3, 0.2] - 1.2))
            for fitted, scored in StratifiedKFold(folds).split(x, treated):
                began = time.process_time()
                kind(**options).fit(x[fitted], treated[fitted]).predict_proba(x[scored])
                seconds += time.process_time() - began
    path = f"propensity candidate, {learner} in {folds} folds"
    return compared(path, "its own fits", ours, seconds / replicates, 1 / 1.1)


def study(target: str, candidate: dict, n: int = N) -> dict:
    given = ", given=a" if target == "att" else ""
    generate = dict.fromkeys(TERMS.split(" + "), "normal(0, 1)")
    generate["a"] = "bernoulli(expit(-1.2 + 0.5*x1 + 0.4*x2 - 0.3*x3 + 0.2*x4))"
    generate["y"] = "normal(a + x1 + x2, 1)"
    return {
        "seed": 1,
        "scenarios": {"n": n},
        "generate": generate,
        "estimands": {"effect": {"definition": f"E(y, a=1{given}) - E(y, a=0{given})"}},
        "weighting": {
            "treatment": "a",
            "target": target,
            "candidates": {"timed": {"fit": TERMS} | candidate},
            "flags": {"imbalance": "max_smd > 0.1"},
        },
    }


if __name__ == "__main__":
    show(measure())
