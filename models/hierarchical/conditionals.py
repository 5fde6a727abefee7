"""Each group's effect given the shared parameters, by adaptive quadrature on the compiled PyMC density.

Let f_g(u) be the density of effect g given the shared parameters φ and the data. The effects are independent
given φ, so element g of the gradient of the joint log density is the slope of log f_g, whatever the other
effects are. One call of the compiled model therefore gives one node to every group at once:

1. Two nodes are moved until they lie near the group's mode, about `step` of its SDs apart.
2. More are added outwards, spaced by the local curvature, until log f_g has fallen by `depth` on both sides.
3. The slopes are integrated to log f_g by the corrected trapezoid rule, and each interval is cut into cells.
   The density q_g is exponential within a cell, and has a Pareto tail beyond each end.

An effect is drawn from q_g by its inverse distribution function. The weight p(φ, u, y) / Π_g q_g(u_g) has the
mean p(φ, y) over such draws however rough the quadrature is, and is constant if the quadrature is exact.

A prior that is a mixture of normals, Σ_c w_c π_c(u), is taken one component at a time, since a component may
be as narrow as a spike. The slope is then that of the likelihood alone plus that of log π_c. A component is
drawn in proportion to its integral, and the weight gains the factor w_c π_c(u) / Σ_k w_k π_k(u).
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from ...study.language.functions import Array
from ..compiled.calls import density_at

_jit: Any = numba.njit(cache=True, error_model="numpy")
_helper: Any = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)

MOST_NODES = 100  # on each side of a mode
MIDDLE = MOST_NODES  # the place of the left one of the first two nodes
CELLS = 3  # in each interval between nodes
MOST_ATTEMPTS, MOST_CALLS = 60, 400  # to place the first two nodes, and of the density for all the others
MOST_INVALID = 10  # calls at which the density is not finite, before a search gives up
# The first two nodes serve if their curvature is within these multiples of the one that spaced them, and the
# mode is within so many SDs of them.
LEAST_CURVATURE, MOST_CURVATURE, NEAR_ENOUGH = 0.4, 2.0, 2.5
PATIENCE = 8  # attempts, after which any two nodes that hold a mode between them serve
GROWTH = 1.5  # an interval is at most this many times as long as the one before it
# A node is too far out if its slope differs from the one foreseen by more than this, in units of `step`^2
# over the interval. The plain trapezoid rule is then off by about a twelfth of that.
SURPRISE = 0.6
RETREAT = 0.5  # the factor by which such an interval is shortened
SHORTEST = 1e-3  # share of its intended length, at which it is accepted whatever its slope
# Gauss-Legendre on (0, 1), for the rise in the log likelihood from one component's mode to another's.
BRIDGE_NODES, BRIDGE_WEIGHTS = (np.polynomial.legendre.leggauss(5) + np.array([[1.0], [0.0]])) / 2


class Model(NamedTuple):
    """A compiled density with its data, and the places of the effects in its points.

    Slopes are taken with the data of `sloped`, which for a mixture leave the priors out.
    """

    address: int
    joint: Array
    sloped: Array
    effects: Array


class Nodes(NamedTuple):
    """Row g holds a group's nodes from `first[g]` to `last[g]`, with the slope and height of log f there.

    `centre` and `scale` are its mode and SD, which start the search at the next value of φ.
    """

    place: Array
    slope: Array
    height: Array
    first: Array
    last: Array
    centre: Array
    scale: Array


class Cells(NamedTuple):
    """The edges of one group's cells, with the log density, the density and the mass below at each."""

    edge: Array
    height: Array
    density: Array
    mass_below: Array


def draw_effects(
    model: Model, points: Array, priors: Array, uniforms: Array, step: float, depth: float
) -> tuple[Array, Array]:
    """Complete each of the `points` with several draws of the effects, and give the log of each one's weight.

    `uniforms` has shape `(point, draw, group)`. `priors` holds log w, the mean and the precision of each
    normal component as `(point, component, 3, group)`; zeros stand for an effect that is not a mixture.
    The weight is NaN where the effects could not be located. Neighbouring points should be alike.
    """
    count, copies, groups = uniforms.shape
    components, width = priors.shape[1], 2 * MOST_NODES + 2
    nodes = Nodes(
        *np.empty((3, components, groups, width)),
        *np.empty((2, components, groups), np.int64),
        centre=np.tile(points[0, model.effects], (components, 1)),
        scale=np.ones((components, groups)),
    )
    cells = Cells(*np.empty((4, components, CELLS * width)))
    draws, log_weights = np.repeat(points[:, None], copies, axis=1), np.zeros((count, copies))
    _draw_effects(model, priors, uniforms, float(step), float(depth), nodes, cells, draws, log_weights)
    return draws, log_weights


