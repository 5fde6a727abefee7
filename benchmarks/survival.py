"""Seconds for one trial of an event-driven log-rank design, against rpact's `getSimulationSurvival`.

`RSCRIPT` names an Rscript that has rpact. Every figure is CPU time on one core, in a fresh process and
without imports. Ours includes the pre-flight, storing and summarising.
"""

import sys

from timing import PEERS, RSCRIPT, compared, our_run, printed, show

# Participants, replicates of each of two scenarios, and the target for the ratio of the times.
SIZES = [(500, 20_000, 2), (500, 1_000, None), (100, 20_000, None), (5_000, 2_000, None)]


def measure() -> list[dict]:
    rows = []
    for n, replicates, target in SIZES:
        ours, power, duration = printed(sys.executable, __file__, n, replicates)
        theirs, their_power, their_duration = printed(RSCRIPT, PEERS / "survival.R", n, replicates)
        if abs(power - their_power) > 3 / replicates**0.5 or abs(duration / their_duration - 1) > 0.05:
            raise RuntimeError(f"rpact did another job: its power is {their_power}, and ours {power}")
        path = f"log-rank design, {n:,} participants, {2 * replicates:,} trials"
        rows.append(compared(path, "rpact", ours, theirs, target))
    return rows


def study(n: int) -> dict:
    success = "logrank(time, died, arm) < -obrien_fleming(0.025)"
    return {
        "seed": 21,
        "scenarios": {"n": n, "hr": [1, 0.7]},
        "generate": {
            "entry": "accrue(over=20)",
            "arm": "allocate(1, 1)",
            "death": "exponential(log(2)/12 * hr^arm)",
            "lost": "exponential(-log(0.95)/12)",
            "time": "minimum(death, lost)",
            "died": "death <= lost",
        },
        "timing": {"entry": "entry", "events": {"time": "died"}},
        "analyses": {"logrank": {}},
        "looks": [{"at": ["6*n/25", "12*n/25"], "counting": "died", "success": success}],
        "end": {"at": "18*n/25", "counting": "died"},
        "decisions": {"success": success},
        "outputs": {"deaths": "count(died)"},
    }


def our_job(n: int, replicates: int) -> tuple[float, float, float]:
    """Return the seconds for one trial, and the power and the mean duration at a hazard ratio of 0.7."""
    seconds, results = our_run(study(n), replicates)
    figures = results.summary.query("hr == 0.7 and subset == 'all'").set_index(["quantity", "measure"]).value
    return seconds, figures["success", "rate"], figures["duration", "mean"]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*our_job(*map(int, sys.argv[1:])))
    else:
        show(measure())
