"""A batch of data sets reduced to sums by missingness pattern, which are sufficient for the whole model.

Participant i has the design X_i and the outcomes y_i, with a row for each visit, and the weight w_i. Let
Z_i = [X_i, y_i], with 0 in the rows of the visits that were not seen. A *class* is the participants who share
a covariance matrix, and a *pattern* those of one class who were seen at the same visits. Each pattern keeps

    S[j, k, a, b] = Σ_i w_i Z_i[j, a] Z_i[k, b],

so that Σ_i w_i Z_i' W Z_i = Σ_jk W[j, k] S[j, k] for any matrix W, whatever the number of participants.
"""

from dataclasses import dataclass

import numpy as np

from ...study.errors import mistake
from ...study.language.correlation import as_matrix
from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, Node, Number, rewrite
from ...study.language.functions import Array
from ...study.program import Likelihood
from ..batch import Batch
from ..conjugate.affine import CONSTANT, ZERO, affine
from .form import VisitsForm

VALUES_AT_ONCE = 2**20  # in the designs, or in the sums, of the data sets that are fitted together
MOST_VALUES = 2**27  # in the sums of one data set: 1 GB
# An eigenvalue of X'X, scaled to a diagonal of 1, that is below this is taken as 0 in the first rough fit.
NEGLIGIBLE_EIGENVALUE = 1e-13


@dataclass(frozen=True)
class PatternSums:
    """One likelihood's sums. Every array has the replicates along its first axis.

    `seen` is `(replicate, pattern, visit)`, `count` holds each pattern's total weight and `class_of` its
    class, and `products` is S as `(replicate, pattern * j * k, a * b)`. A data set with fewer patterns than
    another has empty ones. `spread` holds the trees of the SD and of any correlation, which read the
    parameters and `by_class`, whose values are `(replicate, 1, class, vector)`.
    """

    seen: Array
    count: Array
    class_of: Array
    products: Array
    spread: tuple[Node, ...]
    by_class: dict[str, Array]
    has_class: Array

    def take(self, which: Array | slice) -> "PatternSums":
        """Return the sums of some of the data sets."""
        seen, count, class_of, products = (
            x[which] for x in (self.seen, self.count, self.class_of, self.products)
        )
        by_class = {name: value[which] for name, value in self.by_class.items()}
        return PatternSums(seen, count, class_of, products, self.spread, by_class, self.has_class[which])

    def covariances(self, parameters: dict[str, Array]) -> Array:
        """Return diag(sd) R diag(sd) as `(replicate, point, class, visit, visit)`; NaN unless every SD is >
        0.

        Each of the `parameters` is `(replicate, point, vector)`.
        """
        values = self.by_class | {name: value[:, :, None] for name, value in parameters.items()}
        sd, *correlation = (evaluate(node, values) for node in self.spread)
        visits = self.seen.shape[-1]
        identity = np.eye(visits)
        matrix = as_matrix(np, correlation[0], correlation[0].shape[-1], visits) if correlation else identity
        sd = np.where(sd > 0, sd, np.nan)
        covariance = sd[..., :, None] * sd[..., None, :] * matrix
        points = next(iter(parameters.values())).shape[1]
        has_class = self.has_class[:, None, :, None, None].repeat(points, axis=1)
        return np.where(has_class, covariance, identity)

    def by_pattern(self, by_class: Array) -> Array:
        """Return each pattern's matrix, from those of `(replicate, point, class, visit, visit)`."""
        if by_class.shape[2] == 1:
            return by_class
        return np.take_along_axis(by_class, self.class_of[:, None, :, None, None], axis=2)


@dataclass(frozen=True)
class VisitData:
    """The sums of every likelihood, with the outcomes measured from a rough fit so that no digits are lost.

    `origin` holds that fit's coefficients, and `residual_sd` the root mean square of its residuals.
    """

    likelihoods: list[PatternSums]
    origin: Array
    residual_sd: Array

    def take(self, which: Array | slice) -> "VisitData":
        """Return some of the data sets."""
        likelihoods = [sums.take(which) for sums in self.likelihoods]
        return VisitData(likelihoods, self.origin[which], self.residual_sd[which])


