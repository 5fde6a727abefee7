"""What a posterior can be asked, and the posterior that is a set of weighted draws."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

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


@runtime_checkable
class InParts(Protocol):
    """A posterior that can be had in parts, each with the positions in the batch that it covers."""

    @property
    def parts(self) -> Iterable[tuple[Array, Posterior]]: ...


@dataclass(frozen=True)
class Draws:
    """Draws of each parameter, with shape `(replicate, draw, vector)`.

    `weights`, if any, have shape `(replicate, draw)` and sum to 1. The draws fall into `runs` equal
    stretches that are nearly independent of each other, whose spread gives the error of an answer.
    """

    batch: Batch
    parameters: Mapping[str, Array]
    weights: Array | None = None
    runs: int = 20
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
        """The moments and quantiles of the draws. With no weights, the variance has the divisor n - 1."""
        values = self.values(node)
        with np.errstate(all="ignore"):
            mean, error = self._mean_and_error(values)
            deviations = values - mean[..., None]
            variance = self._weighted(deviations**2).sum(-1)
            ordered, quantiles = self._quantiles(values, np.asarray(levels))
            if self.weights is None:
                sd = np.sqrt(variance * self.count / (self.count - 1))
                terms_of_mean = ordered
            else:
                sd = np.sqrt(variance)
                # About the middle draw: one huge draw carries the mean off, and the rest then look alike.
                terms_of_mean = self._weighted(values - ordered[..., self.count // 2, None])
        return Description(mean, sd, quantiles, error, heavy_tailed(terms_of_mean))

    def probability(self, condition: Node) -> tuple[Array, Array]:
        """The share of the draws that meet a condition. Its error is at least one draw's share."""
        probability, error = self._mean_and_error(self.values(condition))
        return np.clip(probability, 0, 1), np.maximum(error, 1 / self.count)

    def _evaluate(self, node: Node) -> Array:
        """An expression at every draw, with shape `(replicate, draw, vector)`.

        A part that has been evaluated before, such as the estimand in a condition, is reused. An expression
        that runs over participants is evaluated a few draws at a time, to bound memory.
        """
        aliases = {part: f"known {number}" for number, part in enumerate(self._known)}
        node = rewrite(node, lambda part: Name(aliases[part]) if part in aliases else None)
        available = {**self.parameters, **{alias: self._known[part] for part, alias in aliases.items()}}
        drawn = {name: available[name][:, :, None] for name in names(node) & available.keys()}
        data_names = names(node) - drawn.keys()

        def piece(batch: Batch, replicates: slice, draws: slice) -> Array:
            data = {name: batch.values[name][:, None] for name in data_names}
            values = data | {name: value[replicates, draws] for name, value in drawn.items()}
            value = evaluate(node, values, batch.mask[:, None])[..., 0, :]
            return np.broadcast_to(value, (len(batch), len(range(self.count)[draws]), value.shape[-1]))

        if data_names.isdisjoint(self.batch.columns):
            return piece(self.batch, slice(None), slice(None))
        step = max(CELLS // self.batch.n, 1)
        stretches = [slice(start, start + step) for start in range(0, self.count, step)]
        by_replicate = []
        for position in range(len(self.batch)):
            replicate = slice(position, position + 1)
            data_set = self.batch.take(replicate)
            by_replicate.append(np.hstack([piece(data_set, replicate, draws) for draws in stretches]))
        return np.concatenate(by_replicate)

    def _weighted(self, values: Array) -> Array:
        """Each value times the weight of its draw."""
        return values / self.count if self.weights is None else values * self.weights[:, None]

    def _mean_and_error(self, values: Array) -> tuple[Array, Array]:
        """The weighted mean, and its standard error by the method of batch means."""
        mean = self._weighted(values).sum(-1)
        starts = np.arange(self.runs) * self.count // self.runs
        run_sums = np.add.reduceat(self._weighted(values - mean[..., None]), starts, axis=-1)
        return mean, batch_means_error(run_sums, axis=-1)

    def _quantiles(self, values: Array, levels: Array) -> tuple[Array, Array]:
        """The sorted values, and their quantiles with the levels along the first axis.

        Draw i stands at the middle of its own share of the probability, p_i = w_1 + ... + w_i - w_i / 2, and
        a quantile is interpolated linearly between two draws. With equal weights that is Hazen's definition,
        R's type 5. A quantile is NaN if any value is.
        """
        if self.weights is None:
            ordered = np.sort(values, axis=-1)
            weights = np.full(ordered.shape, 1 / self.count)
        else:
            order = np.argsort(values, axis=-1)
            ordered = np.take_along_axis(values, order, -1)
            weights = np.take_along_axis(self.weights[:, None], order, -1)
        middles = weights.cumsum(-1) - weights / 2
        above = np.stack([np.sum(middles < level, axis=-1) for level in levels], -1).clip(1, self.count - 1)
        p_below, p_above = (np.take_along_axis(middles, draw, -1) for draw in (above - 1, above))
        x_below, x_above = (np.take_along_axis(ordered, draw, -1) for draw in (above - 1, above))
        fraction = ((levels - p_below) / (p_above - p_below)).clip(0, 1)
        # Two equal values may be infinite, and then have no difference.
        quantiles = np.where(x_below == x_above, x_below, x_below + fraction * (x_above - x_below))
        has_nan = np.isnan(ordered[..., -1:])  # NaN sorts last
        return ordered, np.moveaxis(np.where(has_nan, np.nan, quantiles), -1, 0)


@dataclass(frozen=True)
class Stacked:
    """The posteriors of `count` replicates, in parts that each cover some positions. The rest are blank."""

    count: int
    parts: Sequence[tuple[Array, Posterior]]

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        described = [posterior.describe(node, levels) for _, posterior in self.parts]
        quantiles = [
            self._join([part.quantiles[level] for part in described]) for level in range(len(levels))
        ]
        return Description(
            mean=self._join([part.mean for part in described]),
            sd=self._join([part.sd for part in described]),
            quantiles=np.stack(quantiles),
            error=self._join([part.error for part in described]),
            unreliable=self._join([part.unreliable for part in described]),
        )

    def probability(self, condition: Node) -> tuple[Array, Array]:
        answers = [posterior.probability(condition) for _, posterior in self.parts]
        return self._join([value for value, _ in answers]), self._join([error for _, error in answers])

    def _join(self, values: list[Array]) -> Array:
        """One array for each part, as one for all the replicates."""
        joined = np.full((self.count, values[0].shape[1] if values else 1), np.nan)
        for (positions, _), value in zip(self.parts, values, strict=True):
            joined[positions] = value
        return joined


def batch_means_error(run_sums: Array, axis: int) -> Array:
    """Return the standard error of a weighted mean by the method of batch means.

    Let s_b, along `axis`, be the sum of w (x - mean) over run b of B. The variance is B / (B - 1) sum(s_b^2).
    """
    runs = run_sums.shape[axis]
    return np.asarray(np.sqrt((run_sums**2).sum(axis) * runs / (runs - 1)))
