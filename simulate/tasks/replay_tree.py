"""A replayed fit as the ArviZ DataTree that sampling its model by hand would give."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...models.batch import Batch
from ...models.usercode import UserCode
from ...study.language.evaluate import evaluate
from ...study.language.expression import Node, names
from ...study.language.functions import Array
from ...study.program import Program
from ..plan import AnalysisPlan

if TYPE_CHECKING:
    from ...models.nuts import Chains

# nutpie's names for the sampler's statistics, and ArviZ's.
ARVIZ_NAMES = {"logp": "lp", "depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth"}
SAMPLE_DIMS = ("chain", "draw")
MOST_VALUES = 2**25  # of one variable that has a value for each draw and participant: 268 MB
DRAWS_AT_ONCE = 250  # at which a line that reads the data is evaluated, to bound memory

type Groups = dict[str, xr.Dataset]


def sampled_tree(chains: "Chains") -> xr.DataTree:
    """The variables that are checked for convergence, as numbers or vectors, and the sampler's statistics."""
    shape = chains.statistics["energy"].shape
    coords = {dim: np.arange(size) for dim, size in zip(SAMPLE_DIMS, shape, strict=True)}
    posterior = {
        _node_name(name): _variable(name, np.moveaxis(elements, 0, -1), SAMPLE_DIMS)
        for name, elements in chains.variables.items()
    }
    statistics = {ARVIZ_NAMES.get(name, name): (SAMPLE_DIMS, x) for name, x in chains.statistics.items()}
    groups = {"posterior": xr.Dataset(posterior, coords), "sample_stats": xr.Dataset(statistics, coords)}
    return xr.DataTree.from_dict(groups)


def model_tree(analysis: AnalysisPlan, data_set: Batch, chains: "Chains", notes: list[str]) -> xr.DataTree:
    """The fit with its model's dimensions, deterministics, observed data and pointwise log likelihood.

    `notes` is told of whatever is left out.
    """
    sampled, program, code = sampled_tree(chains), analysis.resolved.program, analysis.traits.code
    if program:
        groups = _groups_of_lines(program, data_set, chains, notes)
        groups["posterior"] = sampled["posterior"].to_dataset().assign(groups["posterior"])
    else:
        assert code
        try:
            groups = _groups_of_pymc(code, data_set, chains, notes)
        except Exception as error:  # such as a deterministic that the run never had to evaluate
            notes.append(f"The fit holds only what was sampled, since PyMC could not add the rest: {error!r}")
            return sampled
    groups["sample_stats"] = sampled["sample_stats"].to_dataset()
    return xr.DataTree.from_dict(
        {
            group: dataset.rename({name: _node_name(str(name)) for name in dataset.data_vars})
            for group, dataset in groups.items()
            if dataset.data_vars
        }
    )


def _groups_of_lines(program: Program, data_set: Batch, chains: "Chains", notes: list[str]) -> Groups:
    """The derived lines and the likelihoods of a `model:`. The dimension `row` numbers the participants."""
    from ...models.pointwise import observations_of, pointwise_log_likelihood

    assert chains.points is not None
    sample_shape, points = chains.points.shape[:2], chains.points.reshape(-1, chains.points.shape[2])
    analysed = np.flatnonzero(data_set.mask[0, :, 0])
    is_too_large = len(points) * len(analysed) > MOST_VALUES
    if is_too_large:
        notes.append("The fit holds nothing for each participant, since that would take too much memory.")

    derived = {}
    for name, node in program.derived.items():
        reads_data = not names(node).isdisjoint(data_set.columns)
        if name in chains.variables or not program.parameters_in(node) or (reads_data and is_too_large):
            continue
        values = _at_draws(program, node, data_set, chains)
        values = values.reshape(*sample_shape, *values.shape[1:])
        if values.shape[2] == 1:
            derived[name] = _variable(name, values[:, :, 0], SAMPLE_DIMS)
        else:
            derived[name] = _variable(name, values[:, :, analysed], (*SAMPLE_DIMS, "row")).assign_coords(
                row=analysed
            )

    observed, log_likelihood = {}, {}
    for position, likelihood in enumerate(program.likelihoods):
        name, kept = likelihood.name, observations_of(likelihood, data_set)
        values = data_set.evaluate(likelihood.as_written.observed)[0]
        if likelihood.axes.rows:
            dim = "row" if len(kept) == len(analysed) else f"{name}_row"
            observed[name] = _variable(name, values[kept], (dim,)).assign_coords({dim: kept})
        else:
            dim = f"{name}_dim"
            observed[name] = xr.DataArray(values[0, kept], {dim: kept})
        if likelihood.distribution.function == "cox":
            notes.append(
                f"`{name}` has no `log_likelihood`: a partial likelihood has no term for each person."
            )
        elif len(kept) and not (likelihood.axes.rows and is_too_large):
            terms = pointwise_log_likelihood(program, position, data_set, points).reshape(*sample_shape, -1)
            log_likelihood[name] = xr.DataArray(terms, {dim: kept}, (*SAMPLE_DIMS, dim))
    coords = {dim: np.arange(size) for dim, size in zip(SAMPLE_DIMS, sample_shape, strict=True)}
    return {
        "posterior": xr.Dataset(derived),
        "observed_data": xr.Dataset(observed),
        "log_likelihood": xr.Dataset(log_likelihood, coords),
    }


