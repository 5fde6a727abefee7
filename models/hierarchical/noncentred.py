"""A centred hierarchical model restated so that NUTS can sample it, for the audit.

Where an SD can shrink to 0, θ ~ normal(μ, τ) has a funnel in which NUTS diverges. With z ~ normal(0, 1) and
θ = μ + τ z, every line of the model has the same posterior, and there is no funnel.
"""

from dataclasses import replace

from ...study.language.expression import Call, Name, Node, Number, substitute
from ...study.program import Prior, Program

_LOCATION_AND_SCALE = ("normal", "student_t", "lognormal")  # whose last two arguments those are


def non_centred(program: Program) -> Program:
    """The same model, in which each such parameter is a derived line. It is `program` if there is none."""
    priors: dict[str, Prior] = {}
    restated: dict[str, Node] = {}

    def in_new_terms(call: Call) -> Call:
        changed = substitute(call, restated)
        assert isinstance(changed, Call)
        return changed

    for name, prior in program.priors.items():
        call = in_new_terms(prior.distribution)
        is_centred = call.function in _LOCATION_AND_SCALE and program.parameters_in(
            prior.distribution.args[-1]
        )
        if not is_centred or call.keywords:
            priors[name] = replace(prior, distribution=call)
            continue
        *shape, location, scale = call.args
        standard = f"standardised {name}"
        family = "normal" if call.function == "lognormal" else call.function
        priors[standard] = Prior(standard, Call(family, (*shape, Number(0), Number(1))), prior.size)
        value = Call("+", (location, Call("*", (scale, Name(standard)))))
        restated[name] = Call("exp", (value,)) if call.function == "lognormal" else value
    if not restated:
        return program
    likelihoods = [
        replace(line, distribution=in_new_terms(line.distribution)) for line in program.likelihoods
    ]
    derived = {name: substitute(node, restated) for name, node in program.derived.items()}
    return Program(priors, likelihoods, derived | restated, program.inputs)
