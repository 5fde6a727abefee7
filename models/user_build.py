"""The PyMC model that a user's `pymc:` function builds, directly or through Bambi.

Bambi samples the intercept of centred predictors, and converts it only after its own `fit`. Its PyMC model
alone therefore has an `Intercept` that is not the one that Bambi reports. Bambi is never imported here.
"""

import gc
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..study.errors import mistake
from ..study.variables import split_element
from .user_data import as_argument
from .user_elements import element_positions
from .usercode import UserCode

BAMBI_ROWS = "__obs__"  # the dimension that Bambi gives the rows of every model


@dataclass(frozen=True)
class Built:
    """`model` is what the function returned, or the PyMC model behind it.

    `converted` holds, by name, what to report in place of one of the model's own variables.
    """

    model: Any
    converted: Mapping[str, Any] = field(default_factory=dict)

    def variable(self, name: str) -> Any:
        """The variable of this name, or the element of one that a name such as `beta[1]` means."""
        if name in self.converted:
            return self.converted[name]
        vector, index = split_element(name)
        if name in self.model.named_vars or index is None:
            return self.model[name]
        whole = self.variable(vector)
        dimensions = self.model.named_vars_to_dims.get(vector) or [None] * whole.ndim
        labels = [self.model.coords.get(dimension) for dimension in dimensions]
        return whole[element_positions(vector, index, labels)]


def build(code: UserCode, columns: Mapping[str, Any]) -> Built:
    """Call the function, which may return a `pm.Model`, a `bambi.Model`, or the latter's `backend.model`.

    A PyMC model has no link to the Bambi model that made it. The collector is paused during the call, so
    that the Bambi model is still among the newest objects afterwards.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        returned = code.function(as_argument(code, columns))
        backend = _bambi_backend(returned)
    finally:
        if was_collecting:
            gc.enable()
    return Built(returned) if backend is None else Built(backend.model, _uncentred_intercepts(backend))


def _bambi_backend(returned: Any) -> Any:
    """Bambi's record of how it built the returned model, or None if Bambi did not build it."""
    bambi = sys.modules.get("bambi")
    if bambi is None:
        return None
    if isinstance(returned, bambi.Model):
        if not returned.built:
            returned.build()
        return returned.backend
    if BAMBI_ROWS not in getattr(returned, "coords", ()):
        return None
    for generation in (0, None):  # the newest objects, then all
        for candidate in gc.get_objects(generation):
            if type(candidate) is bambi.backend.PyMCModel and candidate.model is returned:
                return candidate
    cause = "Bambi centres the predictors, and this copy of its PyMC model does not say by how much"
    raise mistake(cause, "return the `bambi.Model` itself")


def _uncentred_intercepts(backend: Any) -> dict[str, Any]:
    """Each intercept at predictors of 0: the sampled one minus `mean(X) @ coefficients`.

    Every parameter with a formula has its own. A categorical outcome has one for each of its levels.
    """
    import pytensor.tensor as pt

    intercepts = {}
    for built in backend.distributional_components.values():
        design = built.design_matrix_without_intercept
        if design is None:  # nothing was centred
            continue
        terms = built.component.common_terms.values()
        name = built.component.intercept_term.alias or built.component.intercept_term.name
        centred = backend.model[name]
        by_term = [backend.model[term.alias or term.name] for term in terms]
        coefficients = pt.concatenate([pt.atleast_Nd(x, n=centred.ndim + 1) for x in by_term])
        intercepts[name] = centred - pt.dot(design.mean(0).astype(float), coefficients)
    return intercepts
