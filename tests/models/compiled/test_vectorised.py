import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from calibrant.models.compiled.simplify import rebuild
from calibrant.models.compiled.vectorised import vectorise

rng = np.random.default_rng(2)
SIZES = np.exp(rng.uniform(-40, 6.5, 3000))
REAL = np.concatenate([SIZES, -SIZES, [0, 709.7, -745, 800, -800, np.inf, -np.inf, np.nan]])
POSITIVE = np.concatenate([SIZES, np.exp(rng.uniform(-740, 700, 3000)), [0, 1, -1, np.inf, np.nan]])
NEGATIVE = -rng.uniform(0, 40, 500)
FUNCTIONS = {
    "exp": (pt.exp, np.exp, REAL),
    "log": (pt.log, np.log, POSITIVE),
    "log1p": (pt.log1p, np.log1p, REAL),
    "expm1": (pt.expm1, np.expm1, REAL),
    "sigmoid": (pt.sigmoid, special.expit, REAL),
    "softplus": (pt.softplus, lambda x: np.logaddexp(0, x), REAL),
    "log1mexp": (pt.log1mexp, lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))), -SIZES),
    "gammaln": (pt.gammaln, special.gammaln, np.concatenate([SIZES, NEGATIVE, [1e12, 0, -3]])),
    "digamma": (pt.psi, special.psi, np.concatenate([SIZES, NEGATIVE, [1e12]])),
    "whole power": (lambda x: x ** pt.floor(x / 8), lambda x: x ** np.floor(x / 8), NEGATIVE),
    "power": (lambda x: 1.7**x + x**x, lambda x: 1.7**x + x**x, np.append(SIZES[SIZES < 50], 0)),
}


@pytest.fixture(scope="module")
def compiled():
    x = pt.vector("x")
    outputs = rebuild(
        [each[0](x) for each in FUNCTIONS.values()], lambda node, inputs: vectorise(node, inputs, x)
    )
    return pytensor.function([x], outputs, mode="NUMBA")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_matches_scipy_over_its_whole_range(compiled, name):
    _, reference, x = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        expected = reference(x)
    near_a_root = 2e-13 if name in ("gammaln", "digamma") else 1e-300
    np.testing.assert_allclose(
        compiled(x)[list(FUNCTIONS).index(name)], expected, rtol=2e-13, atol=near_a_root
    )