@_jit  # type: ignore[untyped-decorator]
def _draw_effects(
    model: Model,
    priors: Array,
    uniforms: Array,
    step: float,
    depth: float,
    nodes: Nodes,
    cells: Cells,
    draws: Array,
    log_weights: Array,
) -> None:
    count, copies, groups = uniforms.shape
    components, size = priors.shape[1], draws.shape[2]
    point, gradient, scratch = np.empty(size), np.empty(size), np.empty(1)
    work, rises = np.empty((5, groups)), np.zeros((components, groups))
    for i in range(count):
        for j in range(size):
            point[j] = draws[i, 0, j]
        prior, is_located = priors[i], True
        for c in range(components):
            if _locate(model, point, gradient, scratch, prior, step, nodes, c, work):
                _march(model, point, gradient, scratch, prior, step, depth, nodes, c, work)
            else:
                is_located = False
                for g in range(groups):
                    nodes.centre[c, g], nodes.scale[c, g] = draws[i, 0, model.effects[g]], 1.0
        if is_located:
            for c in range(1, components):
                _bridge(model, point, gradient, scratch, nodes, c, rises)
            _draw(model, prior, rises, uniforms[i], nodes, cells, draws[i], log_weights[i])
        for m in range(copies):
            if is_located:
                log_weights[i, m] += density_at(model.address, model.joint, draws[i, m], gradient, scratch)
            else:
                log_weights[i, m] = np.nan


@_helper  # type: ignore[untyped-decorator]
def _locate(
    model: Model,
    point: Array,
    gradient: Array,
    scratch: Array,
    prior: Array,
    step: float,
    nodes: Nodes,
    c: int,
    work: Array,
) -> bool:
    """Place each group's first two nodes by the secant method, kept within a bracket of the slope's root."""
    place, slope, centre, scale, effects = nodes.place, nodes.slope, nodes.centre, nodes.scale, model.effects
    below, above, stride, valid = (
        0,
        1,
        2,
        3,
    )  # the rows of `work`: the bracket, a move's limit, the last centre
    for g in range(len(effects)):
        work[below, g], work[above, g] = -np.inf, np.inf
        work[stride, g], work[valid, g] = 2 + 4 * scale[c, g], centre[c, g]
    invalid = 0
    for attempt in range(MOST_ATTEMPTS):
        is_valid = True
        for side in range(2):
            for g in range(len(effects)):
                point[effects[g]] = place[c, g, MIDDLE + side] = (
                    centre[c, g] + (side - 0.5) * step * scale[c, g]
                )
            is_valid &= density_at(model.address, model.sloped, point, gradient, scratch) > -np.inf
            for g in range(len(effects)):
                pull = prior[c, 2, g] * (prior[c, 1, g] - point[effects[g]])
                slope[c, g, MIDDLE + side] = gradient[effects[g]] + pull
        if not is_valid:
            invalid += 1
            if invalid > MOST_INVALID:
                return False
            for g in range(len(effects)):
                centre[c, g], scale[c, g] = (centre[c, g] + work[valid, g]) / 2, scale[c, g] / 4
                work[stride, g] /= 4
            continue

        unsettled = 0
        for g in range(len(effects)):
            left, right = slope[c, g, MIDDLE], slope[c, g, MIDDLE + 1]
            unsettled += 0 if _will_serve(left, right, scale[c, g], step, attempt) else 1
        for g in range(len(effects)):
            left, right, sd = slope[c, g, MIDDLE], slope[c, g, MIDDLE + 1], scale[c, g]
            if unsettled and _will_serve(left, right, sd, step, attempt):
                continue
            curvature = (left - right) / (step * sd)
            if curvature > 0:
                move, new_sd = (left + right) / (2 * curvature), 1 / np.sqrt(curvature)
            else:
                move, new_sd = np.inf if left + right > 0 else -np.inf, sd
            if right > 0 and left > 0:
                work[below, g] = place[c, g, MIDDLE + 1]
            elif left < 0 and right < 0:
                work[above, g] = place[c, g, MIDDLE]
            if abs(move) > work[stride, g]:
                move = work[stride, g] if move > 0 else -work[stride, g]
                work[stride, g] *= 3
            work[valid, g] = centre[c, g]
            centre[c, g] += move
            is_bracketed = 0 < work[above, g] - work[below, g] < np.inf
            if is_bracketed and not work[below, g] <= centre[c, g] <= work[above, g]:
                centre[c, g] = (work[below, g] + work[above, g]) / 2
            if attempt > 2:  # beside a wall the SD would swing between two values
                new_sd = np.sqrt(sd * new_sd)
            scale[c, g] = min(max(new_sd, sd / 1000), 10 * sd)
        if not unsettled:
            return True
    return False


