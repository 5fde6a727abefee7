"""The NUTS engine: nutpie on the compiled PyMC model, checked by ArviZ, and retried if need be."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compile_pymc import CompiledPyMCModel

from ..diagnostics.convergence import Breach, check_chains, mean_error
from ..results.notes import SEVERAL_MODES
from ..results.problems import FitProblem
from ..results.quantities import Quantity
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
# A drop in log density from the mode which tuning may be too short to climb. For a normal it is z^2 / 2,
# so this is about 140 SDs.
FAR_BELOW = 1e4
LEAST_SHARE = 1e-3  # of the posterior: a mode with less would get only a few of the default 4,000 draws
# nutpie asks for another start for as long as one is invalid. Each request narrows the jitter by this factor,
# and after this many, five for each of the default chains, the likelihood's peak is no longer offered.
JITTER_DECAY = 0.9
MOST_REQUESTS_AT_PEAK = 20


@dataclass(frozen=True)
class Chains:
    """One fit. The parameters and estimands in `variables` have shape `(vector, chain, draw)`.

    `trouble` is why it did not converge, and `earlier` why the first attempt did not. If the posterior is
    made of weighted draws in place of the chains' own, `weighted` says why. Each is None otherwise.
    """

    posterior: Draws
    variables: dict[str, Array]
    statistics: dict[str, Array]
    diagnostics: dict[str, float]
    trouble: FitProblem | None
    earlier: FitProblem | None
    weighted: FitProblem | None = None
    points: Array | None = None  # the draws on the unconstrained scale, as `(chain, draw, parameter)`


@dataclass(frozen=True)
class _Trace:
    """What nutpie returns, without its tuning.

    `recorded` holds the model's variables as `(draw, element)`, one chain after another. `points` holds the
    draws on the unconstrained scale as `(chain, draw, parameter)`, and each statistic is `(chain, draw)`.
    """

    recorded: Array
    points: Array
    statistics: dict[str, Array]


class NutsEngine:
    """The No-U-Turn sampler, on one data set at a time. `effort` multiplies the number of draws."""

    def __init__(self, target: Target, resolved: ResolvedAnalysis, effort: int = 1) -> None:
        self._target, self._resolved = target, resolved
        self._attempts = [
            settings.model_copy(update={"draws": settings.draws * effort})
            for settings in (resolved.spec.sampler or DEFAULT_SAMPLER).attempts()
        ]

    def fit(self, batch: Batch, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        info, parts = FitInfo(), []
        for position in range(len(batch)):
            chains = self.sample(batch.take([position]), seeds)
            if isinstance(chains, FitProblem):
                info.failed[position] = chains
                continue
            parts.append((np.array([position]), chains.posterior))
            if chains.trouble:
                info.unconverged[position] = chains.trouble
            elif chains.weighted:
                info.notes[position] = chains.weighted
            elif chains.earlier:
                info.notes[position] = FitProblem("retried", str(chains.earlier))
            for name, value in chains.diagnostics.items():
                info.diagnostics.setdefault(name, np.full(len(batch), np.nan))[position] = value
        return Stacked(len(batch), parts), info

    def sample(self, data_set: Batch, seeds: Seeds) -> Chains | FitProblem:
        """For a batch of one: the first attempt that converges, else the last; or why there is none."""
        loaded = self._target.load(data_set, 0)
        if isinstance(loaded, FitProblem):
            return loaded
        seeds = seeds.child(data_set.replicates[0])
        search = search_modes(loaded, seeds.generator("modes"))
        chains: Chains | None = None
        first_trouble: FitProblem | None = None
        for attempt, settings in enumerate(self._attempts):
            try:
                start = _starts(loaded, search, is_retry=attempt > 0)
                trace = _run(loaded, settings, start, seeds.child(attempt))
            except RuntimeError as error:
                return chains or FitProblem("sampler error", " ".join(str(error).split()))
            posterior = Draws(data_set, loaded.split(trace.recorded[None]))
            chains = replace(self._checked(posterior, trace.statistics, first_trouble), points=trace.points)
            if len(search.modes) > 1:
                chains = _across_modes(
                    chains, loaded, search, trace.points, seeds.generator(attempt, "mixture")
                )
            chains.diagnostics["attempts"] = attempt + 1
            if not chains.trouble:
                break
            first_trouble = first_trouble or chains.trouble
        assert chains
        return chains

    def _checked(self, posterior: Draws, statistics: dict[str, Array], earlier: FitProblem | None) -> Chains:
        """The chains, with every element of every parameter and estimand held to the study's limits."""
        resolved, chain_and_draw = self._resolved, statistics["energy"].shape
        variables = {
            name: posterior.values(resolved.expression(name)).reshape(-1, *chain_and_draw)
            for name in (*posterior.parameters, *resolved.estimands)
        }
        elements = {
            str(Quantity(name, element=position if len(vector) > 1 else None)): draws
            for name, vector in variables.items()
            for position, draws in enumerate(vector)
        }
        diagnostics, breaches = check_chains(elements, statistics, resolved.spec.convergence)
        if resolved.estimands:
            estimands = np.concatenate([variables[name] for name in resolved.estimands])
            diagnostics["mcse"] = float(mean_error(estimands).max())
        return Chains(posterior, variables, statistics, diagnostics, _as_problem(breaches), earlier)


