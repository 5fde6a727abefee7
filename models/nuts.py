"""The NUTS engine: nutpie on the compiled PyMC model, checked by ArviZ, and retried if need be."""

import itertools
from dataclasses import dataclass

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compile_pymc import CompiledPyMCModel

from calibrant.diagnostics.convergence import check_chains, mean_error
from calibrant.models.block import Block
from calibrant.models.compiled.kernel import Loaded
from calibrant.models.compiled.modes import find_modes
from calibrant.models.compiled.target import Target
from calibrant.models.engine import FitInfo, Seeds
from calibrant.models.posterior import Draws, Posterior, Stacked
from calibrant.study.analysis import Planned
from calibrant.study.functions import Array
from calibrant.study.schema import DEFAULT_SAMPLER, SamplerSettings

STATISTICS = ("diverging", "maxdepth_reached", "energy", "depth", "step_size", "logp")


@dataclass(frozen=True)
class Chains:
    """One fit. The parameters and estimands in `variables` have shape `(vector, chain, draw)`.

    `trouble` says why it did not converge, and `earlier` why the first attempt did not.
    """

    posterior: Draws
    variables: dict[str, Array]
    statistics: dict[str, Array]
    diagnostics: dict[str, float]
    trouble: str
    earlier: str


class NutsEngine:
    """`effort` multiplies the number of draws."""

    def __init__(self, target: Target, planned: Planned, effort: int = 1) -> None:
        self._target, self._planned = target, planned
        attempts = (planned.spec.sampler or DEFAULT_SAMPLER).attempts()
        self._attempts = [each.model_copy(update={"draws": each.draws * effort}) for each in attempts]

    def fit(self, block: Block, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        info, parts = FitInfo(), []
        for position in range(len(block)):
            one = block.take([position])
            if isinstance(chains := self.sample(one, seeds), str):
                info.failed[position] = chains
                continue
            parts.append((np.array([position]), chains.posterior))
            if chains.trouble:
                info.unconverged[position] = chains.trouble
            elif chains.earlier:
                info.notes[position] = f"retried: {chains.earlier}"
            for name, value in chains.diagnostics.items():
                info.diagnostics.setdefault(name, np.full(len(block), np.nan))[position] = value
        return Stacked(len(block), parts), info

    def sample(self, one: Block, seeds: Seeds) -> Chains | str:
        """For a block of one: the first attempt that converges, else the last; or why there is none."""
        if isinstance(loaded := self._target.load(one, 0), str):
            return loaded
        seeds = seeds.child(one.replicates[0])
        modes = [mode.point for mode in find_modes(loaded, seeds.generator("modes"))]
        chains: Chains | None = None
        for number, settings in enumerate(self._attempts):
            try:
                draws, statistics = _run(loaded, settings, modes, seeds.child(number))
            except RuntimeError as error:
                return chains or f"sampler error: {' '.join(str(error).split())}"
            earlier = chains.earlier or chains.trouble if chains else ""
            chains = self._checked(Draws(one, loaded.split(draws[None])), statistics, earlier)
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


def _run(
    loaded: Loaded, settings: SamplerSettings, modes: list[Array], seeds: Seeds
) -> tuple[Array, dict[str, Array]]:
    """The draws of all chains, joined, and the sampler's statistics as `(chain, draw)`.

    Chains start as PyMC's do. If there are several modes they start in each, so that R-hat can see them.
    """
    turn = itertools.count()

    def start(seed: int) -> Array:
        jitter, number = np.random.default_rng(seed).uniform(-1, 1, len(loaded.start)), next(turn)
        if len(modes) > 1 or (modes and number >= 20 * settings.chains):
            return np.asarray(modes[number % len(modes)] + 1e-4 * jitter)
        return np.asarray(loaded.start + jitter)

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
    )
    draws, statistics = (
        [pa.record_batch(x).slice(settings.tune) for x in part] for part in sampler.wait().get_arrow_trace()
    )
    joined = np.concatenate(
        [chain["draws"].flatten().to_numpy().reshape(settings.draws, width) for chain in draws]
    )
    return joined, {name: np.stack([np.asarray(x[name]) for x in statistics]) for name in STATISTICS}
