"""Seconds per maximum likelihood fit, against R's `coxph`, `glm` and `lm`.

`RSCRIPT` names an Rscript that has survival. Every figure is CPU time on one core. Ours includes generating
the data, the pre-flight, storing and summarising; R's is that of the fit and its covariance alone.
"""

from timing import PEERS, RSCRIPT, compared, our_run, printed, show

VAGUE = "normal(0, 10)"
TIMES = {
    "death": "exponential(0.06*exp(-0.35*arm))",
    "lost": "uniform(10, 40)",
    "died": "death <= lost",
    "time": "minimum(death, lost)",
}
COX = {"time": "cox(effect*arm, event=died)"}
# The lines that generate each job's outcome, its model but for `effect`, and the peer.
JOBS = {
    "cox": (TIMES, COX, "coxph"),
    "cox-tied-stratified": (
        TIMES
        | {
            "time": "floor(minimum(death, lost))",
            "x": "normal(0, 1)",
            "site": "categorical([0.5, 0.3, 0.2])",
        },
        {"slope": VAGUE, "time": "cox(effect*arm + slope*x, event=died, strata=site)"},
        "coxph",
    ),
    "logistic": (
        {"x": "normal(0, 1)", "y": "bernoulli(expit(0.5*x - 0.35*arm))"},
        {"a": VAGUE, "slope": VAGUE, "y": "bernoulli(expit(a + effect*arm + slope*x))"},
        "glm",
    ),
    "linear": (
        {"x": "normal(0, 1)", "y": "normal(0.5*x - 0.35*arm, 1)"},
        {"a": VAGUE, "slope": VAGUE, "sd": "half_normal(1)", "y": "normal(a + effect*arm + slope*x, sd)"},
        "lm",
    ),
}
CASES = [
    ("cox", 50),
    ("cox", 500),
    ("cox", 5000),
    ("cox-tied-stratified", 500),
    ("logistic", 500),
    ("linear", 500),
]
PARTICIPANTS = 2_500_000  # in all the replicates of one of our runs; R's has a twentieth as many


def measure() -> list[dict]:
    rows = []
    for job, n in CASES:
        ours, results = our_run(study(job, n), PARTICIPANTS // n)
        theirs, their_se = printed(RSCRIPT, PEERS / "likelihood.R", job, n, PARTICIPANTS // 20 // n)
        our_se = results.summary.query("quantity == 'effect' and measure == 'model_se'").value.iloc[0]
        if abs(our_se / their_se - 1) > 0.03:
            raise RuntimeError(f"R did another job: its SE is {their_se}, and ours is {our_se}")
        target = 3 if (job, n) == ("cox", 500) else None
        rows.append(compared(f"{job}, {n:,} participants", JOBS[job][2], ours, theirs, target))
    return rows


def study(job: str, n: int) -> dict:
    outcome, model, _ = JOBS[job]
    return {
        "seed": 1,
        "scenarios": {"n": n},
        "generate": {"arm": "allocate(1, 1)"} | outcome,
        "estimands": {"effect": -0.35},
        "analyses": {"main": {"estimator": "maximum_likelihood", "model": {"effect": VAGUE} | model}},
    }


if __name__ == "__main__":
    show(measure())