@_helper  # type: ignore[untyped-decorator]
def _will_serve(left: float, right: float, sd: float, step: float, attempt: int) -> bool:
    """Whether two nodes with these slopes are well placed. In the end any two about a mode will do."""
    ratio = (left - right) * sd / step  # their curvature, over the one that spaced them
    is_near = abs(left + right) * sd / 2 < NEAR_ENOUGH * np.sqrt(ratio)
    if attempt >= PATIENCE and left > 0 > right:
        return ratio < 4 * MOST_CURVATURE
    return bool(LEAST_CURVATURE < ratio < MOST_CURVATURE and is_near)


@_helper  # type: ignore[untyped-decorator]
def _march(
    model: Model,
    point: Array,
    gradient: Array,
    scratch: Array,
    prior: Array,
    step: float,
    depth: float,
    nodes: Nodes,
    c: int,
    work: Array,
) -> None:
    """Add nodes to the right and then to the left. Their heights are rough: the plain trapezoid rule's."""
    place, slope, height, effects = nodes.place, nodes.slope, nodes.height, model.effects
    first, last = nodes.first, nodes.last
    top, caution, heading, foreseen = 0, 1, 2, 3  # the rows of `work`
    for g in range(len(effects)):
        first[c, g], last[c, g] = MIDDLE, MIDDLE + 1
        length = place[c, g, MIDDLE + 1] - place[c, g, MIDDLE]
        height[c, g, MIDDLE] = 0.0
        height[c, g, MIDDLE + 1] = length * (slope[c, g, MIDDLE] + slope[c, g, MIDDLE + 1]) / 2
        work[top, g], work[caution, g] = max(0.0, height[c, g, MIDDLE + 1]), 1.0
    invalid = 0
    for _ in range(MOST_CALLS):
        is_finished = True
        for g in range(len(effects)):
            low, high, floor = first[c, g], last[c, g], work[top, g] - depth
            if high <= MIDDLE + MOST_NODES and (height[c, g, high] > floor or slope[c, g, high] > 0):
                end, direction = high, 1
            elif low > 0 and (height[c, g, low] > floor or slope[c, g, low] < 0):
                end, direction = low, -1
            else:
                work[heading, g] = 0
                continue
            is_finished = False
            previous = place[c, g, end] - place[c, g, end - direction]
            bend = (slope[c, g, end] - slope[c, g, end - direction]) / previous
            length = direction * min(step / np.sqrt(abs(bend)), GROWTH * abs(previous)) * work[caution, g]
            point[effects[g]] = place[c, g, end] + length
            work[heading, g], work[foreseen, g] = direction, slope[c, g, end] + bend * length
        if is_finished or invalid > MOST_INVALID:
            return
        if density_at(model.address, model.sloped, point, gradient, scratch) == -np.inf:
            invalid += 1
            for g in range(len(effects)):
                work[caution, g] *= RETREAT
            continue

        for g in range(len(effects)):
            direction = int(work[heading, g])
            if direction == 0:
                continue
            end = last[c, g] if direction > 0 else first[c, g]
            new_place = point[effects[g]]
            new_slope = gradient[effects[g]] + prior[c, 2, g] * (prior[c, 1, g] - new_place)
            length, fall = new_place - place[c, g, end], work[top, g] - height[c, g, end]
            surprise = abs((new_slope - work[foreseen, g]) * length)
            if surprise > SURPRISE * step * step * (1 + fall / 2) and work[caution, g] > SHORTEST:
                work[caution, g] *= RETREAT
                continue
            new = end + direction
            place[c, g, new], slope[c, g, new] = new_place, new_slope
            height[c, g, new] = height[c, g, end] + length * (slope[c, g, end] + new_slope) / 2
            first[c, g], last[c, g] = min(first[c, g], new), max(last[c, g], new)
            work[top, g], work[caution, g] = max(work[top, g], height[c, g, new]), 1.0


