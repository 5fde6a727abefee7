"""The table of `sbc.csv`: a test of each quantity's ranks for uniformity, with its verdict and its power."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from arviz_stats.base import array_stats

from .calibration import Ranked, Subject, Untestable

ALPHA = 0.01  # the chance that any quantity of a right study fails
POWER = 0.8
# The test of uniformity needs this many times the shift that a z test would. Found by simulating normal
# shifts, for 20 to 2,000 replicates and levels from 0.01 to 0.0001.
SHIFT_OVER_Z_TEST = 1.15
WEAK_BEYOND = 0.25  # posterior SDs; a pass that could miss a larger shift says so in its note
MOST_FAILED = 0.1  # if a larger share of the replicates has no rank, the rest may be a biased selection


@dataclass(frozen=True)
class UniformityTest:
    """One row of `sbc.csv`."""

    scenario: str
    analysis: str
    engine: str = ""
    quantity: str = ""
    p_value: float = math.nan
    adjusted_p: float = math.nan
    verdict: str = "not tested"
    detectable_shift: float = math.nan
    used: int = 0
    attempted: int = 0
    failed: int = 0
    not_converged: int = 0
    note: str = ""


def uniformity_tests(outcomes: Mapping[Subject, Ranked | Untestable]) -> list[UniformityTest]:
    """A test for each quantity of each model, and one row for a model that cannot be tested."""
    tests: list[UniformityTest] = []
    for subject, outcome in outcomes.items():
        if isinstance(outcome, Untestable):
            tests.append(UniformityTest(subject.scenario, subject.analysis, note=outcome.reason))
        else:
            tests += _unadjusted_tests(subject, outcome)
    family_size = sum(1 for test in tests if test.used)
    return [_judged(test, family_size) if test.attempted else test for test in tests]


def power_in_words(tests: Sequence[UniformityTest]) -> str:
    """What the weakest of these tests can detect, and the replicates that would make it a strong one."""
    made = [test for test in tests if test.used]
    if not made:
        return "No replicate gave a rank, so nothing could be detected."
    weakest = max(made, key=lambda test: test.detectable_shift)
    words = (
        f"With {weakest.used:,} replicates, a posterior that is off by {weakest.detectable_shift:.2f} of "
        "its SD is "
        f"caught {POWER:.0%} of the time, and a smaller error may pass."
    )
    if weakest.detectable_shift > WEAK_BEYOND:
        words += f" To catch {WEAK_BEYOND} SD takes {_replicates_needed(len(made)):,} replicates."
    return words


def _unadjusted_tests(subject: Subject, ranked: Ranked) -> Iterator[UniformityTest]:
    """ArviZ's test of each quantity. A fit that did not converge stays in, as it does in a run's figures."""
    fits = ranked.ranks.fits
    causes = Counter(problem.cause for problem in fits.problems[~fits.converged])
    for label, ranks in ranked.ranks.ranks.items():
        known = ranks[~np.isnan(ranks)]
        yield UniformityTest(
            scenario=subject.scenario,
            analysis=subject.analysis,
            engine=ranked.engine,
            quantity=label,
            p_value=float(array_stats.uniformity_test(known)[0]) if len(known) else math.nan,
            used=len(known),
            attempted=len(fits),
            failed=int(fits.failed.sum()),
            not_converged=int((~fits.converged & ~fits.failed).sum()),
            note="; ".join(f"{cause} ({count})" for cause, count in causes.most_common()),
        )


def _judged(test: UniformityTest, family_size: int) -> UniformityTest:
    """The test with Bonferroni's adjustment, min(1, m p) among m tests, its verdict, and its power."""
    if not test.used:
        return replace(test, verdict="inconclusive")
    adjusted_p = min(test.p_value * family_size, 1.0)
    if test.used < (1 - MOST_FAILED) * test.attempted:
        verdict = "inconclusive"
    else:
        verdict = "fails" if adjusted_p < ALPHA else "passes"
    shift_at_one = _shift_at_one_replicate(family_size)
    shift, note = shift_at_one / math.sqrt(test.used), test.note
    if verdict == "passes" and shift > WEAK_BEYOND:
        caution = (
            f"low power: a posterior off by less than {shift:.2f} SD may pass, "
            f"and {WEAK_BEYOND} SD needs {_replicates_needed(family_size):,} replicates"
        )
        note = f"{caution}; {note}" if note else caution
    return replace(test, adjusted_p=adjusted_p, verdict=verdict, detectable_shift=shift, note=note)


def _replicates_needed(tests: int) -> int:
    """The replicates at which the detectable shift, which falls as 1/sqrt(replicates), is `WEAK_BEYOND`."""
    return math.ceil((_shift_at_one_replicate(tests) / WEAK_BEYOND) ** 2)


def _shift_at_one_replicate(tests: int) -> float:
    """The shift of a posterior, in its SDs, that is caught with probability `POWER`, times sqrt(replicates).

    For a z test it is z(1 - level/2) + z(power), where the level is `ALPHA` over the number of tests.
    """
    quantile = NormalDist().inv_cdf
    return SHIFT_OVER_Z_TEST * (quantile(1 - ALPHA / tests / 2) + quantile(POWER))
