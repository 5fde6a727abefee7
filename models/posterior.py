"""What a posterior can be asked, and the posterior that is a set of weighted draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..diagnostics.tails import heavy_tailed
from ..study.language.evaluate import evaluate
from ..study.language.expression import Name, Node, names, rewrite
from ..study.language.functions import Array
from .batch import Batch

CELLS = 2**15  # values evaluated at once, when an expression runs over both draws and participants


@dataclass(frozen=True)
class Description:
    """An expression's posterior. Each array has shape `(replicate, vector)`.

    `quantiles` has a leading axis of levels. `error` is the engine's own standard error in `mean`: 0 for
    an exact answer. `unreliable` marks a mean that does not exist or whose tail is too heavy to trust.
    """

    mean: Array
    sd: Array
    quantiles: Array
    error: Array
    unreliable: Array


class Posterior(Protocol):
    """The posteriors of a batch's replicates. Expressions read parameters and the batch's values."""

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        """The mean, the SD and the quantiles at `levels`."""
        ...

    def probability(self, condition: Node) -> tuple[Array, Array]:
        """The probability of a condition, and the engine's standard error in it, as `(replicate, vector)`."""
        ...


@dataclass(frozen=True)
class Draws:
    """Draws of each parameter, with shape `(replicate, draw, vector)`.

    `weights`, if any, have shape `(replicate, draw)` and sum to 1. The draws fall into `batches` equal
    runs that are nearly independent of each other, whose spread gives the error of an answer.
    """

    batch: Batch
    parameters: Mapping[str, Array]
    weights: Array | None = None
    batches: int = 20
    _known: dict[Node, Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def count(self) -> int:
        return int(next(iter(self.parameters.values())).shape[1])

    def values(self, node: Node) -> Array:
        """An expression at every draw, with shape `(replicate, vector, draw)`."""
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node].swapaxes(1, 2)

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        values = self.values(node)
        with np.errstate(all="ignore"):
            mean, error = self._mean(values)
            variance = self._weighted((values - mean[..., None]) ** 2).sum(-1)
            ordered, quantiles = self._quantiles(values, np.asarray(levels))
            sd = np.sqrt(variance * self.count / (self.count - 1) if self.weights is None else variance)
            spread = self._weighted(values - mean[..., None]) if self.weights is not None else ordered
        return Description(mean, sd, quantiles, error, heavy_tailed(spread))

    def probability(self, condition: Node) -> tuple[Array, Array]:
        probability, error = self._mean(self.values(condition))
        return np.clip(probability, 0, 1), np.maximum(error, 1 / self.count)

    def _evaluate(self, node: Node) -> Array:
        """An estimand in a condition is not worked out again; one over participants goes in pieces."""
        known = {part: f"known {number}" for number, part in enumerate(self._known)}
        node = rewrite(node, lambda part: Name(known[part]) if part in known else None)
        drawn = {**self.parameters, **{name: self._known[part] for part, name in known.items()}}
        drawn = {name: drawn[name][:, :, None] for name in names(node) & drawn.keys()}

        def piece(batch: Batch, replicates: slice, draws: slice) -> Array:
            data = {name: batch.values[name][:, None] for name in names(node) - drawn.keys()}
            values = data | {name: value[replicates, draws] for name, value in drawn.items()}
            value = evaluate(node, values, batch.mask[:, None])[..., 0, :]
            return np.broadcast_to(value, (len(batch), len(range(self.count)[draws]), value.shape[-1]))

        if not (names(node) - drawn.keys()) & self.batch.columns:
            return piece(self.batch, slice(None), slice(None))
        step, rows = max(CELLS // self.batch.n, 1), []
        for one in (slice(position, position + 1) for position in range(len(self.batch))):
            batch = self.batch.take(one)
            rows.append(
                np.hstack([piece(batch, one, slice(at, at + step)) for at in range(0, self.count, step)])
            )
        return np.concatenate(rows)

    def _weighted(self, values: Array) -> Array:
        return values / self.count if self.weights is None else values * self.weights[:, None]

    def _mean(self, values: Array) -> tuple[Array, Array]:
        mean = self._weighted(values).sum(-1)
        starts = np.arange(self.batches) * self.count // self.batches
        shares = np.add.reduceat(self._weighted(values - mean[..., None]), starts, axis=-1)
        return mean, np.sqrt((shares**2).sum(-1) * self.batches / (self.batches - 1))

    def _quantiles(self, values: Array, levels: Array) -> tuple[Array, Array]:
        """Each draw stands at the middle of its own share of the probability."""
        if self.weights is None:
            ordered = np.sort(values, axis=-1)
            weights = np.full(ordered.shape, 1 / self.count)
        else:
            order = np.argsort(values, axis=-1)
            ordered = np.take_along_axis(values, order, -1)
            weights = np.take_along_axis(self.weights[:, None], order, -1)
        middles = weights.cumsum(-1) - weights / 2
        above = np.stack([(middles < level).sum(-1) for level in levels], -1).clip(1, self.count - 1)
        (p0, p1), (x0, x1) = (
            [np.take_along_axis(a, above - i, -1) for i in (1, 0)] for a in (middles, ordered)
        )
        quantiles = np.where(x0 == x1, x0, x0 + ((levels - p0) / (p1 - p0)).clip(0, 1) * (x1 - x0))
        return ordered, np.moveaxis(np.where(np.isnan(ordered[..., -1:]), np.nan, quantiles), -1, 0)


@dataclass(frozen=True)
class Stacked:
    """The posteriors of `count` replicates, in parts that each cover some positions. The rest are blank."""

    count: int
    parts: Sequence[tuple[Array, Posterior]]

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        found = [part.describe(node, levels) for _, part in self.parts]
        mean, sd, error, unreliable = (
            self._join([getattr(each, name) for each in found])
            for name in ("mean", "sd", "error", "unreliable")
        )
        quantiles = [self._join([each.quantiles[level] for each in found]) for level in range(len(levels))]
        return Description(mean, sd, np.stack(quantiles), error, unreliable)

    def probability(self, condition: Node) -> tuple[Array, Array]:
        found = [part.probability(condition) for _, part in self.parts]
        return self._join([each[0] for each in found]), self._join([each[1] for each in found])

    def _join(self, values: list[Array]) -> Array:
        joined = np.full((self.count, values[0].shape[1] if values else 1), np.nan)
        for (positions, _), value in zip(self.parts, values, strict=True):
            joined[positions] = value
        return joined
