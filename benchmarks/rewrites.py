"""What each optimisation of a compiled model gains: CPU time with it alone switched off, over time with it.

Each is switched off in a process of its own, with an empty cache of compiled code. A gain is given for one
call of the log density and its gradient, and for one fit. Name optimisations to time only those.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np
import pytensor.scalar as ps
import studies
from engines import first_analysis
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from timing import ONE_THREAD, spelt

from calibrant.models import slots
from calibrant.models.compiled import kernel, lowering, simplify, target, vectorised
from calibrant.models.compiled.calls import densities
from calibrant.models.compiled.modes import find_modes
from calibrant.models.engine import Seeds
from calibrant.models.importance import ImportanceEngine
from calibrant.models.nuts import NutsEngine
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans

CALLS, FITS, REPEATS = 1000, 4, 5
MODELS = {
    "logistic": (studies.logistic, ImportanceEngine),
    "50 covariates": (partial(studies.logistic, 1000, 50), ImportanceEngine),
    "Weibull": (partial(first_analysis, "survival"), ImportanceEngine),
    "negative binomial": (partial(first_analysis, "counts"), ImportanceEngine),
    "basket": (studies.basket, NutsEngine),
}


def hoist_only_data(outputs: list, moving: set, hoist: Callable = lowering._hoist) -> tuple:
    """The data are still passed in, but all that is calculated from them is calculated at every call."""
    data = [x for x in graph_inputs(outputs) if x not in moving and not isinstance(x, Constant)]
    stand_ins, fixed = hoist(data, moving)
    return simplify.substitute(outputs, dict(zip(data, stand_ins, strict=True))), fixed


WITHOUT_GAMMA = {op: rule for op, rule in vectorised._RULES.items() if op not in (ps.GammaLn, ps.Psi)}
# What switches each off, and the models that it can affect.
SWITCHES = {
    "nothing": (contextlib.nullcontext(), MODELS),
    "vectorised functions": (mock.patch.object(lowering, "vectorise", lambda *_: None), MODELS),
    "of those, gammaln and digamma": (
        mock.patch.object(vectorised, "_RULES", WITHOUT_GAMMA),
        ["negative binomial"],
    ),
    "LLVM's inlining threshold": (
        mock.patch.object(kernel, "long_loops_inlined", contextlib.nullcontext),
        MODELS,
    ),
    "hoisting": (mock.patch.object(lowering, "_hoist", hoist_only_data), MODELS),
    "algebra": (mock.patch.object(lowering, "simplify", lambda logp: logp), MODELS),
    "covariates as one product": (
        mock.patch.object(target, "compact", lambda program: program),
        ["50 covariates"],
    ),
    "collapsing rows": (mock.patch.object(slots, "_collapse", lambda *arrays: arrays), ["basket"]),
}


def cpu_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=REPEATS))


def time_model(name: str) -> list[float]:
    """Seconds for one call of the density within the posterior's bulk, for one fit, and for compiling."""
    study, engine = MODELS[name]
    _, (plan,) = make_plans(study())
    (analysis,) = plan.resolved.analyses.values()
    batch, compiled = first_replicates(plan, FITS), target.ProgramTarget(analysis.program)
    began = time.process_time()
    loaded = compiled.load(batch, 0)
    compiling = time.process_time() - began
    rng = np.random.default_rng(1)
    mode = find_modes(loaded, rng)[0]
    points = mode.point + rng.standard_normal((CALLS, len(mode.point))) @ mode.root.T
    per_call = cpu_seconds(lambda: densities(loaded, points)) / CALLS
    per_fit = cpu_seconds(lambda: engine(compiled, analysis).fit(batch, Seeds((1,)))) / FITS
    return [per_call, per_fit, compiling]


def time_without(switch: str) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ONE_THREAD | {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        return json.loads(
            subprocess.check_output([sys.executable, __file__, "--off", switch], env=environment)
        )


def measure(switches: list[str]) -> Iterator[list[str]]:
    """Rows of a table with a column for each model, and in each: per call, per fit, compiling."""
    baseline = time_without("nothing")
    yield ["time with all of them", *(", ".join(map(spelt, baseline[model])) for model in MODELS)]
    for switch in switches:
        gains = {model: np.divide(times, baseline[model]) for model, times in time_without(switch).items()}
        yield [switch, *(", ".join(f"{gain:.2f}" for gain in gains.get(model, ())) for model in MODELS)]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--off"]:
        patch, models = SWITCHES[sys.argv[2]]
        with patch:
            print(json.dumps({model: time_model(model) for model in models}))
    else:
        for row in measure(sys.argv[1:] or list(SWITCHES)[1:]):
            print(f"| {' | '.join(row)} |", flush=True)
