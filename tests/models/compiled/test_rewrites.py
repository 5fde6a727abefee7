"""Each rewrite of a density against PyMC's own, at invalid points as well as valid ones."""

from dataclasses import replace

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import rewrite_graph

import calibrant
from calibrant.models.compiled import verify
from calibrant.models.compiled.linking import SelfContainedCompiler
from calibrant.models.compiled.simplify import rebuild, simplify
from calibrant.models.compiled.vectorised import vectorise

INTERPRETED = pytensor.compile.Mode(linker="py", optimizer=None)


def normal(sd, y):
    return pm.logp(pm.Normal.dist(0, sd), y)


# Each reads two parameters, a vector of data of both signs, and a power that is data too.
DENSITIES = {
    "power": lambda a, b, y, k: -(((y - a) / pt.exp(b)) ** k),
    "whole power of a parameter": lambda a, b, y, k: (y - a) ** pt.floor(b),
    "log": lambda a, b, y, k: pt.log((y - a + 3) / pt.exp(b)),
    "check": lambda a, b, y, k: normal(a, y) * pt.exp(b),
    "check in a branch": lambda a, b, y, k: pt.switch(a > 0, normal(a, y), normal(pt.exp(b), y)),
    "check in a mixture": lambda a, b, y, k: pt.logaddexp(normal(a, y), normal(pt.exp(b), y)),
    "check on no rows": lambda a, b, y, k: normal(a, y[y > 9]).sum() - b**2,
    "survival": lambda a, b, y, k: pt.log1mexp(pt.switch(y < 0, -np.inf, pt.log1mexp(a * y - b**2))),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_a_rewritten_density_is_pymcs_wherever_either_is_finite(name):
    a, b, k, y = pt.scalar(), pt.scalar(), pt.scalar(), pt.vector()
    logp = DENSITIES[name](a, b, y, k).sum()
    rewritten = simplify(logp)
    outputs = rebuild([rewritten, *pt.grad(rewritten, [a, b])], lambda node, x: vectorise(node, x, b))
    ours = pytensor.function([a, b, y, k], outputs, mode=INTERPRETED, on_unused_input="ignore")
    as_pymc = rewrite_graph(
        logp, include=["canonicalize", "local_check_parameter_to_ninf_switch"], clone=True
    )
    theirs = pytensor.function([a, b, y, k], as_pymc, mode=INTERPRETED, on_unused_input="ignore")
    rng, finite = np.random.default_rng(4), 0
    with np.errstate(all="ignore"):
        for power in [2, 3, -1, 0, 1.5] * 6:
            point, data = rng.normal(size=2), (np.array([-1.5, 0.3, 2]), power)
            (value, *gradient), expected = ours(*point, *data), theirs(*point, *data)
            assert np.isfinite(value) == np.isfinite(expected)
            if np.isfinite(expected):
                finite += 1
                slopes = [
                    (theirs(*point + h, *data) - theirs(*point - h, *data)) / 2e-7 for h in 1e-7 * np.eye(2)
                ]
                assert value == pytest.approx(expected, rel=1e-10)
                assert gradient == pytest.approx(slopes, rel=1e-4, abs=1e-5)
    assert finite >= 5


@pytest.mark.parametrize(
    "fault",
    [
        lambda logp, slope: (logp + 0.01, slope),
        lambda logp, slope: (logp, 1.1 * slope),
        lambda logp, slope: (np.nan, slope),
    ],
    ids=["density", "gradient", "finite"],
)
def test_a_compiled_density_that_is_not_pymcs_stops_the_run(quick_run, monkeypatch, fault):
    from calibrant.models.compiled import target
    from calibrant.simulate.methods import engines

    def check(loaded):
        verify.check_density(replace(loaded, plain=lambda point: fault(*loaded.plain(point))))

    engines._built.__init__()
    monkeypatch.setattr(target, "check_density", check)
    model = {
        "a": "student_t(3, 0, 2.5)",
        "effect": "student_t(3, 0, 2.5)",
        "y": "bernoulli(expit(a + effect*arm))",
    }
    study = {"seed": 1, "scenarios": {"n": 40}, "generate": {"arm": "allocate(1, 1)", "y": "bernoulli(0.4)"}}
    with pytest.raises(calibrant.InputError, match="compiled model differs"):
        quick_run(study | {"estimands": {"effect": 0}, "analyses": {"main": {"model": model}}}, replicates=1)


def test_compiled_code_has_no_weak_function_for_another_copy_to_replace():
    inner = numba.njit(lambda x: np.arange(x).sum())
    compiled = numba.cfunc("float64(float64)", pipeline_class=SelfContainedCompiler)(lambda x: inner(x))
    assert compiled.ctypes(5) == 10 and "define linkonce_odr" not in compiled.inspect_llvm()
