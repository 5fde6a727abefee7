"""The NUTS engine: nutpie on the compiled PyMC model, checked by ArviZ, and retried if need be."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compile_pymc import CompiledPyMCModel

from ..diagnostics.convergence import check_chains, mean_error
from ..study.analysis import ResolvedAnalysis
from ..study.language.functions import Array
from ..study.schema import DEFAULT_SAMPLER, SamplerSettings
from .batch import Batch
from .compiled.calls import densities, expand
from .compiled.kernel import Loaded
from .compiled.modes import Search, search_modes
from .compiled.target import Target
from .engine import FitInfo, Seeds
from .multimodal import poorly_visited, sample_across
from .posterior import Draws, Posterior, Stacked

STATISTICS = ("diverging", "maxdepth_reached", "energy", "depth", "step_size", "logp")
FAR_BELOW = 1e4  # a drop in log density from the mode, about 140 SDs, which tuning may be too short to climb
LEAST_SHARE = 1e-3  # of the posterior: a few of the default 4,000 draws


@dataclass(frozen=True)
class Chains:
    """One fit. The parameters and estimands in `variables` have shape `(vector, chain, draw)`.

    `trouble` says why it did not converge, and `earlier` why the first attempt did not. If the posterior is
    made of weighted draws in place of the chains' own, `weighted` says why.
    """

    posterior: Draws
    variables: dict[str, Array]
    statistics: dict[str, Array]
    diagnostics: dict[str, float]
    trouble: str
    earlier: str
    weighted: str = ""


class NutsEngine:
    """`effort` multiplies the number of draws."""

    def __init__(self, target: Target, planned: ResolvedAnalysis, effort: int = 1) -> None:
        self._target, self._planned = target, planned
        attempts = (planned.spec.sampler or DEFAULT_SAMPLER).attempts()
        self._attempts = [each.model_copy(update={"draws": each.draws * effort}) for each in attempts]

    def fit(self, batch: Batch, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        info, parts = FitInfo(), []
        for position in range(len(batch)):
            one = batch.take([position])
            if isinstance(chains := self.sample(one, seeds), str):
                info.failed[position] = chains
                continue
            parts.append((np.array([position]), chains.posterior))
            if chains.trouble:
                info.unconverged[position] = chains.trouble
            elif chains.weighted:
                info.notes[position] = chains.weighted
            elif chains.earlier:
                info.notes[position] = f"retried: {chains.earlier}"
            for name, value in chains.diagnostics.items():
                info.diagnostics.setdefault(name, np.full(len(batch), np.nan))[position] = value
        return Stacked(len(batch), parts), info

    def sample(self, one: Batch, seeds: Seeds) -> Chains | str:
        """For a block of one: the first attempt that converges, else the last; or why there is none."""
        if isinstance(loaded := self._target.load(one, 0), str):
            return loaded
        seeds = seeds.child(one.replicates[0])
        search = search_modes(loaded, seeds.generator("modes"))
        chains: Chains | None = None
        for number, settings in enumerate(self._attempts):
            try:
                start = _starts(loaded, search, is_retry=number > 0)
                draws, points, statistics = _run(loaded, settings, start, seeds.child(number))
            except RuntimeError as error:
                return chains or f"sampler error: {' '.join(str(error).split())}"
            earlier = chains.earlier or chains.trouble if chains else ""
            chains = self._checked(Draws(one, loaded.split(draws[None])), statistics, earlier)
            if len(search.modes) > 1:
                chains = _across_modes(chains, loaded, search, points, seeds.generator(number, "mixture"))
            chains.diagnostics["attempts"] = number + 1
            if not chains.trouble:
                break
        assert chains
        return chains

    def _checked(self, posterior: Draws, statistics: dict[str, Array], earlier: str) -> Chains:
        planned, shape = self._planned, statistics["energy"].shape
        variables = {
            name: posterior.values(planned.expression(name)).reshape(-1, *shape)
            for name in (*posterior.parameters, *planned.estimands)
        }
        elements = {
            name if len(values) == 1 else f"{name}[{i}]": each
            for name, values in variables.items()
            for i, each in enumerate(values)
        }
        diagnostics, trouble = check_chains(elements, statistics, planned.spec.convergence)
        if planned.estimands:
            diagnostics["mcse"] = float(
                mean_error(np.concatenate([variables[x] for x in planned.estimands])).max()
            )
        return Chains(posterior, variables, statistics, diagnostics, trouble, earlier)


def _across_modes(
    chains: Chains, loaded: Loaded, search: Search, points: Array, rng: np.random.Generator
) -> Chains:
    """The fit of a posterior with several modes, given the chains' `points` as `(chain, draw, parameter)`.

    Chains give the modes their right weights only if they move freely between them. If they do not,
    importance sampling from a mixture over the modes gives the answer, provided that it passes its checks.
    """
    neglected = poorly_visited(search.modes, points)
    if not neglected and not chains.trouble:
        return chains
    pooled = points.reshape(-1, points.shape[-1])
    sample = sample_across(loaded, search.modes, pooled, rng) if search.is_complete else None
    if sample is not None:
        drawn = loaded.split(expand(loaded, sample.points)[None])
        posterior = Draws(chains.posterior.block, drawn, sample.weights[None])
        note = f"several modes: {len(search.modes)} found, and weighted by importance sampling"
        diagnostics = {"pareto_k": sample.pareto_k, "ess": sample.ess}
        return replace(chains, posterior=posterior, diagnostics=diagnostics, trouble="", weighted=note)
    if any(mode.share > LEAST_SHARE for mode in neglected):
        cause = f"several modes: the chains do not move freely between the {len(search.modes)} found"
        return replace(chains, trouble=f"{cause}; {chains.trouble}" if chains.trouble else cause)
    return chains


def _starts(loaded: Loaded, search: Search, is_retry: bool) -> Callable[[int], Array]:
    """The function that gives each chain its starting point, from a seed.

    Chains start as PyMC's do, unless that is far from the posterior or a lesser mode could trap them there.
    They then start about the modes in turn, as they do in a retry. If no mode is known, every other chain
    starts where the likelihood peaks, so that R-hat can see a conflict with the prior.
    """
    turns = itertools.count()

    def start(seed: int) -> Array:
        jitter, turn = np.random.default_rng(seed).uniform(-1, 1, len(loaded.start)), next(turns)
        usual = loaded.start + jitter
        height = densities(loaded, usual[None])[0][0]
        shrinkage = 0.9**turn  # nutpie asks again for as long as a point is invalid
        if not search.modes:
            if turn % 2 and turn < 20:  # the later turns follow invalid points
                return np.asarray(search.likelihood_peak + 1e-4 * jitter)
            return np.asarray(usual if height > -np.inf else search.valid_point + shrinkage * jitter)
        if is_retry or search.has_traps or height < search.modes[0].height - FAR_BELOW:
            mode = search.modes[turn % len(search.modes)]
            return np.asarray(mode.point + 2 * shrinkage * mode.root @ jitter)
        return np.asarray(usual)

    return start


def _run(
    loaded: Loaded, settings: SamplerSettings, start: Callable[[int], Array], seeds: Seeds
) -> tuple[Array, Array, dict[str, Array]]:
    """The draws of all chains, joined; the same on the unconstrained scale, as `(chain, draw, parameter)`;
    and the sampler's statistics, as `(chain, draw)`."""
    width = sum(loaded.sizes.values())
    model = CompiledPyMCModel(
        compiled_logp_func=loaded.density,
        compiled_expand_func=loaded.expand,
        initial_point_func=start,
        user_data=loaded.table,
        n_expanded=width,
        shape_info=(["draws"], None, [(width,)]),
        _n_dim=len(loaded.start),
        **dict.fromkeys(
            ("dims", "shared_data", "shared_var_keys", "logp_func", "expand_func", "_shapes", "_coords")
        ),
    )
    # A blocking call would swallow Ctrl-C and return the chains cut short.
    sampler = nutpie.sample(
        model,
        **settings.model_dump(),
        seed=seeds.integer(),
        cores=1,
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
        store_unconstrained=True,
    )
    draws, statistics = (
        [pa.record_batch(x).slice(settings.tune) for x in part] for part in sampler.wait().get_arrow_trace()
    )
    joined = np.concatenate(
        [chain["draws"].flatten().to_numpy().reshape(settings.draws, width) for chain in draws]
    )
    points = np.stack([chain["unconstrained_draw"].flatten().to_numpy() for chain in statistics])
    points = points.reshape(settings.chains, settings.draws, len(loaded.start))
    return joined, points, {name: np.stack([np.asarray(x[name]) for x in statistics]) for name in STATISTICS}
