"""A method that works in a child process, so that a hang or a crash costs one failed row and not the run."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...study.stages import Stage
from ..isolation.child import DEFAULT_LIMIT, Lost, child
from ..plan import AnalysisPlan, Method, Request, ScenarioPlan, Traits

# The seconds that a new process gets beyond the time limit, to import libraries and to compile.
WARM_UP_TO_COMPILE = 300.0
WARM_UP = 20.0
LONGEST_SHARED_CALL = 5.0  # seconds of quick fits that are sent to the child together

_warm_up: dict[str, float] = {}  # by model: a shorter allowance, once a child has shown what it needs


@dataclass(frozen=True)
class Sandboxed(Method):
    """What `method` gives, with a failed fit for each that overruns its time limit or kills its process."""

    method: Method

    def traits(self, engine: str) -> Traits:
        return self.method.traits(engine)

    def fit(self, data: Batch, request: Request) -> Fits:
        """Several fits share one limit while they are quick. If such a call is lost, its fits are tried
        singly.

        A crash counts only if it happens again, since something outside may have killed the process.
        """
        analysis, data = request.analysis, replace(data, shared=None)
        limit, key = analysis.resolved.spec.time_limit or DEFAULT_LIMIT, analysis.model_key
        longest = WARM_UP_TO_COMPILE if analysis.traits.has_posterior else WARM_UP
        fits, start, singly_until = Fits.of(len(data)), 0, 0
        while start < len(data):
            process = child()
            pace = process.seconds_per_fit.get(key)
            size = int(min(limit / 4, LONGEST_SHARED_CALL) / pace) if pace and start >= singly_until else 1
            positions = np.arange(start, min(start + max(size, 1), len(data)))
            allowance = 0 if pace else min(longest, _warm_up.get(key, longest))
            began = time.monotonic()
            arguments = data.take(positions), request.stage
            answer = process.call(_fit_in_child, (request.plan, analysis), arguments, limit + allowance)
            seconds = time.monotonic() - began
            if isinstance(answer, Lost):
                if len(positions) > 1 or (answer.status is not None and start >= singly_until):
                    singly_until = positions[-1] + 1
                    continue
                answer = Fits.of(1, {0: answer.problem("the fit", limit)}, engine=analysis.engine)
            else:
                process.seconds_per_fit[key] = max(seconds / len(positions), 1e-5)
                if not pace:
                    _warm_up[key] = 5 + 5 * (time.monotonic() - process.born)
                    if seconds > limit:  # only a second try can tell the fit's own time from the warm-up
                        continue
            fits.put(positions, answer)
            start = positions[-1] + 1
        return fits


def _fit_in_child(plan: ScenarioPlan, analysis: AnalysisPlan, data: Batch, stage: Stage) -> Fits:
    return analysis.method.fit(data, Request(plan, analysis, stage))
