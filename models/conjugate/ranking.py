"""Which of several independent arms is the largest or the smallest, and how far apart they all lie.

Arm k has the density f_k and the distribution function F_k. Products run over the other arms j:

    P(k is the largest)        =        integral of f_k(x) prod F_j(x)
    P(k is the smallest)       =        integral of f_k(x) prod (1 - F_j(x))
    P(largest - smallest < d)  = sum_k  integral of f_k(x) prod (F_j(x + d) - F_j(x))

Each replicate is tried on an even grid, which is quick where the posteriors are smooth and of like width,
and otherwise on adaptive panels. Both check their own error, and an answer that neither settles is NaN.

The tolerances are empirical. `tests/models/conjugate/test_best_arm.py` guards them against SciPy's integrals.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy import fft

from ...study.language.functions import Array
from ..posterior import CELLS
from .families import Family, natural, slope, working
from .quadrature import MOST_ROUGH, WEIGHTS, points, roughness, subdivide

type Event = Literal["largest", "smallest", "within"]

DEPTH = 18.0  # integrals leave out tails of about exp(-DEPTH) = 2e-8
MASS_TOLERANCE = 2e-7  # within which each density must integrate to 1: a fifth of the promised 1e-6
PANEL_TOLERANCE = 1e-7  # of one panel's `roughness`, which overstates the error of its integral
GRID_SIZES = (64, 128, 256, 512, 1024)  # beyond these, panels cost less
# The greatest step that is tried, in SDs of the narrowest arm. A normal density's Fourier transform at the
# grid's highest frequency is then exp(-(pi / 0.55)^2 / 2) = 8e-8.
GREATEST_STEP = 0.55
# The error of a distribution function is below its density's Fourier transform at the highest frequencies.
DENSITY_TOLERANCE = 1e-6
# By Poisson's summation formula, the trapezoid rule's error is the transform at twice the highest frequency.
# That of a smooth integrand falls at least exponentially, so this leaves about its square, 1e-7.
INTEGRAND_TOLERANCE = 3e-4


@dataclass(frozen=True)
class Arms:
    """Independent posteriors of one family, each a mixture. Arrays have shape `(arm, replicate, component)`.

    `members`, as `(arm, replicate)`, marks the arms that take part. Points come as `(replicate, point)`, on
    the family's working scale.
    """

    family: type[Family]
    weights: Array
    parameters: tuple[Array, ...]
    members: Array

    def take(self, rows: Array) -> Self:
        parameters = tuple(parameter[:, rows] for parameter in self.parameters)
        return replace(
            self, weights=self.weights[:, rows], parameters=parameters, members=self.members[:, rows]
        )

    def density(self, w: Array) -> Array:
        """Give each arm's density as `(arm, replicate, point)`. It is 0 for an arm that takes no part."""
        return self._mixed(np.exp(self._components().log_density(w[:, None])))

    def cdf(self, w: Array) -> Array:
        return self._mixed(self._components().cdf(w[:, None]))

    def layout(self) -> tuple[Array, Array, Array, Array]:
        """Give the limits that hold each replicate's mass, and the centre and width of each component.

        The last two have shape `(replicate, component)` over all arms, and are NaN where one takes no part.
        """
        centre, width, below, above = self.family(*self.parameters).extent(DEPTH)
        takes_part = self.members[..., None] & (self.weights > 0)
        low, high, centre, width = (
            np.hstack(list(np.where(takes_part, part, np.nan)))
            for part in (centre - below, centre + above, centre, width)
        )
        return np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1), centre, width

    def _components(self) -> Family:
        return self.family(*(parameter[..., None] for parameter in self.parameters))

    def _mixed(self, values: Array) -> Array:
        return np.asarray(np.einsum("krcp,krc->krp", values, self.weights * self.members[..., None]))


def chance_of_extreme(arms: Arms, extreme: Event) -> Array:
    """Give the chance that each arm is the "largest" or the "smallest", as `(replicate, arm)`.

    It is exactly 0 for an arm that takes no part, and exactly 1 for an arm that is alone.
    """
    chances = arms.members.T.astype(float)
    contested = np.flatnonzero(arms.members.sum(0) > 1)
    integrals = _integrals(arms.take(contested), extreme, np.zeros(len(contested))).clip(0, 1)
    chances[contested] = integrals / integrals.sum(1, keepdims=True)
    return chances


def chance_within(arms: Arms, distance: Array) -> Array:
    """Give P(largest - smallest < distance) in each replicate that has two arms or more, and else NaN."""
    is_contested = arms.members.sum(0) > 1
    chance = np.select([~is_contested, distance <= 0, distance == np.inf], [np.nan, 0.0, 1.0], np.nan)
    rows = np.flatnonzero(is_contested & (distance > 0) & (distance < np.inf))
    chance[rows] = _integrals(arms.take(rows), "within", distance[rows]).sum(1).clip(0, 1)
    return chance


