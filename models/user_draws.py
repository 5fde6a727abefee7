"""The draws that a user's own sampler returns, as a posterior with the checks that apply to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..diagnostics.convergence import check_chains
from ..results.problems import FitProblem
from ..study.analysis import ResolvedAnalysis
from ..study.language.functions import Array
from ..study.variables import split_element
from .batch import Batch
from .posterior import Draws
from .user_elements import check_lengths, element_positions, variables_read

FEWEST_DRAWS = 20  # one for each of the runs from which a Monte Carlo error is estimated
FEWEST_PER_CHAIN = 4  # split R-hat needs two in each half

# The lag-1 autocorrelation of N independent draws has SD 1/sqrt(N), and exceeds 5 SDs with probability 3e-7.
AUTOCORRELATION_SDS = 5
MOST_AUTOCORRELATION = 0.5  # under 100 draws, that limit would let a slow chain through

# The names under which nutpie, PyMC, NumPyro and Stan report each statistic through ArviZ.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "maxdepth_reached": "maxdepth_reached",
    "reached_max_treedepth": "maxdepth_reached",
}


@dataclass(frozen=True)
class CheckedDraws:
    """`trouble` is why the draws count as not converged, and None if they do not."""

    posterior: Draws
    diagnostics: dict[str, float]
    trouble: FitProblem | None


def read_draws(returned: Any, resolved: ResolvedAnalysis, data_set: Batch) -> CheckedDraws:
    """Read a DataTree's `posterior`, or a Dataset, for a batch of one. Unusable draws raise an exception."""
    variables = _variables(returned)
    wanted = variables_read(resolved, variables, data_set, "the posterior")
    parameters = {name: _values(variables, name) for name in wanted}
    check_lengths(resolved, {name: values.shape[-1] for name, values in parameters.items()}, data_set)
    for name, values in parameters.items():
        if not np.isfinite(values).all():
            raise ValueError(f"some draws of `{name}` are blank or infinite")
    pooled = {name: values.reshape(1, -1, values.shape[-1]) for name, values in parameters.items()}
    posterior = Draws(data_set, pooled)

    elements = _elements({name: _values(variables, name) for name in variables})
    statistics = _statistics(returned)
    if not statistics and _are_independent(np.stack(list(elements.values()))):
        return CheckedDraws(posterior, {}, None)
    diagnostics, breaches = check_chains(elements, statistics, resolved.spec.convergence)
    if not breaches:
        return CheckedDraws(posterior, diagnostics, None)
    trouble = FitProblem(breaches[0].check, "; ".join(breach.detail for breach in breaches))
    return CheckedDraws(posterior, diagnostics, trouble)


def _variables(returned: Any) -> dict[str, Any]:
    """The numeric variables that have been drawn, each with `chain` and `draw` as its first dimensions."""
    import xarray as xr

    posterior = returned.children.get("posterior") if isinstance(returned, xr.DataTree) else returned
    if not isinstance(posterior, xr.DataTree | xr.Dataset):
        raise TypeError("the function must return a DataTree with a `posterior` group")
    variables = {
        str(name): variable.transpose("chain", "draw", ...)
        for name, variable in posterior.data_vars.items()
        if {"chain", "draw"} <= set(variable.dims) and variable.dtype.kind in "biuf"
    }
    if not variables:
        raise TypeError("the posterior has no variable with the dimensions `chain` and `draw`")
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if chains * draws < FEWEST_DRAWS or draws < FEWEST_PER_CHAIN:
        needed = f"at least {FEWEST_DRAWS} draws are needed, and {FEWEST_PER_CHAIN} in each chain"
        raise ValueError(f"the posterior has {chains} chains of {draws} draws; {needed}")
    return variables


def _values(variables: Mapping[str, Any], name: str) -> Array:
    """The draws of a variable, or of one element such as `beta[1]`, as `(chain, draw, vector)`."""
    vector, index = split_element(name)
    if name in variables or index is None:
        values = variables[name].to_numpy()
    else:
        whole = variables[vector]
        labels = [whole[dimension].to_numpy() for dimension in whole.dims[2:]]
        values = whole.to_numpy()[:, :, *element_positions(vector, index, labels)]
    return np.asarray(values, float).reshape(*values.shape[:2], -1)


def _elements(variables: Mapping[str, Array]) -> dict[str, Array]:
    """The `(chain, draw)` array of every element of every variable, by its label."""
    return {
        f"{name}[{position}]" if values.shape[-1] > 1 else name: values[..., position]
        for name, values in variables.items()
        for position in range(values.shape[-1])
    }


def _statistics(returned: Any) -> dict[str, Array]:
    """What a Hamiltonian sampler has reported of each draw, as `(chain, draw)`."""
    reported = getattr(returned, "children", {}).get("sample_stats")
    return {
        statistic: reported[name].transpose("chain", "draw", ...).to_numpy()
        for name, statistic in STATISTICS.items()
        if reported is not None and name in reported.data_vars
    }


def _are_independent(draws: Array) -> bool:
    """Whether `(variable, chain, draw)` is one stream with no autocorrelation, as from ADVI or Laplace.

    R-hat and the effective sample size judge Markov chains. They say nothing of how well an approximation
    fits, and on a few hundred independent draws they raise false alarms. Draws that never move are stuck.
    """
    _, chains, count = draws.shape
    deviations = draws[:, 0] - draws[:, 0].mean(axis=1, keepdims=True)
    deviations = deviations[np.ptp(draws[:, 0], axis=1) > 0]
    if chains > 1 or not len(deviations):
        return False
    autocorrelation = np.vecdot(deviations[:, 1:], deviations[:, :-1]) / np.vecdot(deviations, deviations)
    return bool((autocorrelation < min(AUTOCORRELATION_SDS / np.sqrt(count), MOST_AUTOCORRELATION)).all())