@_helper  # type: ignore[untyped-decorator]
def _bridge(
    model: Model, point: Array, gradient: Array, scratch: Array, nodes: Nodes, c: int, rises: Array
) -> None:
    """The rise in each group's log likelihood from the middle node of component 0 to that of component c."""
    place, effects = nodes.place, model.effects
    for g in range(len(effects)):
        rises[c, g] = 0.0
    for k in range(len(BRIDGE_NODES)):
        for g in range(len(effects)):
            span = place[c, g, MIDDLE] - place[0, g, MIDDLE]
            point[effects[g]] = place[0, g, MIDDLE] + BRIDGE_NODES[k] * span
        if density_at(model.address, model.sloped, point, gradient, scratch) > -np.inf:
            for g in range(len(effects)):
                span = place[c, g, MIDDLE] - place[0, g, MIDDLE]
                rises[c, g] += BRIDGE_WEIGHTS[k] * span * gradient[effects[g]]


@_helper  # type: ignore[untyped-decorator]
def _draw(
    model: Model,
    prior: Array,
    rises: Array,
    uniforms: Array,
    nodes: Nodes,
    cells: Cells,
    draws: Array,
    log_weights: Array,
) -> None:
    """Draw every effect at one φ by inversion, and subtract its log q from the draw's log weight.

    Beyond an end at which q is d and log q falls at the rate r, q = d / (1 + r x / 2)^2 at a distance x.
    That tail has the mass 2 d / r, and is heavier than any log-concave one.
    """
    place, slope, height, first, last = nodes.place, nodes.slope, nodes.height, nodes.first, nodes.last
    edge, log_density, density, mass_below = cells
    components, effects = len(prior), model.effects
    ends, summary = np.empty(components, np.int64), np.empty((4, components))
    total, left_rate, right_rate, share = 0, 1, 2, 3  # the rows of `summary`
    for g in range(len(effects)):
        for c in range(components):
            low, high = first[c, g], last[c, g]
            # The corrected trapezoid rule: h (s_0 + s_1)/2 - h^3 s''/12, with s'' by divided differences.
            height[c, g, low], top, before = 0.0, 0.0, 0.0
            for k in range(low, high):
                length, after = place[c, g, k + 1] - place[c, g, k], before
                if k + 1 < high:
                    bend = (slope[c, g, k + 1] - slope[c, g, k]) / length
                    next_length = place[c, g, k + 2] - place[c, g, k + 1]
                    next_bend = (slope[c, g, k + 2] - slope[c, g, k + 1]) / next_length
                    after = 2 * (next_bend - bend) / (length + next_length)
                third = after if k == low else (before + after) / 2
                rise = length * ((slope[c, g, k] + slope[c, g, k + 1]) / 2 - length * length * third / 12)
                height[c, g, k + 1] = height[c, g, k] + rise
                top, before = max(top, height[c, g, k + 1]), after

            # Within an interval, log f is Hermite's cubic through the heights and slopes at its ends.
            end = CELLS * (high - low)
            for k in range(low, high):
                length, rise = place[c, g, k + 1] - place[c, g, k], height[c, g, k + 1] - height[c, g, k]
                a, b = slope[c, g, k] * length - rise, slope[c, g, k + 1] * length - rise
                for part in range(CELLS):
                    t, j = part * (1 / CELLS), CELLS * (k - low) + part
                    edge[c, j] = place[c, g, k] + t * length
                    log_density[c, j] = height[c, g, k] - top + t * (rise + (1 - t) * ((1 - t) * a - t * b))
            edge[c, end], log_density[c, end], ends[c] = place[c, g, high], height[c, g, high] - top, end
            for j in range(end + 1):
                density[c, j] = np.exp(log_density[c, j])

            summary[left_rate, c] = max(slope[c, g, low], 0.1 / (edge[c, 1] - edge[c, 0]))
            summary[right_rate, c] = max(-slope[c, g, high], 0.1 / (edge[c, end] - edge[c, end - 1]))
            mass_below[c, 0] = 2 * density[c, 0] / summary[left_rate, c]
            for j in range(end):
                rise = log_density[c, j + 1] - log_density[c, j]
                mean = (density[c, j + 1] - density[c, j]) / rise if abs(rise) > 1e-8 else density[c, j]
                mass_below[c, j + 1] = mass_below[c, j] + mean * (edge[c, j + 1] - edge[c, j])
            summary[total, c] = mass_below[c, end] + 2 * density[c, end] / summary[right_rate, c]
            summary[share, c] = 1.0
            if components > 1:
                at_middle = rises[c, g] + _log_component(prior, c, g, place[c, g, MIDDLE])
                summary[share, c] = at_middle + top - height[c, g, MIDDLE] + np.log(summary[total, c])
        if components > 1:
            _to_shares(summary[share])

        for m in range(len(uniforms)):
            c, uniform = 0, uniforms[m, g]
            while c + 1 < components and uniform >= summary[share, c]:
                uniform -= summary[share, c]
                c += 1
            end, mass = ends[c], min(uniform / summary[share, c], 1 - 1e-12) * summary[total, c]
            if mass <= mass_below[c, 0]:
                beyond = mass / mass_below[c, 0]
                effect = edge[c, 0] - 2 * (1 / beyond - 1) / summary[left_rate, c]
                q = density[c, 0] * beyond * beyond
            elif mass >= mass_below[c, end]:
                beyond = (summary[total, c] - mass) / (summary[total, c] - mass_below[c, end])
                effect = edge[c, end] + 2 * (1 / beyond - 1) / summary[right_rate, c]
                q = density[c, end] * beyond * beyond
            else:
                j = 0
                for k in range(1, end):
                    j += 1 if mass_below[c, k] < mass else 0
                within = (mass - mass_below[c, j]) / (mass_below[c, j + 1] - mass_below[c, j])
                q = density[c, j] + within * (density[c, j + 1] - density[c, j])
                rise = log_density[c, j + 1] - log_density[c, j]
                if abs(rise) > 1e-8:
                    within = (np.log(q) - log_density[c, j]) / rise
                effect = edge[c, j] + within * (edge[c, j + 1] - edge[c, j])
            draws[m, effects[g]] = effect
            log_weights[m] -= np.log(q * summary[share, c] / summary[total, c])
            if components > 1:
                log_weights[m] += _log_responsibility(prior, c, g, effect)


