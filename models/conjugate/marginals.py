"""The posterior of one number in each replicate, as a mixture on the working scale of its family."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ...study.language.functions import Array
from .families import Family
from .quadrature import SCORE_TOLERANCE, Nodes, Search, ends, find_quantiles


@dataclass(frozen=True)
class Mixture:
    """Each array has shape `(replicate, component)`. Points come as `(replicate, point)`.

    Where the components are a rule over an unknown scale, `outermost` marks those at its ends.
    """

    family: type[Family]
    weights: Array
    parameters: tuple[Array, ...]
    outermost: Array | None = None

    @property
    def link(self) -> str:
        return self.family.link

    @property
    def breadth(self) -> int:
        """The number of components."""
        return int(self.weights.shape[1])

    @property
    def components(self) -> Family:
        return self.family(*self.parameters)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array) -> Self:
        outermost = None if self.outermost is None else self.outermost[rows]
        return type(self)(self.family, self.weights[rows], tuple(p[rows] for p in self.parameters), outermost)

    def replaced(self, rows: Array, other: "Mixture") -> "Mixture":
        """With `other` at `rows`. The narrower of the two repeats its last component, with no weight."""
        breadth = max(self.breadth, other.breadth)

        def merged(ours: Array, theirs: Array, mode: Literal["constant", "edge"]) -> Array:
            ours, theirs = (np.pad(x, [(0, 0), (0, breadth - x.shape[1])], mode) for x in (ours, theirs))
            ours[rows] = theirs
            return ours

        assert self.outermost is not None and other.outermost is not None
        parameters = tuple(
            merged(*pair, "edge") for pair in zip(self.parameters, other.parameters, strict=True)
        )
        weights = merged(self.weights, other.weights, "constant")
        return Mixture(self.family, weights, parameters, merged(self.outermost, other.outermost, "constant"))

    def cdf(self, w: Array) -> Array:
        return self._mixed(self._at_points().cdf(w[..., None]))

    def density(self, w: Array) -> Array:
        return self._mixed(np.exp(self._at_points().log_density(w[..., None])))

    def log_density(self, w: Array) -> Array:
        terms = self._at_points().log_density(w[..., None]) + np.log(self.weights)[:, None]
        return np.asarray(np.logaddexp.reduce(terms, -1))

    def moments(self) -> tuple[Array, Array]:
        """Give the mean m = sum(q_k m_k) and the SD, sqrt(sum(q_k (v_k + (m_k - m)^2))), on the natural
        scale.
        """
        means, variances = self.components.moments()
        if self.breadth == 1:
            return means[:, 0], np.sqrt(variances[:, 0])
        means, variances = (np.where(self.weights > 0, part, 0) for part in (means, variances))
        mean = (self.weights * means).sum(-1)
        return mean, np.sqrt((self.weights * (variances + (means - mean[:, None]) ** 2)).sum(-1))

    def bounds(self, depth: float) -> tuple[Array, Array]:
        """Columns between which lies all but about `exp(-depth)` of the mass."""
        centre, _, below, above = self.components.extent(depth)
        return (centre - below).min(-1, keepdims=True), (centre + above).max(-1, keepdims=True)

    def quantile(self, levels: Array) -> Array:
        """Invert `cdf`. A mixture's quantile lies between the least and the greatest of its components'."""
        of_components = self._at_points().ppf(levels[..., None])
        if self.breadth == 1:
            return of_components[..., 0]
        start, width = (
            self._mixed(of_components),
            np.vecdot(self.components.extent(1).width, self.weights)[:, None],
        )
        search = Search(start, width, of_components.min(-1), of_components.max(-1))
        return find_quantiles(
            lambda rows, w: self.take(rows).cdf(w[:, None])[:, 0], levels, search, SCORE_TOLERANCE
        )

    def nodes(self, count: int) -> Nodes:
        """Give each component a trapezoid rule of `count` points in u, where w = centre + width * sinh(u).

        The substitution spaces points closely in the bulk and sparsely in the tails. A weight is proportional
        to density(w) cosh(u). The rule reaches further as `count` grows, so that a moment which diverges
        never settles. The depth, and the widening of a narrow bulk by up to 4, are empirical, and guarded by
        `test_moments_of_a_ratio_exist_only_when_they_should`.
        """
        components = self.family(*(parameter[..., None] for parameter in self.parameters))
        centre, width, below, above = components.extent(20 + count / 4, power=2)
        width = width * np.clip(1 / width, 1, 4)
        first, last = -np.arcsinh(below / width), np.arcsinh(above / width)
        u = first + (last - first) * np.linspace(0, 1, count)
        w = centre + width * np.sinh(u)
        roots = np.exp(components.log_density(w) / 2) * np.sqrt(np.cosh(u))
        roots *= np.sqrt(self.weights / np.vecdot(roots, roots))[..., None]
        outermost = np.tile(ends(count), (1, self.breadth))
        if self.outermost is not None:
            outermost = outermost | self.outermost.repeat(count, -1)
        return Nodes(w.reshape(len(self), -1), roots.reshape(len(self), -1), outermost)

    def _at_points(self) -> Family:
        """The components, shaped for `(replicate, point, component)`."""
        return self.family(*(parameter[:, None] for parameter in self.parameters))

    def _mixed(self, values: Array) -> Array:
        return np.asarray(np.einsum("rpc,rc->rp", values, self.weights))
