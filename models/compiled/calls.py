"""Loops that call a compiled log density many times, without returning to Python in between."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...study.language.functions import Array
from .kernel import Loaded

_jit: Any = numba.njit(cache=True, error_model="numpy", no_cfunc_wrapper=True)
_inner: Any = numba.njit(
    error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True
)  # not for Python
MOST_STEPS = 200
MOST_ROUNDS = 6
SETTLED = 1e-5  # twice the rise that a Newton step would bring, below which a climb has arrived


def densities(loaded: Loaded, points: Array) -> tuple[Array, Array]:
    """The log density and its gradient at each row of `points`; -inf where the point is invalid."""
    return _densities(loaded.density.address, loaded.table, np.ascontiguousarray(points))  # type: ignore[no-any-return]


def expand(loaded: Loaded, points: Array) -> Array:
    """The model's recorded variables, joined, at each row of `points`."""
    out = np.empty((len(points), sum(loaded.sizes.values())))
    _expand(loaded.expand.address, loaded.table, np.ascontiguousarray(points), out)
    return out


def climb(loaded: Loaded, starts: Array, inverse: Array) -> tuple[Array, Array, Array]:
    """BFGS from each start: the points reached, their log densities (-inf unless at a mode) and curvatures.

    `inverse` is a first guess at the inverse of minus the Hessian, and the curvatures are better ones.
    """
    points, inverses = starts.copy(), np.repeat(inverse[None], len(starts), axis=0)
    return points, _climb(loaded.density.address, loaded.table, points, inverses), inverses


