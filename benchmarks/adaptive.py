"""Seconds for one adaptive trial: three arms against rpact's event-driven trial, and a platform by its looks.

`RSCRIPT` names an Rscript that has rpact. Every figure is CPU time on one core, in a fresh process and
without imports. Ours includes the pre-flight, storing and summarising.
"""

import sys
from pathlib import Path

from timing import PEERS, RSCRIPT, compared, our_run, printed, show

RESPONSE_ADAPTIVE = Path(__file__).parents[1] / "tests" / "studies" / "response-adaptive.yaml"
MOST_TIMES_RPACT = 4.5
PLATFORM_REPLICATES = 2_000


def measure() -> list[dict]:
    rows = []
    for replicates, target in ((10_000, 1 / MOST_TIMES_RPACT), (1_000, None)):
        (ours,) = printed(sys.executable, __file__, replicates)
        theirs = printed(RSCRIPT, PEERS / "survival.R", 500, 10_000)[0]
        path = f"response-adaptive, 3 arms, 18 looks, {2 * replicates:,} trials"
        rows.append(compared(path, "rpact's event-driven trial", ours, theirs, target))

    def platform_seconds(looks: int, n: int) -> float:
        return printed(sys.executable, __file__, PLATFORM_REPLICATES, looks, n)[0]

    ours, path = platform_seconds(40, 2000), "platform, 10 arms, 40 looks, 2,000 participants"
    rows.append(compared(path, "4 times 10 looks", ours, 4 * platform_seconds(10, 2000), 1))
    rows.append(compared(path, "4 times 10 looks and 500 participants", ours, 4 * platform_seconds(10, 500)))
    return rows


def platform(looks: int, n: int) -> dict:
    """No rule stops it, so that every trial has every look."""
    best = "P(p == largest(p, among=open))"
    return {
        "seed": 26,
        "scenarios": {"n": n, "rates": [[0.25 + 0.01 * arm for arm in range(10)]]},
        "state": {"open": [1] * 10, "share": [0.1] * 10},
        "generate": {"arm": "categorical(share)", "y": "bernoulli(rates[arm])"},
        "estimands": {"p": "rates"},
        "analyses": {"plan": {"model": {"p": "beta(1, 1, size=10)", "y": "bernoulli(p[arm])"}}},
        "looks": [
            {
                "at": {"from": n // looks, "to": n, "by": n // looks},
                "update": {
                    "open": f"open and {best} > 0.002",
                    "share": f"shares({best}, among=open, at_least=0.05)",
                },
            }
        ],
        "outputs": {"per_arm": f"count(arm == {list(range(10))})"},
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        count, *design = map(int, sys.argv[1:])
        print(our_run(platform(*design) if design else RESPONSE_ADAPTIVE, count)[0])
    else:
        show(measure())
