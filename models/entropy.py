"""Entropy balancing of many data sets at once (Hainmueller, 2012).

Among the weights w for one arm that give it the target population's totals of some terms x, those with the
least entropy sum(w log w) have the form w = exp(x'b). The coefficients b minimise the convex function

    f(b) = sum over the arm of exp(x'b) - sum over the target of x'b,

whose gradient is the imbalance. Newton's method with step halving finds them.
"""

from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array
from .designs import Regressions, solve_each, times, total_counts, transposed_times

BALANCED = 1e-12  # the imbalance, in SDs of a term, that counts as none: a hundredth of what is stored as 0
MOST_STEPS = 100  # an ordinary data set needs about 7 steps, and one whose weights tend to 0 about 30
MOST_HALVINGS = 60  # a step can be too long by a factor of 1 / RIDGE, which is about 2^50
RIDGE = 1e-15  # keeps the Hessian invertible where a term is constant in the arm
STILL_FALLING = 0.1  # each Newton step lowers by about 1 a log weight whose limit is minus infinity
CLEARLY_ABOVE = 1e-6  # a difference between log weights that is not rounding


@dataclass(frozen=True)
class Tilt:
    """One arm's weights. `log_weight` is x'b in every row, and `weights` is 0 outside the arm.

    A data set is `balanced` if such weights were found, and is `on_boundary` if it takes weights of 0 to
    balance it. `basis` holds the terms, `target` marks the target population, and `hessian` is that of f.
    """

    log_weight: Array
    weights: Array
    balanced: Array
    on_boundary: Array
    basis: Array
    target: Array
    hessian: Array

    def influence_through_weights(self, influence: Array) -> Array:
        """What each participant adds to an estimate's influence u by moving the coefficients.

        Participant i adds (target_i - w_i) x_i' H^-1 sum_j u_j x_j, where j runs over the arm.
        """
        of_arm = np.where(self.weights > 0, influence, 0.0)
        slopes = solve_each(self.hessian, times(self.basis, of_arm))
        return np.asarray((self.target - self.weights) * transposed_times(self.basis, slopes))


def tilt(terms: Regressions, in_arm: Array, in_target: Array) -> Tilt:
    """The entropy weights of an arm. The orthonormal `terms` must span the constant.

    No weights can balance a data set if, for some b, the target's mean of x'b is above every x'b in the arm.
    The steps of such a data set soon give that proof, which ends them.
    """
    arm, target = terms.counts * in_arm, terms.counts * in_target
    count, width = terms.used.shape
    log_weight = np.log(total_counts(target) / total_counts(arm)) + np.zeros(arm.shape)
    hessian = np.tile(np.eye(width), (count, 1, 1))
    balanced, on_boundary = np.zeros(count, bool), np.zeros(count, bool)

    unsettled = np.flatnonzero(arm.any(1) & target.any(1))
    for _ in range(MOST_STEPS):
        if not len(unsettled):
            break
        which = slice(None) if len(unsettled) == count else unsettled
        basis, of_arm, of_target = terms.basis[which], arm[which], target[which]
        in_this_arm, target_size = of_arm > 0, total_counts(of_target)
        weighted = of_arm * np.exp(np.where(in_this_arm, log_weight[which], 0.0))

        imbalance = times(basis, weighted - of_target)
        curvature = (basis * weighted[:, None]) @ basis.swapaxes(1, 2)
        diagonal = np.arange(width)
        curvature[:, diagonal, diagonal] += np.where(terms.used[which], RIDGE, 1) * target_size
        change = -transposed_times(basis, solve_each(curvature, imbalance))
        change_in_arm = np.where(in_this_arm, change, 0.0)

        is_balanced = (np.abs(imbalance) <= BALANCED * target_size).all(1)
        settled = unsettled[is_balanced]
        balanced[settled], hessian[settled] = True, curvature[is_balanced]
        on_boundary[settled] = change_in_arm[is_balanced].min(1) < -STILL_FALLING

        length = _step_length(weighted, change_in_arm, np.vecdot(of_target, change), ~is_balanced)
        moved = log_weight[which] + length[:, None] * change
        log_weight[which] = moved
        highest_in_arm = np.where(in_this_arm, moved, -np.inf).max(1)
        is_out_of_reach = np.vecdot(of_target, moved) / target_size[:, 0] > highest_in_arm + CLEARLY_ABOVE
        unsettled = unsettled[(length > 0) & ~is_out_of_reach]

    log_weight[~balanced] = 0.0
    weights = np.exp(np.where(arm > 0, log_weight, -np.inf))
    return Tilt(log_weight, weights, balanced, on_boundary, terms.basis, target > 0, hessian)


def _step_length(weighted: Array, change: Array, target_change: Array, is_moving: Array) -> Array:
    """The first of 1, 1/2, 1/4, ... at which f does not rise; 0 if there is none, or no step is wanted.

    A step of length t changes f by sum(w (exp(t change) - 1)) - t target_change. A step that moves no log
    weight by more than 1 always lowers f, so it is taken without a test that rounding could fail.
    """
    length = np.where(is_moving, 1.0, 0.0)
    largest_change = np.abs(change).max(1)
    doubtful = np.flatnonzero(is_moving & (largest_change > 1))
    for _ in range(MOST_HALVINGS):
        if not len(doubtful):
            break
        trial = length[doubtful]
        rise = np.vecdot(weighted[doubtful], np.expm1(trial[:, None] * change[doubtful]))
        doubtful = doubtful[~(rise <= trial * target_change[doubtful])]
        length[doubtful] /= 2
    length[doubtful] = 0.0
    return length
