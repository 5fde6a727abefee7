"""`exp`, `log` and their relatives as branch-free arithmetic, which LLVM can vectorise.

A compiled likelihood spends most of its time in these, and calls to the C library go one row at a time.
Each is accurate to 1e-13 or better.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from .simplify import signed_power

type Tensor = Any

_compiled: Any = numba.njit(
    fastmath={"contract"}, error_model="numpy", forceinline=True, no_cpython_wrapper=True
)
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13))
_LOG_SERIES = tuple(2 / (2 * k + 1) for k in range(11))
_SINE_SERIES = tuple((-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(10))
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUND = 1.5 * 2.0**52  # added to a float, it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


def vectorise(node: Any, inputs: list[Tensor], parameters: Tensor) -> Tensor | None:
    """The vectorisable equal of a PyTensor node on these inputs, if it has one."""
    if not isinstance(node.op, Elemwise) or node.outputs[0].dtype != "float64":
        return None
    if isinstance(node.op.scalar_op, ps.Pow) and parameters in ancestors([inputs[1]]):
        base, power = inputs[0].astype("float64"), inputs[1]
        return pt.switch(pt.eq(power, 0), 1.0, signed_power(base, power, exp(power * log(abs(base)))))
    rule = _RULES.get(type(node.op.scalar_op))
    return rule(inputs[0].astype("float64")) if rule else None


def _exp(x: float) -> float:
    x = -746.0 if x < -746.0 else 710.0 if x > 710.0 else x
    shifted = x * (1 / math.log(2)) + _ROUND
    k = shifted - _ROUND
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    c, r2 = _EXP_SERIES, r * r
    r4 = r2 * r2
    tail = (c[8] + c[9] * r) + (c[10] + c[11] * r) * r2 + c[12] * r4
    middle = (c[4] + c[5] * r) + (c[6] + c[7] * r) * r2
    series = 1 + (r + ((c[2] + c[3] * r) * r2 + (middle + tail * r4) * r4))
    power = (np.float64(shifted).view(np.int64) + 2046) & 4095  # k, in two halves so that neither overflows
    half = power >> 1
    return float(
        series * np.int64(half << 52).view(np.float64) * np.int64((power - half) << 52).view(np.float64)
    )


def _log(x: float) -> float:
    tiny = x < 1e-300
    bits = np.float64(x * 2.0**100 if tiny else x).view(np.int64)
    exponent = ((bits - _SQRT_HALF_BITS + (1023 << 52)) >> 52) & 4095
    mantissa = np.int64(bits - ((exponent - 1023) << 52)).view(np.float64)  # within a factor sqrt(2) of 1
    k = np.int64(exponent | (1075 << 52)).view(np.float64) - (2.0**52 + 1023) - (100.0 if tiny else 0.0)
    result = k * _LN2_HIGH + (k * _LN2_LOW + _atanh2((mantissa - 1) / (mantissa + 1)))
    return float(result if (x > 0) & (x < np.inf) else -np.inf if x == 0 else x if x > 0 else np.nan)


def _atanh2_series(s: float) -> float:
    """log((1 + s) / (1 - s)), for s up to 0.172 in size."""
    c, z = _LOG_SERIES, s * s
    z2 = z * z
    z4 = z2 * z2
    high = (c[4] + c[5] * z) + (c[6] + c[7] * z) * z2 + ((c[8] + c[9] * z) + c[10] * z2) * z4
    return s * ((c[0] + c[1] * z) + (c[2] + c[3] * z) * z2 + high * z4)


def _log1p_unit(x: float) -> float:
    """log(1 + x) for x from 0 to 1, in one division."""
    upper = x > math.sqrt(2) - 1
    return float(
        (math.log(2) if upper else 0.0) + _atanh2((x - 1 if upper else x) / (x + 3 if upper else x + 2))
    )


_atanh2 = _compiled(_atanh2_series)
scalar_exp = _compiled(_exp)  # for loops that are written in Numba


class _Arithmetic(ps.UnaryScalarOp):  # type: ignore[misc]
    """One of the functions above as a PyTensor operation, which NumPy's `impl` folds on constants."""

    function: Callable[[float], float]

    def supports_c_code(self, inputs: object, outputs: object) -> bool:
        return True  # or PyTensor would not fuse it, even for Numba


class _Exp(_Arithmetic):
    function, impl = staticmethod(_exp), staticmethod(np.exp)


class _Log(_Arithmetic):
    function, impl = staticmethod(_log), staticmethod(np.log)


class _Log1pOfUnit(_Arithmetic):
    function, impl = staticmethod(_log1p_unit), staticmethod(np.log1p)


