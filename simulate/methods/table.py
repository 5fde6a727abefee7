"""The kinds of analysis that a study can state under `analyses:`, one row each."""

from collections.abc import Callable
from typing import NamedTuple

from ...study.analysis import ResolvedAnalysis
from ...study.likelihood_checks import check_predictions
from ...study.schema import Analysis, Study
from ..plan import AnalysisPlan, Method, fingerprint
from .bayesian import plan_model, plan_pymc
from .data_only import plan_data_only
from .likelihood import plan_likelihood
from .own_draws import plan_draws
from .own_returns import plan_first_call
from .python_estimator import plan_python


class MethodKind(NamedTuple):
    """Whether an analysis is of this kind, and how to make its method, its engine and the reason for that."""

    applies: Callable[[Analysis], object]
    plan: Callable[[Study, ResolvedAnalysis], tuple[Method, str, str]]


METHODS = [  # the first row that applies is taken
    MethodKind(lambda spec: spec.gives == "estimates", plan_python),
    MethodKind(lambda spec: spec.maximises_likelihood, plan_likelihood),
    MethodKind(lambda spec: spec.function and not spec.returns, plan_first_call),
    MethodKind(lambda spec: spec.gives == "draws", plan_draws),
    MethodKind(lambda spec: spec.gives == "model", plan_pymc),
    MethodKind(lambda spec: spec.model, plan_model),
    MethodKind(lambda spec: True, plan_data_only),
]
_CHANGE_NO_FIT = {"decisions", "known", "time_limit", "looks", "end", "predict_with"}


def plan_method(study: Study, analysis: ResolvedAnalysis) -> AnalysisPlan:
    """An analysis with its method, and the fingerprints of all that decides its fits."""
    spec = analysis.spec
    check_predictions(analysis.name, spec, analysis.terms.values())
    method, engine, why = next(kind for kind in METHODS if kind.applies(spec)).plan(study, analysis)
    stated = spec.model_dump(mode="json", exclude=_CHANGE_NO_FIT, exclude_defaults=True)
    truths = [study.estimands[name].model_dump(mode="json", exclude={"units"}) for name in analysis.estimands]
    fingerprints = {key: fingerprint(value) for key, value in sorted(stated.items())}
    fingerprints["estimands"] = fingerprint([list(analysis.estimands), truths])
    code = method.traits(engine).code
    if code:
        code.function  # noqa: B018 - a file that cannot be imported is a mistake in the study
        fingerprints["code"] = code.fingerprint
    return AnalysisPlan(analysis, method, engine, why, fingerprints)
