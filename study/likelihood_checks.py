"""What maximum likelihood, and a partial likelihood, cannot be asked to do."""

from collections.abc import Iterable

from .errors import InputError, Mistakes, mistake
from .language.distributions import REAL, support
from .language.expression import Name, Node, Number, calls, is_call
from .program import Prior, Program
from .rules import Term
from .schema import Analysis

_POSTERIOR_KEYS = ("engine", "sampler", "convergence", "audit")


def check_maximum_likelihood(name: str, spec: Analysis, program: Program | None) -> None:
    """Refuse the settings of a posterior, and a model that has no estimate without its priors."""
    where = ("analyses", name)
    if program is None:
        cause = "`maximum_likelihood` fits the lines of a `model:`"
        raise mistake(
            cause, "write the model's lines, or fit it in a `python:` function", (*where, "estimator")
        )
    mistakes = Mistakes()
    for key in _POSTERIOR_KEYS:
        if key in spec.model_fields_set and not spec.predict_with:
            mistakes.add(f"`{key}:` does not apply to maximum likelihood", "remove it", *where, key)
    informed = program.reached_from(*(likelihood.distribution for likelihood in program.likelihoods))
    for prior in program.priors.values():
        place = (*where, "model", prior.name)
        if program.parameters_in(prior.distribution) or _is_scaled_deviate(prior, program):
            cause = f"`{prior.name}` has a hierarchical prior, which maximum likelihood would drop"
            mistakes.add(cause, "give it a prior of fixed numbers, or remove `estimator:`", *place)
        elif prior.name not in informed:
            cause = f"no likelihood reads `{prior.name}`, so it has no maximum likelihood estimate"
            mistakes.add(cause, "give it a value, or remove `estimator:`", *place)
    if mistakes:
        raise InputError(*mistakes)


def _is_scaled_deviate(prior: Prior, program: Program) -> bool:
    """Whether a prior is the u of a non-centred hierarchy: a vector about 0 that an unknown SD multiplies."""
    call = prior.distribution
    if not (prior.size and call.function in ("normal", "student_t") and call.args[-2] == Number(0)):
        return False
    sds = [
        Name(other.name)
        for other in program.priors.values()
        if not other.size and (support(other.distribution) is not REAL or other.distribution.keyword("lower"))
    ]

    def is_deviate(factor: Node) -> bool:
        return Name(prior.name) == (factor.args[0] if is_call(factor, "index") else factor)

    products = [product.args for line in program.likelihoods for product in calls(line.distribution, "*")]
    return any(is_deviate(one) and other in sds for pair in products for one, other in (pair, pair[::-1]))


def check_predictions(name: str, spec: Analysis, terms: Iterable[Term]) -> None:
    """Refuse `predictive` where the model that would draw the futures has a partial likelihood."""
    if not any(term.function == "predictive" for term in terms):
        return
    key, lines = ("predict_with", spec.predict_with) if spec.predict_with else ("model", spec.model or {})
    for line_name, line in lines.items():
        if calls(line, "cox"):
            raise mistake(
                "`cox` has no baseline hazard, so `predictive` cannot draw futures from it",
                "give `predict_with:` an exponential, weibull or piecewise_exponential model",
                ("analyses", name, key, line_name),
            )
