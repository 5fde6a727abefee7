"""The LKJ prior and the multivariate normal likelihood in a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from ..study.language.correlation import as_matrix, from_partial, lkj_shapes, visits_of

type Tensor = Any


def partial_name(correlation: str) -> str:
    """Return the name of the free variable behind an LKJ prior: (1 + z)/2, for partial correlations z."""
    return f"partial {correlation}"


def lkj_variable(name: str, eta: Tensor, pairs: int, transformed: bool) -> Tensor:
    """Add an LKJ prior to the current model, and return its pairs with shape `(1, pair)`."""
    visits = visits_of(pairs)
    assert visits
    shapes = lkj_shapes(eta, visits)
    transform = {} if transformed else {"default_transform": None}
    halves = pm.Beta(partial_name(name), shapes, shapes, shape=(pairs,), **transform)
    return pm.Deterministic(name, from_partial(pt, 2 * halves - 1, visits)).reshape((1, pairs))


def multi_normal_log_likelihood(
    cell_mean: Tensor,
    cell_size: Tensor,
    mean: Tensor,
    sd: Tensor,
    correlation: Tensor,
    correlation_length: int,
    seen: Tensor,
    count: Tensor,
    scatter: Tensor,
    pattern: Tensor,
) -> Tensor:
    """Return the log likelihood of the visits that were seen, from the sums that `visit_slots` describes.

    Integrating a visit out of a normal vector only removes its row and column of the covariance. Here they
    become those of the identity matrix, so that every pattern's matrix has the same size.
    """
    visits = seen.type.shape[1]
    whole = as_matrix(pt, correlation, correlation_length, visits)
    inverse, pivots = _swept(pt.switch(_outer(seen) > 0, whole, np.eye(visits)), visits)
    precision = inverse * _outer(seen / sd)
    log_determinant = (pt.log(pivots) + seen * (2 * pt.log(sd) + np.log(2 * np.pi))).sum(axis=1)

    of_cell = precision[pattern[:, 0].astype("int64")]
    between = (cell_size[:, :, None] * _outer(cell_mean - mean) * of_cell).sum()
    within = (scatter.reshape((scatter.shape[0], visits, visits)) * precision).sum()
    log_likelihood = -((count[:, 0] * log_determinant).sum() + between + within) / 2
    # Each pattern's part of a matrix may be positive definite though the whole is not.
    return check_parameters(log_likelihood, sd > 0, _swept(whole, visits)[1] > 0)


def _outer(vectors: Tensor) -> Tensor:
    return vectors[:, :, None] * vectors[:, None, :]


def _swept(matrices: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the inverse of each symmetric matrix, and its pivots, by the sweep operator.

    With a_k the kth column and e_k the kth unit vector, sweep k subtracts (a_k - e_k)(a_k - e_k)' / a_kk.
    What is left after all of them is 2 I less the inverse. The pivots a_kk multiply to the determinant, and
    are all positive exactly if the matrix is positive definite.
    """
    identity, pivots = np.eye(size), []
    for k in range(size):
        column = matrices[:, k]
        pivots.append(column[:, k])
        matrices = matrices - _outer(column - identity[k]) / pivots[-1][:, None, None]
    return 2 * identity - matrices, pt.stack(pivots, axis=1)
