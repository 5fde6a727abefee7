"""The exact posterior of a function g of one variable y, or of two independent variables x and y.

P(g < c) is the integral over x of density(x) P(g < c | x), where the second factor is y's distribution
function at the curve's boundary. Quantiles invert that, and moments come from a product rule in x and y.

The tolerances are empirical. `test_contrasts_of_two_proportions`, `test_what_is_not_monotone_takes_draws` and
`test_moments_of_a_ratio_exist_only_when_they_should` guard them against SciPy's integrals and closed forms.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ...study.language.functions import Array
from ..posterior import CELLS
from .curves import Curve, Formula, Ratio
from .families import BetaPrime, Gamma
from .marginals import Mixture
from .panels import Panels
from .quadrature import Nodes, Search, find_quantiles, integrate

DEPTH = 20.0  # integrals leave out tails of about exp(-DEPTH)
EDGE_SHARE = 1e-7  # a moment that takes more than this from its outermost points has not converged
PANEL_TOLERANCE = 3e-7  # of one panel's `roughness`, which overstates the error of its integral
LAST_SECANT_TOLERANCE = 1e-4  # in normal score; the secant step that follows about squares it
MOMENT_TOLERANCE = 1e-5  # between two rules in turn, of which the second has twice the points
DIVERGENT_EDGE_SHARE = 1e-3  # a moment that takes more than this from them is not refined further
NEGLIGIBLE_ROOT_WEIGHT = 1e-6  # a value that is NaN at a weight under its square is ignored
MOST_CORRELATION = 0.995  # of two linear forms: y keeps a tenth of its SD given x
MOST_BACKWARD_MASS = 1e-9  # over which a curve may turn back and still count as monotone
MOST_FLAT_MASS = 3e-7  # over which it may be flat to rounding
_LARGEST = np.finfo(float).max
_NO_X = np.zeros((1, 1))


@dataclass(frozen=True)
class Derived:
    """`curve` of `x` and `y`, or of `y` alone. An answer is NaN where it does not exist or was not found.

    The two are independent. With a `slope` for each row, the curve reads `y + slope * x` in place of y.
    """

    curve: Curve
    x: Mixture | None
    y: Mixture | Panels
    slope: Array | None = None

    def take(self, rows: Array) -> Self:
        x, slope = self.x and self.x.take(rows), None if self.slope is None else self.slope[rows]
        return type(self)(self.curve, x, self.y.take(rows), slope)

    def correlated(self, correlation: Array) -> "Derived":
        """Rewrite jointly normal x and y as independent variables, by the regression of y on x.

        With slope = correlation * sd(y) / sd(x), the residual y - slope * x is independent of x and has the
        SD sd(y) sqrt(1 - correlation^2).
        """
        assert self.x and isinstance(self.y, Mixture)
        (x_mean, x_sd), (y_mean, y_sd) = self.x.parameters, self.y.parameters
        correlation = np.where(np.abs(correlation) < MOST_CORRELATION, correlation, np.nan)[:, None]
        slope = correlation * y_sd / x_sd
        rest = replace(self.y, parameters=(y_mean - slope * x_mean, y_sd * np.sqrt(1 - correlation**2)))
        return replace(self, y=rest, slope=slope)

    def chunks(self, rows: Array, count: int = 64) -> list[Array]:
        """The rows in groups for which a grid of `count` points to a component fits in memory."""
        cells = count * self.y.breadth * (count * self.x.breadth if self.x else 1)
        return np.array_split(rows, min(len(rows), 1 + len(rows) * cells // CELLS))

    def simplified(self) -> "Derived":
        """Rewrite a function of the ratio of two gamma variables as one of a single beta-prime variable.

        A `Ratio` with no constant and no product term depends on y / x alone: divide both its tables by x.
        """
        curve, x, y = self.curve, self.x, self.y
        if not (isinstance(curve, Ratio) and x and isinstance(y, Mixture) and x.family is y.family is Gamma):
            return self
        if np.diagonal(curve.top).any() or np.diagonal(curve.bottom).any():
            return self
        top, bottom = (np.array([[table[1, 0], table[0, 1]], [0, 0]]) for table in (curve.top, curve.bottom))
        x_weights, x_shape, x_rate = (p.repeat(y.breadth, 1) for p in (x.weights, *x.parameters))
        y_weights, y_shape, y_rate = (np.tile(p, x.breadth) for p in (y.weights, *y.parameters))
        ratio = Mixture(BetaPrime, x_weights * y_weights, (y_shape, x_shape, np.log(x_rate / y_rate)))
        return Derived(replace(curve, top=top, bottom=bottom), None, ratio)

    def is_monotone(self) -> Array:
        """Where the curve is monotone in each variable, on a grid."""
        if isinstance(self.curve, Ratio):  # its boundary is exact, unless a linear form is constant
            spans = [np.subtract(*part.bounds(DEPTH))[:, 0] for part in (self.x, self.y) if part]
            return np.asarray(np.less(spans, 0).all(0))
        axes = []
        for w, roots, _ in self._nodes(64):
            order = np.argsort(w, axis=-1)
            axes.append((np.take_along_axis(w, order, -1), np.take_along_axis(roots, order, -1) ** 2))
        (x, x_weights), (y, y_weights) = axes
        values, weights = self._grid(x, y), x_weights[:, :, None] * y_weights[:, None]
        in_y = _is_monotone(y, values, weights)
        return in_y & _is_monotone(x, values.mT, weights.mT) if self.slope is None else in_y

    def cdf(self, threshold: Array) -> Array:
        """Give P(g < c) for one threshold c in each row, with panels that start at the bulk and the kinks."""
        threshold = np.clip(threshold, -_LARGEST, _LARGEST)
        if self.x is None:
            return self._given(np.zeros((len(threshold), 1)), threshold)[:, 0]
        x = self.x
        centre, width, below, above = x.components.extent(DEPTH)
        low, high = x.bounds(DEPTH)
        inner = [centre - 3 * width, centre, centre + 3 * width, self.curve.kinks(threshold)]
        if x.breadth > 1:
            inner += [centre - below, centre + above]
        edges = np.sort(np.concatenate([low, *inner, high], axis=1).clip(low, high))
        # The smaller side is integrated, so that a probability near 1 is as accurate as one near 0.
        nearer_end = np.round(self._given(np.vecdot(centre, x.weights)[:, None], threshold))

        def integrand(rows: Array, w: Array) -> Array:
            given = self.take(rows)._given(w, threshold[rows])
            return np.asarray((given - nearer_end[rows]) * x.take(rows).density(w))

        return np.asarray((nearer_end[:, 0] + integrate(integrand, edges, PANEL_TOLERANCE)).clip(0, 1))

    def quantiles(self, levels: Array) -> Array:
        """Give quantiles as `(row, level)`. Those of a monotone g(y) are g at y's; otherwise `cdf` is
        inverted.
        """
        if self.x is None:
            if isinstance(self.curve, Ratio):
                rising = np.linalg.det([self.curve.bottom[0], self.curve.top[0]]) > 0
            else:
                rising = self.curve.rises(_NO_X, *self.y.bounds(DEPTH))
            return self.curve.value(_NO_X, self.y.quantile(np.where(rising, levels[None], 1 - levels[None])))
        low, before, start, after, high = self._rough_quantiles(special.ndtri(levels))
        search = Search(start, after - before, low, high)
        quantiles = find_quantiles(
            lambda rows, threshold: self.take(rows).cdf(threshold), levels, search, LAST_SECANT_TOLERANCE
        )
        return np.where(np.abs(quantiles) > _LARGEST / 2, quantiles * np.inf, quantiles)

    def moments(self) -> Array:
        """The mean and the SD, with shape `(row, 2)`. The rule is refined until two in turn agree."""
        curve, y = self.curve, self.y
        if isinstance(curve, Ratio) and curve.linear and isinstance(y, Mixture):
            constant, of_x, of_y = curve.linear
            (x_mean, x_sd), (y_mean, y_sd) = self.x.moments() if self.x else (0, 0), y.moments()
            mean = constant + of_x * x_mean + of_y * y_mean
            return np.column_stack([mean, np.hypot(of_x * x_sd, of_y * y_sd)])
        moments = np.full((len(y), 2), np.nan)
        if isinstance(curve, Formula) and curve.has_pole():
            return moments
        rows, (last, _) = np.arange(len(y)), self._rule(32)
        for count in (64, 128, 256, 512):
            current, edge_share = np.hstack(
                [self.take(some)._rule(count) for some in self.chunks(rows, count)]
            )
            # Errors are judged against the SD or, where that does not exist, against the mean.
            size = np.where(edge_share[:, 1:] < EDGE_SHARE, current[:, 1:], np.abs(current[:, :1]))
            settled = (np.abs(current - last) <= MOMENT_TOLERANCE * size) & (edge_share < EDGE_SHARE)
            moments[rows] = np.where(settled, current, moments[rows])
            unsettled = (np.isnan(moments[rows]) & (edge_share < DIVERGENT_EDGE_SHARE)).any(-1)
            rows, last = rows[unsettled], current[unsettled]
            if not len(rows):
                break
        moments[np.isnan(moments[:, 0])] = np.nan
        return moments

    def _given(self, x: Array, threshold: Array) -> Array:
        """The probability below `threshold`, given x."""
        shift = 0 if self.slope is None else self.slope * x
        if isinstance(self.curve, Ratio):
            y, rising = self.curve.boundary(x, threshold)
        else:
            low, high = self.y.bounds(DEPTH)
            y, rising = self.curve.boundary(x, threshold, low + shift, high + shift)
        below = self.y.cdf(y - shift)
        return np.where(rising, below, 1 - below)

    def _grid(self, x: Array, y: Array) -> Array:
        """The curve at every pair of points, as `(row, x, y)`."""
        shift = 0 if self.slope is None else (self.slope * x)[:, :, None]
        return self.curve.value(x[:, :, None], y[:, None] + shift)

    def _nodes(self, count: int) -> list[Nodes]:
        alone = Nodes(_NO_X, _NO_X + 1, _NO_X > 0)
        return [alone if self.x is None else self.x.nodes(count), self.y.nodes(count)]

    def _rule(self, count: int) -> tuple[Array, Array]:
        """The mean and the SD by a product rule, and the share of each that its outermost points supply."""
        (x, x_roots, x_outer), (y, y_roots, y_outer) = self._nodes(count)
        roots = x_roots[:, :, None] * y_roots[:, None]
        outermost = x_outer[:, :, None] | y_outer[:, None]
        values = self._grid(x, y)
        values = np.where((roots == 0) | (np.isnan(values) & (roots < NEGLIGIBLE_ROOT_WEIGHT)), 0, values)
        first = values * roots * roots
        mean = first.sum((1, 2))
        second = ((values - mean[:, None, None]) * roots) ** 2
        shares = [(part * outermost).sum((1, 2)) / part.sum((1, 2)) for part in (np.abs(first), second)]
        return np.column_stack([mean, np.sqrt(second.sum((1, 2)))]), np.column_stack(shares)

    def _rough_quantiles(self, scores: Array) -> Array:
        """A coarse grid's least value, those at each normal score and 0.5 either side, and its greatest."""
        (x, x_roots, _), (y, y_roots, _) = self._nodes(24)
        values = np.nan_to_num(self._grid(x, y)).reshape(len(y), -1)
        weights = (x_roots[:, :, None] * y_roots[:, None]).reshape(len(y), -1) ** 2
        order = np.argsort(values, axis=-1)
        reached = np.take_along_axis(weights, order, -1).cumsum(-1)
        wanted = special.ndtr(scores + np.array([-np.inf, -0.5, 0, 0.5, np.inf])[:, None])
        ranks = np.array([np.searchsorted(row, wanted.ravel()) for row in reached[:, :-1]])
        ranks[:, -len(scores) :] = -1
        quantiles = np.take_along_axis(values, np.take_along_axis(order, ranks, -1), -1)
        return quantiles.reshape(len(y), *wanted.shape).swapaxes(0, 1)


def _is_monotone(w: Array, values: Array, weights: Array) -> Array:
    """Say whether `values` keep one direction along the last axis, apart from a negligible posterior mass."""
    steps = np.diff(values)
    is_distinct = np.diff(w) > 1e-9 * np.ptp(w, axis=-1, keepdims=True)  # neighbouring panels share a point
    step_mass = np.where(is_distinct[:, None], weights[..., 1:] + weights[..., :-1], 0)
    is_flat = np.abs(steps) <= 1e-15 * np.abs(values[..., 1:])  # within a few machine epsilons

    def mass_where(holds: Array) -> Array:
        return np.asarray(np.where(holds, step_mass, 0).sum((1, 2)))

    rises = mass_where(~(is_flat | (steps > 0))) < MOST_BACKWARD_MASS
    falls = mass_where(~(is_flat | (steps < 0))) < MOST_BACKWARD_MASS
    return np.asarray(
        (rises | falls) & (mass_where(is_flat) < MOST_FLAT_MASS) & ~np.isnan(weights).any((1, 2))
    )
