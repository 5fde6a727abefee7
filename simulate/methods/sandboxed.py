"""Fits in a child process, so that a hang or a crash costs one failed row and not the run."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, outcomes, put
from calibrant.simulate.isolation.child import DEFAULT_LIMIT, Lost, child
from calibrant.simulate.methods.python_estimator import data_means
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.study.rules import Rule

type Fitter = Callable[[ScenarioPlan, AnalysisPlan, Batch, Sequence[Rule]], Columns]

WARM_UP = 300.0  # more seconds, for a new process's imports and compilation
WARM_UP_PYTHON = 20.0

_warm_up: dict[str, float] = {}  # by model: less than that, once a child has shown what it needs


def guarded(
    fitter: Fitter, plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, rules: Sequence[Rule]
) -> Columns:
    """What `fitter` gives, with a failed row for each fit that overruns its time limit or kills its process.

    Several fits share one limit while they are quick. If such a batch is lost, its fits are tried singly.
    A crash counts only if it happens again, since something outside may have killed the process.
    """
    limit, key = cell.resolved.spec.time_limit or DEFAULT_LIMIT, cell.model_key
    longest = WARM_UP_PYTHON if cell.kind == "python" else WARM_UP
    columns: Columns = {}
    start, singly_until = 0, 0
    while start < len(batch):
        own = child()
        pace = own.seconds_per_fit.get(key)
        size = int(min(limit / 4, 5) / pace) if pace and start >= singly_until else 1
        positions = np.arange(start, min(start + max(size, 1), len(batch)))
        part, began = batch.take(positions), time.monotonic()
        warm_up = 0 if pace else min(longest, _warm_up.get(key, longest))
        found = own.call(fitter, (plan, cell), (part, rules), limit + warm_up)
        seconds = time.monotonic() - began
        if isinstance(found, Lost):
            if len(part) > 1 or (found.status is not None and start >= singly_until):
                singly_until = positions[-1] + 1
                continue
            found = _failure(plan, cell, part, found.reason("the fit", limit))
        else:
            own.seconds_per_fit[key] = max(seconds / len(part), 1e-5)
            if not pace:
                _warm_up[key] = 5 + 5 * (time.monotonic() - own.born)
                if seconds > limit:
                    continue
        put(columns, len(batch), positions, found)
        start = positions[-1] + 1
    return columns


def _failure(plan: ScenarioPlan, cell: AnalysisPlan, one: Batch, reason: str) -> Columns:
    program = cell.resolved.program
    read = [name for name in plan.resolved.columns if not program or name in program.inputs]
    means = {} if cell.engine == "conjugate" else data_means(one, read)
    return outcomes(1, {0: reason}) | {"fit.engine": np.full(1, cell.engine, object)} | means