def _integrals(arms: Arms, event: Event, distance: Array) -> Array:
    """Give each arm's integral as `(replicate, arm)`, on the smallest grid that passes, or else on panels."""
    arm_count, count, breadth = arms.weights.shape
    integrals = np.full((count, arm_count), np.nan)
    low, high, centre, width = arms.layout()
    if event == "within":  # x + d is a shift of the grid only on the natural scale
        link = arms.family.link
        low, high, width = natural(link, low), natural(link, high), width * slope(link, centre)
    points_needed = (high - low) / (GREATEST_STEP * np.fmin.reduce(width, axis=1))

    for size in GRID_SIZES:
        unsettled = np.flatnonzero(np.isnan(integrals[:, 0]) & (points_needed <= size))
        for rows in _chunks(unsettled, size * arm_count * breadth):
            integrals[rows] = _on_a_grid(arms.take(rows), event, distance[rows], low[rows], high[rows], size)
    for rows in _chunks(np.flatnonzero(np.isnan(integrals[:, 0])), 16 * (arm_count * breadth) ** 2):
        integrals[rows] = _on_panels(arms.take(rows), event, distance[rows])
    return integrals


def _chunks(rows: Array, cells_of_a_row: int) -> list[Array]:
    """Cut the rows into groups whose tables stay small."""
    step = max(CELLS // cells_of_a_row, 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _integrands(event: Event, members: Array, density: Array, cdf: Array, shifted_cdf: Array) -> Array:
    """Multiply each arm's density by the chance that all the others lie where the event needs them."""
    chance = cdf if event == "largest" else 1 - cdf if event == "smallest" else shifted_cdf - cdf
    chance = np.where(members[..., None], chance, 1.0)
    integrands = density.copy()
    for order in (range(len(chance)), reversed(range(len(chance)))):  # the arms before each, then those after
        product = np.ones(chance.shape[1:])
        for arm in order:
            integrands[arm] *= product
            product *= chance[arm]
    return integrands


def _on_a_grid(arms: Arms, event: Event, distance: Array, low: Array, high: Array, size: int) -> Array:
    """Integrate by the trapezoid rule on `size` even steps, or give NaN where its error may be too large.

    A density that vanishes at both limits is a Fourier series, the sum of c_m exp(2 pi i m u) over m, in the
    fraction u of the way between them. Integrating term by term gives its distribution function,

        F(u) = c_0 u + G(u) - G(0),    where G has the coefficients c_m / (2 pi i m),

    and shifting u by s multiplies each coefficient by exp(2 pi i m s).
    """
    fraction, length = (np.arange(size) + 0.5) / size, (high - low)[:, None]
    x = low[:, None] + length * fraction
    if event == "within":
        w = working(arms.family.link, x)
        density = arms.density(w) * (length / slope(arms.family.link, w))
    else:
        density = arms.density(x) * length

    coefficients = fft.rfft(density, norm="forward")
    frequencies = 2j * np.pi * np.arange(size // 2 + 1)
    of_integral = coefficients * np.concatenate([[0], 1 / frequencies[1:]])
    periodic = fft.irfft(of_integral, size, norm="forward")
    offset = periodic[..., :1] + fraction[0]
    cdf = shifted_cdf = periodic + fraction - offset
    if event == "within":
        shift = distance[:, None] / length
        periodic = fft.irfft(of_integral * np.exp(frequencies * shift), size, norm="forward")
        shifted_cdf = np.where(fraction + shift < 1, periodic + (fraction + shift) - offset, 1.0)
    of_integrands = fft.rfft(_integrands(event, arms.members, density, cdf, shifted_cdf), norm="forward")

    highest = slice(-size // 16 + 1, None)
    is_accurate = (
        (np.abs(coefficients[..., 0].real - arms.members) < MASS_TOLERANCE)
        & (np.abs(coefficients[..., highest]).max(-1) < DENSITY_TOLERANCE)
        & (np.abs(of_integrands[..., highest]).max(-1) < INTEGRAND_TOLERANCE)
        & (density[..., 0] < MASS_TOLERANCE * size)  # F is taken as 0 at the first point
    ).all(0)
    return np.where(is_accurate, of_integrands[..., 0].real, np.nan).T


def _on_panels(arms: Arms, event: Event, distance: Array) -> Array:
    """Integrate on the working scale by adaptive Clenshaw-Curtis quadrature, or give NaN.

    Panels start at each arm's centre, so that no narrow peak lies unseen between two points. The densities
    are integrated too, and must each come to 1.
    """
    link, (low, high, centre, _) = arms.family.link, arms.layout()

    def moved(w: Array, by: Array) -> Array:
        return working(link, natural(link, w) + by[:, None])

    edges = np.column_stack([low, centre, high])
    if event == "within":
        edges = np.hstack([edges, moved(edges, -distance)])
    edges = np.sort(np.fmin(np.fmax(edges, low[:, None]), high[:, None]))
    totals = np.zeros((len(edges), 2, len(arms.members)))

    def add_smooth_panels(owner: Array, left: Array, right: Array) -> Array:
        w, owners = points(left, right), arms.take(owner)
        density, cdf = owners.density(w) * ((right - left) / 2)[:, None], owners.cdf(w)
        shifted_cdf = owners.cdf(moved(w, distance[owner])) if event == "within" else cdf
        values = np.stack([_integrands(event, owners.members, density, cdf, shifted_cdf), density])
        is_rough = (roughness(values) > PANEL_TOLERANCE).any((0, 1))
        np.add.at(totals, owner[~is_rough], (values @ WEIGHTS).transpose(2, 0, 1)[~is_rough])
        return np.asarray(is_rough)

    given_up = subdivide(edges, add_smooth_panels, MOST_ROUGH)
    integrals, masses = totals[:, 0], totals[:, 1]
    is_accurate = ~given_up & (np.abs(masses - arms.members.T) < MASS_TOLERANCE).all(1)
    return np.where(is_accurate[:, None], integrals, np.nan)
