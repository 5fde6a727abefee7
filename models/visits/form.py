"""Whether a model is a mixed model for repeated measures, told from its syntax tree alone.

It is one if it has a `multi_normal` likelihood, every other likelihood is normal, the means are linear in
some of the parameters, and the SDs and correlations read only the others.
"""

from collections.abc import Set
from dataclasses import dataclass, replace

from ...study import limits
from ...study.language.expression import is_call
from ...study.language.shapes import Scope
from ...study.program import Likelihood, Program
from ..conjugate.affine import is_linear
from ..likelihood.optimum import positions_of


@dataclass(frozen=True)
class VisitsForm:
    """Where each parameter's elements stand among the `coefficients` β, or among the `covariance`'s θ."""

    program: Program
    coefficients: dict[str, range]
    covariance: dict[str, range]

    @property
    def coefficient_count(self) -> int:
        return sum(map(len, self.coefficients.values()))

    @property
    def covariance_count(self) -> int:
        return sum(map(len, self.covariance.values()))


def visits_form(program: Program) -> VisitsForm | None:
    """Return the model as a mixed model for repeated measures, or None if it is not one."""
    densities = [likelihood.distribution for likelihood in program.likelihoods]
    if not any(density.function == "multi_normal" for density in densities):
        return None
    if not all(_is_linear_normal(likelihood, program) for likelihood in program.likelihoods):
        return None
    in_means = program.parameters_in(*(density.args[0] for density in densities))
    in_covariances = program.parameters_in(*(arg for density in densities for arg in density.args[1:]))
    if not in_means or not in_covariances or in_means != program.priors.keys() - in_covariances:
        return None
    return VisitsForm(program, _positions(program, in_means), _positions(program, in_covariances))


def collapses(program: Program) -> bool:
    """Whether the coefficients can be integrated out of the posterior, and leave independent priors on θ."""
    form = visits_form(program)
    if form is None:
        return False
    for name, prior in program.priors.items():
        density = prior.distribution
        if program.parameters_in(density) or density.function == "mixture":
            return False
        if name in form.coefficients and (density.function != "normal" or density.keywords):
            return False
    return True


def _is_linear_normal(likelihood: Likelihood, program: Program) -> bool:
    density = likelihood.distribution
    if not is_call(density, "normal", "multi_normal") or density.keywords or likelihood.event:
        return False
    weight = likelihood.as_written.weight
    if (weight and Scope(program.inputs).axes(weight).size) or (likelihood.axes.size or 1) > limits.VISITS:
        return False
    return is_linear(density.args[0], program.priors)


def _positions(program: Program, chosen: Set[str]) -> dict[str, range]:
    """Return where the elements of some parameters stand when they are joined in the order of their lines."""
    priors = {name: prior for name, prior in program.priors.items() if name in chosen}
    return positions_of(replace(program, priors=priors))
