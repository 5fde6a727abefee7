"""Logistic regression of one data set that is separated, or nearly so.

Beside the knot of a cubic spline a row's margin is the cube of a small gap: 1e-9 of the other margins for a
gap of 1e-3. Such a row decides whether a whole tail is separated, yet it is far inside the tolerance of a
linear programme, and lost in a Hessian. So the likelihood is first maximised by a method that is limited by
rounding alone, and the linear programme is asked only about what that leaves open.

A design has shape `(row, column)`, and `treated` holds 0 and 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..study.language.functions import Array, expit

EPSILON = float(np.finfo(float).eps)
VOID = 16 * EPSILON  # a singular value this small beside the largest is the error of the decomposition
MOST_STEPS = 200  # a separated row's logit grows by 1 a step, and rounding hides its residual near 37
MOST_HALVINGS = 60  # a step can be too long by a factor of 1 / EPSILON, which is 2^52
LONG_STEP = 8.0  # along a direction that errs on nobody, where Newton's own step gains only 1 in the logit
SETTLED = 1e-9  # a change of logit that is not worth another step
NEGLIGIBLE = 1e-30  # a residual whose pull is below that of the least margin that rounding lets through
NEARLY_CERTAIN = 0.05  # a separated row's residual tends to 0; any limit that rounding lets it pass would do
IN_SPAN = 1e-12  # the relative residual of a column that the others give exactly, but for rounding
CLEAR = 1e-6  # a margin that is beyond the linear programme's tolerance of 1e-7


@dataclass(frozen=True)
class Maximum:
    """Where Newton's method ended. The information of the columns `design @ whitening` is the identity."""

    logit: Array
    coefficients: Array
    whitening: Array
    converged: bool


def facing_outwards(design: Array, continued: Mapping[int, Array]) -> tuple[Array, Array]:
    """A design of the same span whose truncated powers face the nearer end, and M such that it is `design @
    M`.

    `continued` gives such columns without their truncation: (x - k)^3 for max(x - k, 0)^3. The difference
    between the two is a truncated power that faces the other way. It is exact, whereas making it from x, x^2
    and x^3 loses the margin of a row beside the knot. It replaces its column if it has fewer rows that are
    not 0, and if the untruncated columns span the continued one.
    """
    outwards, mixing = design.copy(), np.eye(design.shape[1])
    untruncated = [position for position in range(design.shape[1]) if position not in continued]
    lengths = _column_lengths(design[:, untruncated])
    basis = design[:, untruncated] / lengths
    for position, column in continued.items():
        mirrored = design[:, position] - column
        if np.count_nonzero(mirrored) >= np.count_nonzero(design[:, position]):
            continue
        slopes = np.linalg.lstsq(basis, column)[0]
        if np.linalg.norm(column - basis @ slopes) <= IN_SPAN * np.abs(slopes).sum():
            outwards[:, position] = mirrored
            mixing[untruncated, position] = -slopes / lengths
    return outwards, mixing


def maximise(design: Array, treated: Array, counts: Array, rank: int, long_step: float = 1.0) -> Maximum:
    """Maximise the likelihood by Newton's method with step halving, until the gradient is rounding error.

    With W = counts p (1 - p) and the singular value decomposition W^(1/2) X = U S V', the information of the
    columns Z = X V / S is the identity. Newton's step is therefore the gradient, Z' (counts (y - p)), and the
    Hessian, which would square the condition number, is never formed. A component of the gradient is left
    out once it is below its rounding error, EPSILON times the root sum of squares of its terms.

    Under separation the probabilities converge although the coefficients do not. A step that errs on nobody
    may be lengthened to `long_step`, which gets there sooner but can overshoot a distant optimum.
    """
    kept = _independent_columns(design, rank)
    signed = design[:, kept] * (2 * treated - 1)[:, None]
    magnitudes = np.abs(signed)
    margin = np.zeros(len(design))  # the logit of the arm that was taken
    coefficients = np.zeros(design.shape[1])
    converged = False
    for _ in range(MOST_STEPS):
        residual = expit(-margin)
        whitening, _ = _whitening(signed * np.sqrt(counts * residual * expit(margin))[:, None])
        whitened, pull = signed @ whitening, counts * residual
        gradient = pull @ whitened
        rounding = EPSILON * np.linalg.norm((magnitudes * pull[:, None]) @ np.abs(whitening), axis=0)
        step = np.where(np.abs(gradient) > rounding, gradient, 0.0)
        change = whitened @ step
        is_separating = change.max() > 0.5 and change.min() > -CLEAR
        length = _step_length(margin, change, counts, long_step if is_separating else 1.0)
        margin = margin + length * change
        coefficients[kept] += length * (whitening @ step)
        converged = bool(np.all((np.abs(change) < SETTLED) | (residual < NEGLIGIBLE)))
        if converged or length == 0:
            break
    padded = np.zeros((design.shape[1], design.shape[1]))
    padded[kept, : whitening.shape[1]] = whitening
    return Maximum(margin * (2 * treated - 1), coefficients, padded, converged)


