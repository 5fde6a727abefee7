"""`trim:`: leaving out those whose score is beyond two limits, or beyond the scores of one arm."""

import numpy as np

from ....diagnostics.balance import FIT_RESIDUE
from ....results.problems import FitProblem
from ....study.language.functions import Array
from .rows import ARMS, NO_OVERLAP, Findings, WeightedRows, note
from .scores import Scored


def untrimmed(
    rows: WeightedRows, scores: Scored, trim: tuple[float, float] | str, findings: Findings
) -> Array:
    """Mark the rows whose score is within the limits, or on one. The score is not fitted again to them."""
    score = scores.score
    if isinstance(trim, str):
        in_arm = rows.present & (scores.treated == (1 if trim == "treated" else 0))
        low = np.where(in_arm, score, np.inf).min(1, keepdims=True)
        high = np.where(in_arm, score, -np.inf).max(1, keepdims=True)
    else:
        low, high = np.array(trim)
    within = rows.present & (score >= low - FIT_RESIDUE) & (score <= high + FIT_RESIDUE)
    for arm, members in ARMS.items():
        none_left = ~(within & (scores.treated == arm)).any(1)
        note(findings.failed, none_left, FitProblem(NO_OVERLAP, f"trimming leaves none of {members}"))
    return np.asarray(within)
