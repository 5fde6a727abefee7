"""Logarithms of tail probabilities in PyTensor, which stay accurate where the probability itself underflows.

A truncated likelihood divides by such a probability, so one that became 0 would make the density infinite.
PyTensor differentiates both branches of a `switch`, so the branch that is not taken gets a harmless argument.
"""

from typing import Any

import numpy as np

type Tensor = Any

# Below this log probability a continued fraction takes over; floating point ends at about -708. The point is
# then 30 SDs or more from the mean, and the levels below give ten digits.
FAR = -600
LEVELS = 3
NEARLY_ZERO = 1e-100


def log_upper_gamma(pt: Any, k: Tensor, x: Tensor) -> Tensor:
    """Return log Q(k, x), the regularised upper incomplete gamma function.

    Far out, Q = x^k e^-x / (Γ(k) c) with c = x + 1 - k - 1(1 - k)/(x + 3 - k - 2(2 - k)/(x + 5 - k - ...)).
    """
    is_far = (x > k) & (_log_gamma_front(pt, k, x) < FAR)
    far = pt.switch(is_far, x, 2 * k + 10)
    fraction = far + 2 * LEVELS + 1 - k
    for level in range(LEVELS, 0, -1):
        fraction = far + 2 * level - 1 - k - level * (level - k) / fraction
    near = pt.log(pt.gammaincc(k, pt.switch(is_far, 1.0, x)))
    return pt.switch(is_far, _log_gamma_front(pt, k, far) - pt.log(fraction), near)


def log_lower_gamma(pt: Any, k: Tensor, x: Tensor) -> Tensor:
    """Return log P(k, x) = log(1 - Q(k, x)).

    Far out, P = x^k e^-x / (Γ(k) c) with c = k - kx/(k + 1 + x/(k + 2 - (k + 1)x/(k + 3 + 2x/(k + 4 -
    ...)))).
    """
    is_far = (x < k) & (_log_gamma_front(pt, k, x) < FAR)
    far = pt.switch(is_far, x, NEARLY_ZERO)
    fraction = k + 2 * LEVELS
    for m in range(LEVELS - 1, -1, -1):
        fraction = k + 2 * m - (k + m) * far / (k + 2 * m + 1 + (m + 1) * far / fraction)
    near = pt.log(pt.gammainc(k, pt.switch(is_far, k, x)))
    return pt.switch(is_far, _log_gamma_front(pt, k, far) - pt.log(fraction), near)


def log_incomplete_beta(pt: Any, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """Return log I_x(a, b), the regularised incomplete beta function.

    Far out, I = x^a (1 - x)^b / (a B(a, b) c) with c = 1 + d_1/(1 + d_2/(1 + ...)), where

        d_(2m+1) = -(a + m)(a + b + m) x / ((a + 2m)(a + 2m + 1)),
        d_2m = m (b - m) x / ((a + 2m - 1)(a + 2m)).
    """

    def log_front(point: Tensor) -> Tensor:
        log_beta = pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b)
        return a * pt.log(point) + b * pt.log1p(-point) - log_beta - pt.log(a)

    mean = a / (a + b)
    is_far = (x < mean) & (log_front(x) < FAR)
    far = pt.switch(is_far, x, NEARLY_ZERO)
    fraction = 1.0
    for m in range(LEVELS - 1, -1, -1):
        odd = -(a + m) * (a + b + m) * far / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * far / ((a + 2 * m + 1) * (a + 2 * m + 2))
        fraction = 1 + odd / (1 + even / fraction)
    near = pt.log(pt.betainc(a, b, pt.switch(is_far, mean, x)))
    return pt.switch(is_far, log_front(far) - pt.log(fraction), near)


def log_negative_binomial_survival(pt: Any, x: Tensor, mean: Tensor, k: Tensor) -> Tensor:
    """Return log P(X > x) = log I_p(x + 1, k), with p = mean/(k + mean).

    At 0, which a zero-truncated count needs in every row, that is log(1 - (1 + mean/k)^-k). Its derivative in
    k takes no series.
    """
    above_zero = pt.log1mexp(-k * pt.log1p(mean / k))
    return pt.switch(pt.eq(x, 0), above_zero, log_incomplete_beta(pt, x + 1, k, mean / (k + mean)))


def log_t_survival(pt: Any, x: Tensor, df: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """Return log P(X > x) for Student's t, as log I_w(df/2, df/2) with w = (1 - t/sqrt(df + t^2))/2.

    Written as expit(-2 asinh(t/sqrt(df))), w does not cancel.
    """
    t = (x - mean) / scale
    return log_incomplete_beta(pt, df / 2, df / 2, pt.sigmoid(-2 * pt.arcsinh(t / pt.sqrt(df))))


def log_normal_survival(pt: Any, z: Tensor) -> Tensor:
    """Return log P(Z > z). The smaller tail is erfcx(|z|/sqrt(2)) exp(-z^2/2) / 2."""
    distance = pt.switch(z > 0, z, -z)
    smaller = pt.log(pt.erfcx(distance / np.sqrt(2)) / 2) - distance**2 / 2
    return pt.switch(z > 0, smaller, pt.log1p(-pt.exp(smaller)))


def log_weibull_cdf(pt: Any, x: Tensor, k: Tensor, scale: Tensor) -> Tensor:
    """Return log(1 - exp(-H)) with H = (x/scale)^k. Where H could underflow, that is log H to rounding."""
    log_hazard = k * (pt.log(x) - pt.log(scale))
    return pt.switch(log_hazard < FAR, log_hazard, pt.log1mexp(-pt.exp(pt.clip(log_hazard, FAR, -FAR))))


def _log_gamma_front(pt: Any, k: Tensor, x: Tensor) -> Tensor:
    return k * pt.log(x) - x - pt.gammaln(k)