def separated_rows(design: Array, treated: Array, rank: int) -> Array:
    """Which rows some direction of the coefficients predicts perfectly, while it errs on none.

    A row that keeps a residual at the likelihood's supremum is not separated, so a separating direction is
    in the null space of all such rows. The other rows are projected on that space and scaled to unit length,
    which keeps the sign of every margin and makes the smallest as plain as the largest.
    """
    sign = 2 * treated - 1
    margin = sign * maximise(design, treated, np.ones(len(design)), rank, LONG_STEP).logit
    if (margin > 1).all():  # the fit is itself a direction that separates everyone
        return np.ones(len(design), bool)
    nearly_certain = expit(-margin) < NEARLY_CERTAIN
    signed = design[:, _independent_columns(design, rank)] * sign[:, None]
    signed = signed / _column_lengths(signed)
    overlapping, doubtful = signed[~nearly_certain], signed[nearly_certain]

    whitening, null_space = _whitening(overlapping)
    projected = doubtful @ null_space
    # The null space is off by VOID in the overlapping rows, and by more in a row that extrapolates them.
    extrapolation = np.linalg.norm(doubtful @ whitening, axis=1, keepdims=True)
    rounding = VOID * (np.abs(doubtful) @ np.abs(null_space) + extrapolation)
    projected[np.abs(projected) <= rounding] = 0
    projected /= _column_lengths(projected)
    projected /= _column_lengths(projected.T)[:, None]

    separated = np.zeros(len(design), bool)
    if projected.any():
        separated[nearly_certain] = _positive_margins(projected)
    return separated


def _positive_margins(signed: Array) -> Array:
    """The rows x that have x'b > 0 for some b with no x'b < 0.

    The linear programme maximises the mean of x'b over |b| <= 1. Its optimum may leave some separable rows
    at 0, so it is solved again for those that are left.
    """
    from scipy.optimize import linprog

    positive = np.zeros(len(signed), bool)
    while signed[~positive].any():
        rest = signed[~positive]
        best = linprog(-rest.mean(0), A_ub=-rest, b_ub=np.zeros(len(rest)), bounds=(-1, 1))
        if not best.success or (rest @ best.x).max() <= CLEAR:
            break
        positive[~positive] = rest @ best.x > CLEAR
    return positive


def _step_length(margin: Array, change: Array, counts: Array, length: float) -> float:
    """`length`, halved until the step raises the deviance by no more than rounding; or else 0."""
    deviance = counts @ np.logaddexp(0, -margin)
    for _ in range(MOST_HALVINGS):
        if counts @ np.logaddexp(0, -margin - length * change) <= deviance * (1 + VOID):
            return length
        length /= 2
    return 0.0


def _whitening(matrix: Array) -> tuple[Array, Array]:
    """V / S for the directions in which U S V' = `matrix` varies, and a basis of the other directions.

    The columns are scaled first, since each has a rounding error in proportion to its own size.
    """
    rows, columns = matrix.shape
    lengths = _column_lengths(matrix)
    _, singular_values, directions = np.linalg.svd(matrix / lengths, full_matrices=rows < columns)
    rank = np.count_nonzero(singular_values > VOID * singular_values.max(initial=0))
    directions = (directions / lengths).T
    return directions[:, :rank] / singular_values[:rank], directions[:, rank:]


def _independent_columns(design: Array, rank: int) -> Array:
    """The positions of `rank` columns that span the design, by QR decomposition with pivoting."""
    from scipy.linalg import qr

    if rank == design.shape[1]:
        return np.arange(rank)
    _, pivots = qr(design / _column_lengths(design), mode="r", pivoting=True)
    return np.asarray(np.sort(pivots[:rank]))


def _column_lengths(matrix: Array) -> Array:
    """The Euclidean length of each column, and 1 for a column of zeros."""
    lengths = np.linalg.norm(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1.0)
