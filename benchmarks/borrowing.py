"""Seconds to fit a prior to history, and for one trial of an analysis that refits a propensity score.

`RSCRIPT` names an Rscript that has rstanarm and survival. Every figure is CPU time on one core, in a fresh
process and without imports or compilation. Ours for a trial includes the pre-flight, the diagnostics of the
candidate and of the oracle, storing and summarising.
"""

import sys
import time

from timing import PEERS, RSCRIPT, compared, our_run, printed, show

from calibrant.simulate.planning import make_plans

# Participants, our replicates and R's.
SIZES = [(300, 10_000, 500), (1_000, 5_000, 500), (10_000, 500, 50)]
PEER_DRAWS = 40_000  # rstanarm's; they leave its prior with a larger Monte Carlo error than ours may have
ANALYSES = {
    "cox": {
        "estimator": "maximum_likelihood",
        "model": {"b": "normal(0, 1)", "time": "cox(b*a, event=died, weight=weight)"},
        "decisions": {"success": "high(b) < 0"},
    },
    "strata": {
        "model": {
            "external": "count(a == 0 and stratum == [0, 1, 2, 3, 4])",
            "p": "beta(1, 1, size=5)",
            "died": "bernoulli(p[stratum], weight=where(a, 1, 8/external[stratum]))",
            "b": "total(p)/5",
        },
        "decisions": {"success": "P(b < 0.7) > 0.975"},
    },
}
PATHS = {
    "cox": ("weighted Cox model with sandwich errors", "glm and coxph"),
    "strata": ("propensity-stratified power prior", "glm and 4,000 draws in R"),
}


def measure() -> list[dict]:
    ours, mean = printed(sys.executable, __file__, "history", 0, 0)
    theirs, their_mean = printed(RSCRIPT, PEERS / "borrowing.R", "history", 0, PEER_DRAWS)
    if abs(mean - their_mean) > 0.005:
        raise RuntimeError(f"rstanarm did another job: its mean is {their_mean}, and ours {mean}")
    rows = [compared("a prior from six trials", f"rstanarm, {PEER_DRAWS:,} draws", ours, theirs)]
    for job, (path, peer) in PATHS.items():
        for n, replicates, their_replicates in SIZES:
            ours, se = printed(sys.executable, __file__, job, n, replicates)
            theirs, their_se = printed(RSCRIPT, PEERS / "borrowing.R", job, n, their_replicates)
            if abs(se / their_se - 1) > 0.03:
                raise RuntimeError(f"R did another job: its standard error is {their_se}, and ours {se}")
            rows.append(compared(f"{path}, {n:,} participants", peer, ours, theirs))
    return rows


def with_history(responders: list[int]) -> dict:
    model = {
        "mu": "normal(0, 2)",
        "spread": "exponential(2)",
        "theta": "normal(mu, spread, size=6)",
        "responders": f"binomial([60, 120, 45, 90, 150, 80], expit(theta), observed={responders})",
        "next": "normal(mu, spread)",
        "rate": "expit(next)",
    }
    return {
        "seed": 1,
        "scenarios": {"n": 30},
        "generate": {"y": "bernoulli(0.3)"},
        "estimands": {"p": 0.3},
        "priors": {"history": {"model": model, "of": "rate", "as": "beta"}},
        "analyses": {"borrowing": {"model": {"p": "prior(history)", "y": "bernoulli(p)"}}},
    }


def weighted(job: str, n: int) -> dict:
    candidate = {"fit": "x1 + x2 + x3"} | ({"trim": "treated", "strata": 5} if job == "strata" else {})
    return {
        "seed": 1,
        "scenarios": {"n": n},
        "generate": {
            **dict.fromkeys(("x1", "x2", "x3"), "normal(0, 1)"),
            "a": "bernoulli(expit(-1 + 0.3*(x1 + x2 + x3)))",
            "death": "exponential(exp(0.3*(x1 + x2)))",
            "time": "minimum(death, 1)",
            "died": "death <= 1",
        },
        "estimands": {"b": 0 if job == "cox" else 0.67},
        "weighting": {"treatment": "a", "target": "att", "candidates": {"membership": candidate}},
        "analyses": {job: ANALYSES[job] | {"weighting": "membership"}},
    }


def our_job(job: str, n: int, replicates: int) -> tuple[float, float]:
    """Return the seconds, and the prior's mean or the analysis's mean standard error."""
    if job == "history":
        make_plans(with_history([18, 40, 11, 30, 40, 25]))  # other data, to compile the model
        began = time.process_time()
        study, _ = make_plans(with_history([17, 41, 10, 31, 39, 26]))
        return time.process_time() - began, study.priors["history"].fitted.figures[0].mixture
    seconds, results = our_run(weighted(job, n), replicates)
    figures = results.summary.query("analysis == @job and subset == 'all' and measure == 'model_se'")
    return seconds, figures.value.iloc[0]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*our_job(sys.argv[1], *map(int, sys.argv[2:])))
    else:
        show(measure())