@register_funcify_and_cache_key(_Arithmetic)  # type: ignore[untyped-decorator]
def _funcify(op: _Arithmetic, **_: object) -> tuple[Any, str]:
    return _compiled(op.function), hashlib.sha256(
        Path(__file__).read_bytes() + f"{__name__} {op}".encode()
    ).hexdigest()


@contextmanager
def long_loops_inlined() -> Iterator[None]:
    """LLVM vectorises a loop only if its body is inlined, and would leave a body as long as these alone."""
    llvmlite.binding.set_option("", "--inline-threshold=3000")
    try:
        yield
    finally:
        llvmlite.binding.set_option("", "--inline-threshold=250")  # what Numba's optimisation level implies


exp, log, _log1p_of_unit = Elemwise(_Exp()), Elemwise(_Log()), Elemwise(_Log1pOfUnit())


def _decay(x: Tensor) -> Tensor:
    """exp(-|x|), written alike for x and -x so that a density and its gradient share one."""
    while x.owner and isinstance(x.owner.op, Elemwise):
        op, inputs = x.owner.op.scalar_op, x.owner.inputs
        negated = (
            isinstance(op, ps.Mul) and len(inputs) == 2 and getattr(inputs[0], "unique_value", None) == -1
        )
        if not (isinstance(op, ps.Neg) or negated):
            break
        x = inputs[-1]
    return exp(-abs(x))


def _log1p(x: Tensor) -> Tensor:
    return pt.switch(abs(x) < 1e-3, x * _horner(-x, 1, 1 / 2, 1 / 3, 1 / 4, 1 / 5), log(1 + x))


def _expm1(x: Tensor) -> Tensor:
    return pt.switch(abs(x) < 1e-2, x * _horner(x, *_EXP_SERIES[1:8]), exp(x) - 1)


def _raised(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A positive x, raised by 8 if it is too small for Stirling's series; the product x (x + 1) ... (x + 7)
    of the steps taken; and that product's derivative."""
    small = x < 8
    pair = x * (x + 7)
    a, b = pair * (pair + 6), (pair + 10) * (pair + 12)
    slope = (2 * x + 7) * ((2 * pair + 6) * b + a * (2 * pair + 22))
    return pt.switch(small, x + 8, x), pt.switch(small, a * b, 1.0), pt.switch(small, slope, 0.0)


def _sine(r: Tensor) -> Tensor:
    """sin(pi r) / pi by its Taylor series, for r from -1/2 to 1/2."""
    return r * _horner(r * r, *_SINE_SERIES)


def _gammaln(x: Tensor) -> Tensor:
    """Stirling's series; and below 0 the reflection gamma(x) gamma(1 - x) = pi / sin(pi x)."""
    negative = x < 0
    z, product, _ = _raised(pt.switch(negative, 1 - x, x))
    series = _horner(1 / z**2, 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156) / z
    stirling = (z - 0.5) * (log(z) - 1) + 0.5 * (math.log(2 * math.pi) - 1) + series
    sine = abs(_sine(x - pt.floor(x + 0.5)))
    logged = log(pt.switch(negative, product / sine, product))
    return pt.switch(negative, logged - stirling, stirling - logged)


def _digamma(x: Tensor) -> Tensor:
    """The asymptotic series; and below 0 the reflection psi(x) = psi(1 - x) - pi cot(pi x)."""
    negative = x < 0
    z, product, slope = _raised(pt.switch(negative, 1 - x, x))
    series = _horner(1 / z**2, 0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
    r = x - pt.floor(x + 0.5)
    cotangent = math.pi * _sine(0.5 - abs(r)) / _sine(r)
    return log(z) - 0.5 / z - series - slope / product - pt.switch(negative, cotangent, 0.0)


def _horner(x: Tensor, *coefficients: float) -> Tensor:
    return coefficients[0] + x * _horner(x, *coefficients[1:]) if len(coefficients) > 1 else coefficients[0]


_RULES: dict[type, Callable[[Tensor], Tensor]] = {
    ps.Exp: exp,
    ps.Log: log,
    ps.Log1p: _log1p,
    ps.Expm1: _expm1,
    ps.Log1mexp: lambda x: pt.switch(x < -7, _log1p(-exp(x)), log(-_expm1(x))),
    ps.Softplus: lambda x: pt.switch(x > 0, x, 0.0) + _log1p_of_unit(_decay(x)),
    ps.Sigmoid: lambda x: pt.switch(x > 0, 1.0, _decay(x)) * pt.reciprocal(1 + _decay(x)),
    ps.GammaLn: _gammaln,
    ps.Psi: _digamma,
}
