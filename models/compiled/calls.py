"""Loops that call a compiled log density many times, without returning to Python in between."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from calibrant.models.compiled.kernel import Loaded
from calibrant.study.functions import Array

_jit: Any = numba.njit(cache=True, error_model="numpy")
MOST_STEPS = 200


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


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` on a tuple of 64-bit integers and addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], position) for position in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(64), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int64(address, arguments), generate


@_jit  # type: ignore[untyped-decorator]
def _density(address: int, table: Array, x: Array, gradient: Array, logp: Array) -> float:
    status = _call(
        address, (len(x), x.ctypes.data, gradient.ctypes.data, logp.ctypes.data, table.ctypes.data)
    )
    return -np.inf if status else float(logp[0])


@_jit  # type: ignore[untyped-decorator]
def _densities(address: int, table: Array, points: Array) -> tuple[Array, Array]:
    logp, gradients = np.empty(len(points)), np.empty(points.shape)
    for i in range(len(points)):
        logp[i] = _density(address, table, points[i], gradients[i], logp[i:])
    return logp, gradients


@_jit  # type: ignore[untyped-decorator]
def _expand(address: int, table: Array, points: Array, out: Array) -> None:
    for i in range(len(points)):
        if _call(
            address,
            (points.shape[1], out.shape[1], points[i].ctypes.data, out[i].ctypes.data, table.ctypes.data),
        ):
            out[i] = np.nan


@_jit  # type: ignore[untyped-decorator]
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
        height = _density(address, table, x, gradient, scratch)
        for _ in range(MOST_STEPS if height > -np.inf else 0):
            rise = _times(inverse, gradient, step)
            if rise < 1e-5:
                heights[start] = height
                break
            length, reached = min(1.0, (3 + np.abs(x).max()) / np.abs(step).max()), -np.inf
            for _ in range(60):
                for i in range(size):
                    trial[i] = x[i] + length * step[i]
                reached = _density(address, table, trial, change, scratch)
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