def _as_problem(breaches: list[Breach]) -> FitProblem | None:
    """One problem, which is counted under the first breach and lists them all."""
    if not breaches:
        return None
    return FitProblem(breaches[0].check, "; ".join(breach.detail for breach in breaches))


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
        parameters = loaded.split(expand(loaded, sample.points)[None])
        posterior = Draws(chains.posterior.batch, parameters, sample.weights[None])
        note = FitProblem(SEVERAL_MODES, f"{len(search.modes)} found, and weighted by importance sampling")
        diagnostics = {"pareto_k": sample.pareto_k, "ess": sample.ess}
        return replace(chains, posterior=posterior, diagnostics=diagnostics, trouble=None, weighted=note)
    if any(mode.share > LEAST_SHARE for mode in neglected):
        detail = f"the chains do not move freely between the {len(search.modes)} found"
        if chains.trouble:
            detail += f"; {chains.trouble}"
        return replace(chains, trouble=FitProblem(SEVERAL_MODES, detail))
    return chains


def _starts(loaded: Loaded, search: Search, is_retry: bool) -> Callable[[int], Array]:
    """The function that gives each chain its starting point, from a seed.

    Chains start as PyMC's do, within 1 of its starting point on the unconstrained scale, unless that is far
    from the posterior or a lesser mode could trap them there. They then start within 2 SDs of the modes in
    turn, as they do in a retry. If no mode is known, every other chain starts where the likelihood peaks, so
    that R-hat can see a conflict with the prior.
    """
    requests = itertools.count()

    def start(seed: int) -> Array:
        request = next(requests)
        jitter = np.random.default_rng(seed).uniform(-1, 1, len(loaded.start))
        usual_start = loaded.start + jitter
        log_density = densities(loaded, usual_start[None])[0][0]
        shrinkage = JITTER_DECAY**request
        if not search.modes:
            if request % 2 == 1 and request < MOST_REQUESTS_AT_PEAK:
                return np.asarray(search.likelihood_peak + 1e-4 * jitter)  # just enough for chains to differ
            if log_density > -np.inf:
                return np.asarray(usual_start)
            return np.asarray(search.valid_point + shrinkage * jitter)
        if is_retry or search.has_traps or log_density < search.modes[0].height - FAR_BELOW:
            mode = search.modes[request % len(search.modes)]
            return np.asarray(mode.point + 2 * shrinkage * mode.root @ jitter)
        return np.asarray(usual_start)

    return start


def _run(loaded: Loaded, settings: SamplerSettings, start: Callable[[int], Array], seeds: Seeds) -> _Trace:
    """Run nutpie once on the compiled density, with its chains on one core."""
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
        [pa.record_batch(chain).slice(settings.tune) for chain in part]
        for part in sampler.wait().get_arrow_trace()
    )
    recorded = [chain["draws"].flatten().to_numpy().reshape(settings.draws, width) for chain in draws]
    points = np.stack([chain["unconstrained_draw"].flatten().to_numpy() for chain in statistics])
    return _Trace(
        np.concatenate(recorded),
        points.reshape(settings.chains, settings.draws, len(loaded.start)),
        {name: np.stack([np.asarray(chain[name]) for chain in statistics]) for name in STATISTICS},
    )