def _at_draws(program: Program, node: Node, data_set: Batch, chains: "Chains") -> Array:
    """A derived line with shape `(draw, participant, vector)`. The draws take the place of replicates."""
    draws = {
        name: chains.variables[name].reshape(len(chains.variables[name]), -1).T[:, None]
        for name in program.parameters_in(node)
    }
    parts = []
    for start in range(0, chains.statistics["energy"].size, DRAWS_AT_ONCE):
        some = {name: values[start : start + DRAWS_AT_ONCE] for name, values in draws.items()}
        with np.errstate(all="ignore"):
            parts.append(evaluate(node, {**data_set.values, **some}, data_set.mask))
    return np.concatenate(parts)


def _groups_of_pymc(code: UserCode, data_set: Batch, chains: "Chains", notes: list[str]) -> Groups:
    """What PyMC's own functions make of the draws, on the model that the user's function builds."""
    import pymc as pm
    from arviz_base import dict_to_dataset
    from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

    from ...models.settings import own_settings
    from ...models.user_build import build
    from ...models.user_data import as_columns

    with own_settings(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        built = build(code, as_columns(data_set, 0))
        model = built.model
        coords, dims = coords_and_dims_for_inferencedata(model)
        reported = _free_variables(model, chains)
        sampled = reported | {name: _as_sampled(name, built, reported) for name in built.converted}
        posterior = dict_to_dataset(sampled, coords=coords, dims=dims)
        options = {"model": model, "progressbar": False, "compile_kwargs": {"mode": _interpreter()}}
        groups = {
            "observed_data": dict_to_dataset(
                find_observations(model), coords=coords, dims=dims, sample_dims=[]
            ),
            "constant_data": dict_to_dataset(find_constants(model), coords=coords, dims=dims, sample_dims=[]),
        }
        if model.observed_RVs:
            tree = xr.DataTree.from_dict({"posterior": posterior})
            groups["log_likelihood"] = pm.compute_log_likelihood(tree, extend_inferencedata=False, **options)
        if model.potentials:
            notes.append("The fit's `log_likelihood` leaves out each `pm.Potential`, as PyMC's does.")
        deterministics = pm.compute_deterministics(posterior, **options) if model.deterministics else {}
        groups["posterior"] = dict_to_dataset(reported, coords=coords, dims=dims).assign(deterministics)
    return groups


def _free_variables(model: Any, chains: "Chains") -> dict[str, Array]:
    """The draws of each of a model's parameters, as `(chain, draw, ...)` in the parameter's own shape."""
    shapes = model.compile_fn(
        [variable.shape for variable in model.free_RVs], inputs=[], mode=_interpreter()
    )({})
    sample_shape = chains.statistics["energy"].shape
    return {
        variable.name: np.moveaxis(chains.variables[variable.name], 0, -1).reshape(*sample_shape, *shape)
        for variable, shape in zip(model.free_RVs, shapes, strict=True)
    }


def _as_sampled(name: str, built: Any, reported: dict[str, Array]) -> Array:
    """An intercept as Bambi's PyMC model has it, from the one that is reported.

    The report is r = s - c, where s is sampled and the shift c reads only the slopes. Converting r once more
    gives r - c, so s = r + c = 2 r - (r - c).
    """
    import pytensor.tensor as pt
    from pytensor.graph.replace import vectorize_graph

    draws = {variable: pt.as_tensor(reported[variable.name]) for variable in built.model.free_RVs}
    converted_twice = vectorize_graph(built.converted[name], draws).eval(mode=_interpreter())
    return np.asarray(2 * reported[name] - converted_twice)


def _interpreter() -> Any:
    """PyTensor's mode that compiles nothing. For a few thousand draws it is the quicker."""
    import pytensor

    return pytensor.compile.Mode(linker="py", optimizer="fast_compile")


def _variable(name: str, values: Array, leading: tuple[str, ...]) -> xr.DataArray:
    """Values whose last axis runs over a vector's elements. A single number drops that axis."""
    if values.shape[-1] == 1:
        return xr.DataArray(values[..., 0], dims=leading)
    dim = f"{_node_name(name)}_dim"
    return xr.DataArray(values, {dim: np.arange(values.shape[-1])}, (*leading, dim))


def _node_name(name: str) -> str:
    """The name, unless it is one that a DataTree cannot hold."""
    return f"{name}_" if name in SAMPLE_DIMS else name.replace("/", "_")