def data_sets_at_once(form: VisitsForm, batch: Batch) -> int:
    """Return how many data sets to fit together, if each has as many patterns as it well might."""
    values = 0
    for likelihood in form.program.likelihoods:
        visits, rows = likelihood.axes.size or 1, batch.n if likelihood.axes.rows else 1
        width = visits * (form.coefficient_count + 1)
        values += max(rows * width, min(rows, 2**visits) * width**2)
    return max(VALUES_AT_ONCE // values, 1)


def visit_data(form: VisitsForm, batch: Batch) -> VisitData:
    """Return the sums of each data set of a batch."""
    likelihoods = form.program.likelihoods
    designs = [_Design(likelihood, form, batch) for likelihood in likelihoods]
    origin = _least_squares(np.sum([design.crossed() for design in designs], axis=0))
    for design in designs:
        design.columns[..., -1] -= np.matvec(design.columns[..., :-1], origin[:, None])
    squares = sum((design.columns[..., -1] ** 2).sum(axis=(1, 2)) for design in designs)
    observations = sum((design.weight[..., None] * design.seen).sum(axis=(1, 2)) for design in designs)
    sums = [design.sums() for design in designs]
    return VisitData(sums, origin, np.sqrt(squares / observations))


def _least_squares(crossed: Array) -> Array:
    """Return the β that solves X'X β = X'y, from Z'Z. If there are many, any one serves."""
    scale = np.sqrt(np.diagonal(crossed, axis1=1, axis2=2)[:, :-1])
    scale = np.where(scale > 0, scale, 1.0)
    scaled = crossed[:, :-1, :-1] / (scale[:, :, None] * scale[:, None, :])
    inverse = np.linalg.pinv(np.nan_to_num(scaled), rtol=NEGLIGIBLE_EIGENVALUE, hermitian=True)
    return np.asarray(np.matvec(inverse, crossed[:, :-1, -1] / scale) / scale)


class _Design:
    """One likelihood's `columns`, sqrt(w_i) Z_i, as `(replicate, participant, visit, column)`."""

    def __init__(self, likelihood: Likelihood, form: VisitsForm, batch: Batch) -> None:
        self._likelihood, self._form, self._batch = likelihood, form, batch
        shape = (len(batch), batch.n if likelihood.axes.rows else 1, likelihood.axes.size or 1)
        weights = batch.evaluate(likelihood.weight or Number(1))
        weights = np.broadcast_to(
            np.where(batch.mask, weights, 0) if likelihood.axes.rows else weights, shape
        )
        self.seen, self.weight = weights > 0, weights.max(axis=2)

        coefficients = affine(likelihood.distribution.args[0], form.coefficients, batch)
        columns = np.empty((*shape, form.coefficient_count + 1))
        for position in range(form.coefficient_count):
            columns[..., position] = coefficients.get(position, ZERO)
        columns[..., -1] = batch.evaluate(likelihood.observed) - coefficients.get(CONSTANT, ZERO)
        columns[~self.seen] = 0
        self.columns = columns * np.sqrt(self.weight)[..., None, None]

    def crossed(self) -> Array:
        """Return Z'Z, over all the participants and visits."""
        stacked = self.columns.reshape(len(self.columns), -1, self.columns.shape[-1])
        return np.asarray(stacked.mT @ stacked)

    def sums(self) -> PatternSums:
        """Return the sums by pattern."""
        count, rows, visits, width = self.columns.shape
        spread, by_row = self._spread()
        replicate, row = np.nonzero(self.weight)
        varying = [x for x in by_row.values() if x.shape[1] > 1]
        keys = [
            column for x in varying for column in np.broadcast_to(x, (count, *x.shape[1:]))[replicate, row].T
        ]
        classes = _numbered(replicate, keys)
        patterns = _numbered(replicate, [classes, self.seen[replicate, row] @ 2 ** np.arange(visits)])

        most_patterns = patterns.max(initial=0) + 1
        if most_patterns * (visits * width) ** 2 > MOST_VALUES:
            cause = (
                f"{most_patterns:,} patterns of {visits} visits, with {width - 1} coefficients, are too many"
            )
            raise mistake(cause, "use fewer visits or coefficients")
        seen, class_of = (
            np.zeros((count, most_patterns, visits), bool),
            np.zeros((count, most_patterns), np.intp),
        )
        seen[replicate, patterns], class_of[replicate, patterns] = self.seen[replicate, row], classes
        place = replicate * most_patterns + patterns
        total = np.bincount(place, self.weight[replicate, row], count * most_patterns).reshape(count, -1)
        products = _products(self.columns[replicate, row], place, count * most_patterns)

        example = np.full((count, classes.max(initial=0) + 1), -1)
        example[replicate, classes] = row
        by_class = {
            name: np.broadcast_to(x, (count, rows, x.shape[-1]))[np.arange(count)[:, None], example][:, None]
            for name, x in by_row.items()
        }
        return PatternSums(
            seen, total, class_of, products.reshape(count, -1, width**2), spread, by_class, example >= 0
        )

    def _spread(self) -> tuple[tuple[Node, ...], dict[str, Array]]:
        """Return the SD's and the correlation's trees with a name for each part of data, and the parts."""
        parts: dict[str, Array] = {}

        def named(node: Node) -> Node | None:
            if self._form.program.parameters_in(node):
                return None
            name = f"data {len(parts)}"
            parts[name] = self._batch.evaluate(node)
            return Name(name)

        return tuple(rewrite(node, named) for node in self._likelihood.distribution.args[1:]), parts


def _numbered(replicate: Array, keys: list[Array]) -> Array:
    """Number each data set's distinct combinations of the keys from 0. `replicate` must be ascending."""
    order = np.lexsort([*keys, replicate])
    is_new = np.zeros(len(order), bool)
    for key in keys:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    running = is_new.cumsum()
    numbers = np.empty(len(order), np.intp)
    numbers[order] = running - running[replicate.searchsorted(replicate)]
    return numbers


def _products(columns: Array, place: Array, places: int) -> Array:
    """Return S for each place, as `(place, j, k, a, b)`, from the `columns` of its participants."""
    _, visits, width = columns.shape
    order = np.argsort(place, kind="stable")
    flat = columns[order].reshape(len(order), visits * width)
    edges = place[order].searchsorted(np.arange(places + 1))
    products = np.zeros((places, visits, visits, width, width))
    for position in np.flatnonzero(np.diff(edges)):
        members = flat[edges[position] : edges[position + 1]]
        products[position] = (members.T @ members).reshape(visits, width, visits, width).swapaxes(1, 2)
    return products
