"""The centres of the components of mixture priors. A search from anywhere else would miss a narrow one."""

from typing import Any

import pytensor.tensor as pt
from pymc import Mixture
from pymc.distributions.distribution import support_point
from pymc.initial_point import make_initial_point_expression
from pytensor.graph.traversal import ancestors

type Tensor = Any


def component_starts(model: Any) -> Tensor:
    """A matrix whose row k is PyMC's starting point, but with every mixture at its kth component's centre.

    It is on the unconstrained scale, and is empty for a model with no mixture prior.
    """
    centres = {variable: _centres(model, variable) for variable in model.free_RVs}
    rows = []
    for k in range(max(map(len, centres.values()), default=0)):
        chosen = {variable: points[k] for variable, points in centres.items() if k < len(points)}
        start = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values | chosen,
            return_transformed=True,
        )
        rows.append(pt.concatenate([part.ravel() for part in start]))
    return pt.stack(rows) if rows else pt.zeros((0, 0))


def _centres(model: Any, variable: Tensor) -> list[Tensor]:
    """The centre of each component of a mixture of numbers, unless it depends on another parameter."""
    if not isinstance(variable.owner.op, Mixture.rv_type) or variable.owner.op.ndim_supp:
        return []
    _, weights, *components = variable.owner.inputs
    centres = [support_point(component) for component in components]
    if len(components) == 1:  # its last axis runs over the components
        count = int(weights.shape[-1].eval(mode="FAST_COMPILE"))
        centres = [centres[0][..., k] for k in range(count)]
    return [centre for centre in centres if not set(model.free_RVs).intersection(ancestors([centre]))]