def settle(loaded: Loaded, start: Array) -> tuple[Array, float, Array]:
    """Climb to a mode, whatever the units of the parameters: BFGS, restarted from the Hessian until it stays.

    Gives the point reached, its log density (-inf unless it is a mode) and the inverse of minus the Hessian.
    """
    points, inverses = start[None].copy(), np.empty((1, len(start), len(start)))
    steps = 1e-4 * (1 + np.abs(start))
    for _ in range(MOST_ROUNDS):
        before = points[0].copy()
        is_concave = _curvature(loaded.density.address, loaded.table, before, steps, inverses[0])
        height = _climb(loaded.density.address, loaded.table, points, inverses)[0]
        if (points[0] == before).all():
            return points[0], height if is_concave else -np.inf, inverses[0]
    return points[0], -np.inf, inverses[0]


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` on a tuple of 64-bit integers and addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], position) for position in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(64), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int64(address, arguments), generate


@numba.njit(cache=True, error_model="numpy", _nrt=False)  # type: ignore[untyped-decorator]
def density_at(address: int, table: Array, x: Array, gradient: Array, logp: Array) -> float:
    """For compiled callers: the log density at `x`, or -inf. It fills `gradient`, and `logp` is scratch."""
    status = _call(
        address, (len(x), x.ctypes.data, gradient.ctypes.data, logp.ctypes.data, table.ctypes.data)
    )
    return -np.inf if status else float(logp[0])


@_jit  # type: ignore[untyped-decorator]
def _densities(address: int, table: Array, points: Array) -> tuple[Array, Array]:
    logp, gradients = np.empty(len(points)), np.empty(points.shape)
    for i in range(len(points)):
        logp[i] = density_at(address, table, points[i], gradients[i], logp[i:])
    return logp, gradients


@_jit  # type: ignore[untyped-decorator]
def _expand(address: int, table: Array, points: Array, out: Array) -> None:
    for i in range(len(points)):
        if _call(
            address,
            (points.shape[1], out.shape[1], points[i].ctypes.data, out[i].ctypes.data, table.ctypes.data),
        ):
            out[i] = np.nan


@_inner  # type: ignore[untyped-decorator]
def _largest(vector: Array) -> float:
    """The largest absolute value. NumPy's way would take a third of the time of compiling `_climb`."""
    largest = 0.0
    for value in vector:
        largest = max(largest, abs(value))
    return largest


@_inner  # type: ignore[untyped-decorator]
def _times(matrix: Array, vector: Array, out: Array) -> float:
    """Put the product in `out`, and give the quadratic form."""
    form = 0.0
    for i in range(len(vector)):
        out[i] = 0.0
        for j in range(len(vector)):
            out[i] += matrix[i, j] * vector[j]
        form += out[i] * vector[i]
    return form


@_jit  # type: ignore[untyped-decorator]
def _climb(address: int, table: Array, points: Array, inverses: Array) -> Array:
    count, size = points.shape
    heights, scratch = np.full(count, -np.inf), np.empty(1)
    gradient, step, trial, change, image = (
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty(size),
    )
    for start in range(count):
        x, inverse = points[start], inverses[start]
        height = density_at(address, table, x, gradient, scratch)
        for _ in range(MOST_STEPS if height > -np.inf else 0):
            rise = _times(inverse, gradient, step)
            if rise < SETTLED:
                heights[start] = height
                break
            length, reached = min(1.0, (3 + _largest(x)) / _largest(step)), -np.inf
            for _ in range(60):
                for i in range(size):
                    trial[i] = x[i] + length * step[i]
                reached = density_at(address, table, trial, change, scratch)
                if reached >= height + 1e-4 * length * rise:
                    break
                length *= max(0.1, 0.5 * length * rise / (length * rise + height - reached))
            if not reached > height:
                break
            height, curvature = reached, 0.0
            for i in range(size):
                x[i], step[i] = trial[i], length * step[i]
                gradient[i], change[i] = change[i], gradient[i] - change[i]
                curvature += step[i] * change[i]
            if not curvature > 0:  # not concave here: stride further, lest the climb crawl
                inverse *= 2.0
            else:
                factor = 1 + _times(inverse, change, image) / curvature
                for i in range(size):
                    for j in range(size):
                        inverse[i, j] += (
                            factor * step[i] * step[j] - image[i] * step[j] - step[i] * image[j]
                        ) / curvature
    return heights


@_jit  # type: ignore[untyped-decorator]
def _curvature(address: int, table: Array, x: Array, steps: Array, inverse: Array) -> bool:
    """Put the inverse of minus the Hessian in `inverse`, and say whether the density is concave at `x`.

    The Hessian is a forward difference of gradients. Each of `steps` is adjusted until it is near a
    thousandth of its parameter's conditional SD. Where the density is not concave, the diagonal is raised
    until the matrix is positive definite (Levenberg and Marquardt), so that a Newton step still leads uphill.
    """
    size = len(x)
    gradient, moved, trial, scratch = np.empty(size), np.empty(size), x.copy(), np.empty(1)
    precision = np.zeros((size, size))
    is_valid = density_at(address, table, x, gradient, scratch) > -np.inf
    for i in range(size if is_valid else 0):
        step, least, most = steps[i], 1e-12 * abs(x[i]) + 1e-30, 1e6 * (1 + abs(x[i]))
        for _ in range(12):
            trial[i] = x[i] + step
            if density_at(address, table, trial, moved, scratch) == -np.inf:
                most = step = step / 30
                continue
            for j in range(size):
                precision[i, j] = (gradient[j] - moved[j]) / step
            steps[i], in_sds = step, step * np.sqrt(abs(precision[i, i]))
            step = min(max(step * min(max(1e-3 / in_sds, 1e-3), 1e3), least), most)
            if 1e-5 < in_sds < 2e-2 or step == steps[i]:
                break
        trial[i] = x[i]
    for i in range(size):  # each parameter's scale; where the density is flat, its own size serves
        moved[i] = 1 / np.sqrt(abs(precision[i, i])) if precision[i, i] != 0 else 1 + abs(x[i])
    damping = 0.0
    while True:
        for i in range(size):
            for j in range(size):
                inverse[i, j] = (precision[i, j] + precision[j, i]) / 2 * moved[i] * moved[j]
                if damping > 1e6:
                    inverse[i, j] = 0.0
            inverse[i, i] += damping
        if _invert(inverse):
            break
        damping = max(8 * damping, 1e-3)
    for i in range(size):
        for j in range(size):
            inverse[i, j] *= moved[i] * moved[j]
    return damping == 0


@_inner  # type: ignore[untyped-decorator]
def _invert(matrix: Array) -> bool:
    """Invert a symmetric matrix in place, by Gauss-Jordan steps; False unless it is positive definite."""
    size = len(matrix)
    for k in range(size):
        pivot = matrix[k, k]
        if not 1e-10 < pivot < np.inf:
            return False
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return True
