"""A method that works in a child process, so that a hang or a crash costs one failed row and not the run."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.stages import Stage
from ..isolation.child import DEFAULT_LIMIT, Lost, child
from ..plan import AnalysisPlan, Details, Method, Request, ScenarioPlan, Traits

# The seconds that a new process gets beyond the time limit, to import libraries and to compile.
WARM_UP_TO_COMPILE = 300.0
WARM_UP = 20.0
WARM_UP_MARGIN = 5  # later children get this many times what an earlier one needed, and as many seconds more

LONGEST_SHARED_CALL = 5.0  # seconds of quick fits that are sent to the child together
SHARE_OF_LIMIT = 0.25  # of one fit's time limit, which such a call is planned to use at most
SHORTEST_FIT = 1e-5  # seconds, where the clock is too coarse to time a call

_warm_up: dict[str, float] = {}  # by model: a shorter allowance, once a child has shown what it needs


@dataclass(frozen=True)
class Sandboxed(Method):
    """What `method` gives, with a failed fit for each that overruns its time limit or kills its process."""

    method: Method

    def traits(self, engine: str) -> Traits:
        return self.method.traits(engine)

    def fit(self, data: Batch, request: Request) -> Fits:
        """Fit in the child. Quick fits share a call and its limit, and go singly if that call is lost.

        A crash counts only if it happens again, since something outside may have killed the process.
        """
        analysis, data = request.analysis, replace(data, shared=None)
        limit = analysis.resolved.spec.time_limit or DEFAULT_LIMIT
        fits = Fits.of(len(data))
        start = 0
        retrying_until = 0  # the fits before this position have been lost once
        while start < len(data):
            is_retry = start < retrying_until
            size = 1 if is_retry else _fits_per_call(analysis, limit)
            stop = min(start + size, len(data))
            positions = np.arange(start, stop)
            answer = _call_child(data.take(positions), request, limit)
            if isinstance(answer, Lost):
                is_first_crash = answer.status is not None and not is_retry
                if len(positions) > 1 or is_first_crash:
                    retrying_until = stop
                    continue
                answer = Fits.of(1, {0: answer.problem("the fit", limit)}, engine=analysis.engine)
            fits.put(positions, answer)
            start = stop
        return fits


def details_of(analysis: AnalysisPlan, data: Batch) -> Details | FitProblem:
    """More about a fit to real data. A candidate fits again to find it, and so may call a user's learner."""
    if not (analysis.traits.code and analysis.traits.weighted):
        return analysis.method.details(data)
    answer: Details | Lost = child().call(
        type(analysis.method).details, [analysis.method], [replace(data, shared=None)], DEFAULT_LIMIT
    )
    return answer.problem("the fit", DEFAULT_LIMIT) if isinstance(answer, Lost) else answer


def _fits_per_call(analysis: AnalysisPlan, limit: float) -> int:
    """As many fits as should end well within the limit; one until this child has timed the model."""
    seconds_per_fit = child().seconds_per_fit.get(analysis.model_key)
    if seconds_per_fit is None:
        return 1
    return max(int(min(SHARE_OF_LIMIT * limit, LONGEST_SHARED_CALL) / seconds_per_fit), 1)


def _call_child(data: Batch, request: Request, limit: float) -> Fits | Lost:
    """Fit these data sets in one call, and time it. A child's first call of a model may warm up too."""
    process, analysis = child(), request.analysis
    model = analysis.model_key
    is_cold = model not in process.seconds_per_fit
    allowed = limit + _warm_up_allowance(analysis) if is_cold else limit
    began = time.monotonic()
    answer: Fits | Lost = process.call(
        _fit_in_child, (request.plan, analysis), (data, request.stage), allowed
    )
    ended = time.monotonic()
    if isinstance(answer, Lost):
        return answer
    process.seconds_per_fit[model] = max((ended - began) / len(data), SHORTEST_FIT)
    if is_cold:
        _warm_up[model] = WARM_UP_MARGIN * (1 + ended - process.born)
        if ended - began > limit:  # only a second try can tell the fit's own time from the warm-up
            return _call_child(data, request, limit)
    return answer


def _warm_up_allowance(analysis: AnalysisPlan) -> float:
    longest = WARM_UP_TO_COMPILE if analysis.traits.has_posterior else WARM_UP
    return min(longest, _warm_up.get(analysis.model_key, longest))


def _fit_in_child(plan: ScenarioPlan, analysis: AnalysisPlan, data: Batch, stage: Stage) -> Fits:
    return analysis.method.fit(data, Request(plan, analysis, stage))
