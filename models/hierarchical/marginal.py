"""The posterior of one data set's shared parameters, with the effects integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...study.language.expression import Number
from ...study.language.functions import Array
from ...study.program import Program
from ..batch import Batch
from ..compiled.calls import expand
from ..compiled.kernel import Loaded
from .conditionals import draw_effects
from .nodes import Model
from .structure import Hierarchy, normal_components

# For up to so many groups: the spacing of an effect's nodes in SDs, and the fall in its log density at which
# they end. The groups' errors add up in the weights, so many groups need a finer and a longer rule.
RULES = ((30, 1.7, 4.5), (300, 1.2, 6.5), (np.inf, 0.8, 9.0))
DEPTH_WITH_HEAVY_TAILS = 30.0  # carries the nodes across the dip between the two modes that a t can give


@dataclass(frozen=True)
class Layout:
    """Where the `effects` and the `shared` parameters lie in a point of the compiled model.

    The shared ones are in the proposal's order: the spread, those that are reported, and then the rest. The
    first axes of a Sobol point are the most even.
    """

    program: Program
    hierarchy: Hierarchy
    effects: Array
    shared: Array

    @classmethod
    def of(cls, program: Program, hierarchy: Hierarchy, reported: list[str]) -> "Layout":
        places = cls._places(program)
        in_order = dict.fromkeys([hierarchy.spread, *reported, *hierarchy.shared])
        shared = [name for name in in_order if name and name in hierarchy.shared]
        return cls(
            program,
            hierarchy,
            effects=np.concatenate([places[name] for name in hierarchy.effects]),
            shared=np.concatenate([places[name] for name in shared]),
        )

    @cached_property
    def places(self) -> dict[str, Array]:
        return self._places(self.program)

    @staticmethod
    def _places(program: Program) -> dict[str, Array]:
        sizes = [prior.size or 1 for prior in program.priors.values()]
        return dict(zip(program.priors, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


class Marginal:
    """p(φ, y) on PyMC's unconstrained scale. `loaded` holds the data of the one `trial`."""

    def __init__(self, layout: Layout, loaded: Loaded, trial: Batch) -> None:
        self.layout, self.loaded, self._trial = layout, loaded, trial
        # This object owns the arrays whose addresses the model holds.
        self._sloped = loaded.without_priors() if layout.hierarchy.is_mixture else loaded
        self._model = Model(loaded.density.address, loaded.table, self._sloped.table, layout.effects)
        self._step, self._depth = next(rule for most, *rule in RULES if len(layout.effects) <= most)
        if layout.hierarchy.has_heavy_tails:
            self._depth = DEPTH_WITH_HEAVY_TAILS

    @property
    def start(self) -> Array:
        return np.asarray(self.loaded.start[self.layout.shared])

    def log_density(self, shared: Array) -> Array:
        """log p(φ, y) at each φ along the last axis, or -inf where it cannot be found.

        It is the weight of one draw, which any draw gives but for the error of the quadrature.
        """
        flat = shared.reshape(-1, shared.shape[-1])
        _, log_weights = self.draw(flat, np.full((len(flat), 1, len(self.layout.effects)), 0.5))
        return np.where(np.isfinite(log_weights), log_weights, -np.inf).reshape(shared.shape[:-1])

    def draw(self, shared: Array, uniforms: Array, fineness: float = 1) -> tuple[Array, Array]:
        """Whole points as `(φ, draw, parameter)`, and log p(φ, u, y) - log q(u | φ) at each."""
        points = self.loaded.start[None].repeat(len(shared), axis=0)
        points[:, self.layout.shared] = shared
        priors = self._components(points)
        return draw_effects(
            self._model, points, priors, uniforms, self._step / fineness, self._depth * fineness
        )

    def _components(self, points: Array) -> Array:
        """The log weight, mean and precision of each normal component of each effect's prior, by point.

        An effect with fewer components than another repeats its last, with no weight.
        """
        layout = self.layout
        if not layout.hierarchy.is_mixture:
            return np.zeros((len(points), 1, 3, len(layout.effects)))
        parameters = self.loaded.split(expand(self.loaded, points)[:, None])
        at_points = replace(self._trial, values={**self._trial.values, **parameters})
        priors = [layout.program.priors[name] for name in layout.hierarchy.effects]
        most = max(len(normal_components(prior.distribution)) for prior in priors)
        tables = []
        for prior in priors:
            call, normals = prior.distribution, normal_components(prior.distribution)
            weights = at_points.evaluate(call.args[0] if call.function == "mixture" else Number(1))[:, 0]
            table = np.full((len(points), most, 3, prior.size or 1), -np.inf)
            table[:, : len(normals), 0] = np.log(weights)[..., None]
            for position in range(most):
                normal = normals[min(position, len(normals) - 1)]
                mean, sd = (at_points.evaluate(node)[:, 0] for node in normal.args)
                table[:, position, 1], table[:, position, 2] = mean, sd**-2
            tables.append(table)
        return np.concatenate(tables, axis=-1)
