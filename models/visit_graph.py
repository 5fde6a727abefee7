"""The LKJ prior and the multivariate normal likelihood in a PyMC model."""

import hashlib
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from ..study.language.correlation import as_matrix, cholesky, from_partial, lkj_shapes, visits_of
from ..study.language.functions import Array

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
    inverse, of_correlation = _Inverse()(pt.switch(_outer(seen) > 0, whole, np.eye(visits)))
    precision = inverse * _outer(seen / sd)
    log_determinant = of_correlation + (seen * (2 * pt.log(sd) + np.log(2 * np.pi))).sum(axis=1)

    of_cell = precision[pattern[:, 0].astype("int64")]
    between = (cell_size[:, :, None] * _outer(cell_mean - mean) * of_cell).sum()
    within = (scatter.reshape((scatter.shape[0], visits, visits)) * precision).sum()
    log_likelihood = -((count[:, 0] * log_determinant).sum() + between + within) / 2
    # Each pattern's part of a matrix may be positive definite though the whole is not.
    is_valid = _Inverse()(whole)[1] > -np.inf
    return check_parameters(log_likelihood, sd > 0, is_valid, msg="sd > 0, and corr is positive definite")


def _outer(vectors: Tensor) -> Tensor:
    return vectors[:, :, None] * vectors[:, None, :]


class _Inverse(Op):  # type: ignore[misc]
    """The inverse of each symmetric matrix, and its log determinant: NaN unless it is positive definite.

    As one operation it compiles in the same short time for any number of visits.
    """

    __props__ = ()

    def make_node(self, matrices: Tensor) -> Apply:
        return Apply(self, [matrices], [matrices.type(), pt.vector(shape=matrices.type.shape[:1])])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        (matrices,) = inputs
        pivots = np.diagonal(cholesky(matrices), axis1=1, axis2=2) ** 2
        is_valid = np.isfinite(pivots).all(axis=1)
        outputs[0][0] = np.linalg.inv(np.where(is_valid[:, None, None], matrices, np.eye(matrices.shape[1])))
        outputs[1][0] = np.log(pivots).sum(axis=1)

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        """With W the inverse of A, dW = -W dA W and d log det A = tr(W dA)."""
        inverse = outputs[0]
        of_inverse, of_determinant = (
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        )
        return [of_determinant[:, None, None] * inverse - _product(_product(inverse, of_inverse), inverse)]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return the product of each pair of matrices. They are too small to repay a call of BLAS."""
    return (left[:, :, :, None] * right[:, None]).sum(axis=2)


def _gauss_jordan(matrices: Array) -> tuple[Array, Array]:
    """Invert each matrix by Gauss-Jordan steps, whose pivots multiply to the determinant."""
    count, size, _ = matrices.shape
    inverse, log_determinant = matrices.copy(), np.zeros(count)
    for m in range(count):
        for k in range(size):
            pivot = inverse[m, k, k]
            log_determinant[m] += np.log(pivot) if pivot > 0 else np.nan
            inverse[m, k, k] = 1.0
            for j in range(size):
                inverse[m, k, j] /= pivot
            for i in range(size):
                if i != k:
                    factor, inverse[m, i, k] = inverse[m, i, k], 0.0
                    for j in range(size):
                        inverse[m, i, j] -= factor * inverse[m, k, j]
    return inverse, log_determinant


@register_funcify_and_cache_key(_Inverse)  # type: ignore[untyped-decorator]
def _funcify(op: _Inverse, **_: object) -> tuple[Any, str]:
    compiled = numba.njit(error_model="numpy", no_cpython_wrapper=True)(_gauss_jordan)
    return compiled, hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