@_helper  # type: ignore[untyped-decorator]
def _log_component(prior: Array, c: int, g: int, effect: float) -> float:
    """log(w_c π_c(u)), but for a constant."""
    log_weight, mean, precision = prior[c, 0, g], prior[c, 1, g], prior[c, 2, g]
    return float(log_weight + (np.log(precision) - precision * (effect - mean) ** 2) / 2)


@_helper  # type: ignore[untyped-decorator]
def _log_responsibility(prior: Array, c: int, g: int, effect: float) -> float:
    """The log of w_c π_c(u) / Σ_k w_k π_k(u)."""
    chosen, total = _log_component(prior, c, g, effect), 0.0
    for k in range(len(prior)):
        total += np.exp(_log_component(prior, k, g, effect) - chosen)
    return float(-np.log(total))


@_helper  # type: ignore[untyped-decorator]
def _to_shares(log_masses: Array) -> None:
    """Turn log masses into shares that sum to 1, in place."""
    largest, total = -np.inf, 0.0
    for c in range(len(log_masses)):
        largest = max(largest, log_masses[c])
    for c in range(len(log_masses)):
        log_masses[c] = np.exp(log_masses[c] - largest)
        total += log_masses[c]
    for c in range(len(log_masses)):
        log_masses[c] /= total
