"""`method: entropy`: weights that give each arm the target population's mean of every term."""

import numpy as np

from ....models.designs import orthonormal, stacked
from ....models.entropy import Tilt, tilt
from ....results.problems import FitProblem
from ....study.language.expression import Name
from ....study.language.functions import Array
from ....study.weighting import TreatmentModel
from .rows import ARMS, NO_BALANCE, TARGET_ARM, Findings, WeightedRows, in_target, note


def entropy_tilts(
    rows: WeightedRows, step: TreatmentModel, target: str, findings: Findings
) -> dict[int, Tilt]:
    """The weights, by arm, of each arm that is not itself the target. They sum to the target's size."""
    treated = rows.column(Name(step.treatment))
    terms = orthonormal(stacked(rows.columns(step.design or {}), rows.counts.shape), treated, rows.counts)
    tilts = {}
    for arm, members in ARMS.items():
        if arm == TARGET_ARM.get(target):
            continue
        tilts[arm] = tilt(terms, treated == arm, in_target(treated, target))
        out_of_reach = f"no weights give {members} the target population's mean of every term"
        note(findings.failed, ~tilts[arm].balanced, FitProblem(NO_BALANCE, out_of_reach))
        findings.note_separation(tilts[arm].on_boundary, f"balance needs a weight of 0 for some of {members}")
    findings.note_singular(~terms.used.all(1), f"the model of `{step.treatment}`")
    return tilts


def entropy_logit(tilts: dict[int, Tilt]) -> Array:
    """The score that the weights imply: a control's weight over a like treated one's is the odds of
    treatment.
    """
    of_control, of_treated = (tilts[arm].log_weight if arm in tilts else 0.0 for arm in (0, 1))
    return np.asarray(of_control - of_treated)
