"""The nodes at which each group's effect is integrated, placed by the gradient of the compiled density.

Let f_g(u) be the density of effect g given the shared parameters φ and the data. The effects are independent
given φ, so element g of the gradient of the joint log density is the slope of log f_g, whatever the other
effects are. One call of the compiled model therefore gives one node to every group at once.

Two nodes are moved until they lie near the group's mode, about `step` of its SDs apart. More are then added
outwards, spaced by the local curvature, until log f_g has fallen by `depth` on both sides.

`prior` holds log w, the mean and the precision of each normal component of a mixture, as `(component, 3,
group)`. The slope of component c is that of the likelihood alone plus that of its normal.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from ...study.language.functions import Array
from ..compiled.calls import density_at

# A helper allocates nothing, and so need not count references to its arrays, which would double its time.
compiled_helper: Any = numba.njit(
    error_model="numpy",
    fastmath={"contract", "arcp"},
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)

MOST_NODES = 100  # on each side of a mode
MIDDLE = MOST_NODES  # the place of the left one of the first two nodes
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

    `centre` and `scale` are its mode and SD, which start the search at the next value of φ. `rise` is its log
    likelihood at the middle node, over that at component 0's. Each array's first axis is the component.
    """

    place: Array
    slope: Array
    height: Array
    first: Array
    last: Array
    centre: Array
    scale: Array
    rise: Array


class Scratch(NamedTuple):
    """Room for a point, its gradient and log density, and for the state of a search in each group."""

    point: Array
    gradient: Array
    log_density: Array
    state: Array


@compiled_helper  # type: ignore[untyped-decorator]
def locate(model: Model, prior: Array, c: int, step: float, nodes: Nodes, scratch: Scratch) -> bool:
    """Place each group's first two nodes by the secant method, kept within a bracket of the slope's root."""
    point, gradient, log_density, state = scratch
    place, slope, centre, scale, effects = nodes.place, nodes.slope, nodes.centre, nodes.scale, model.effects
    below, above, stride, valid = (
        0,
        1,
        2,
        3,
    )  # the rows of `state`: the bracket, a move's limit, the last centre
    for g in range(len(effects)):
        state[below, g], state[above, g] = -np.inf, np.inf
        state[stride, g], state[valid, g] = 2 + 4 * scale[c, g], centre[c, g]
    invalid = 0
    for attempt in range(MOST_ATTEMPTS):
        is_valid = True
        for side in range(2):
            for g in range(len(effects)):
                point[effects[g]] = place[c, g, MIDDLE + side] = (
                    centre[c, g] + (side - 0.5) * step * scale[c, g]
                )
            is_valid &= density_at(model.address, model.sloped, point, gradient, log_density) > -np.inf
            for g in range(len(effects)):
                pull = prior[c, 2, g] * (prior[c, 1, g] - point[effects[g]])
                slope[c, g, MIDDLE + side] = gradient[effects[g]] + pull
        if not is_valid:
            invalid += 1
            if invalid > MOST_INVALID:
                return False
            for g in range(len(effects)):
                centre[c, g], scale[c, g] = (centre[c, g] + state[valid, g]) / 2, scale[c, g] / 4
                state[stride, g] /= 4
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
                state[below, g] = place[c, g, MIDDLE + 1]
            elif left < 0 and right < 0:
                state[above, g] = place[c, g, MIDDLE]
            if abs(move) > state[stride, g]:
                move = state[stride, g] if move > 0 else -state[stride, g]
                state[stride, g] *= 3
            state[valid, g] = centre[c, g]
            centre[c, g] += move
            is_bracketed = 0 < state[above, g] - state[below, g] < np.inf
            if is_bracketed and not state[below, g] <= centre[c, g] <= state[above, g]:
                centre[c, g] = (state[below, g] + state[above, g]) / 2
            if attempt > 2:  # beside a wall the SD would swing between two values
                new_sd = np.sqrt(sd * new_sd)
            scale[c, g] = min(max(new_sd, sd / 1000), 10 * sd)
        if not unsettled:
            return True
    return False


@compiled_helper  # type: ignore[untyped-decorator]
def _will_serve(left: float, right: float, sd: float, step: float, attempt: int) -> bool:
    """Whether two nodes with these slopes are well placed. In the end any two about a mode will do."""
    ratio = (left - right) * sd / step  # their curvature, over the one that spaced them
    is_near = abs(left + right) * sd / 2 < NEAR_ENOUGH * np.sqrt(ratio)
    if attempt >= PATIENCE and left > 0 > right:
        return ratio < 4 * MOST_CURVATURE
    return bool(LEAST_CURVATURE < ratio < MOST_CURVATURE and is_near)


@compiled_helper  # type: ignore[untyped-decorator]
def march(
    model: Model, prior: Array, c: int, step: float, depth: float, nodes: Nodes, scratch: Scratch
) -> None:
    """Add nodes to the right and then to the left. Their heights are rough: the plain trapezoid rule's."""
    point, gradient, log_density, state = scratch
    place, slope, height, effects = nodes.place, nodes.slope, nodes.height, model.effects
    first, last = nodes.first, nodes.last
    top, caution, heading, foreseen = 0, 1, 2, 3  # the rows of `state`
    for g in range(len(effects)):
        first[c, g], last[c, g] = MIDDLE, MIDDLE + 1
        length = place[c, g, MIDDLE + 1] - place[c, g, MIDDLE]
        height[c, g, MIDDLE] = 0.0
        height[c, g, MIDDLE + 1] = length * (slope[c, g, MIDDLE] + slope[c, g, MIDDLE + 1]) / 2
        state[top, g], state[caution, g] = max(0.0, height[c, g, MIDDLE + 1]), 1.0
    invalid = 0
    for _ in range(MOST_CALLS):
        is_finished = True
        for g in range(len(effects)):
            low, high, floor = first[c, g], last[c, g], state[top, g] - depth
            if high <= MIDDLE + MOST_NODES and (height[c, g, high] > floor or slope[c, g, high] > 0):
                end, direction = high, 1
            elif low > 0 and (height[c, g, low] > floor or slope[c, g, low] < 0):
                end, direction = low, -1
            else:
                state[heading, g] = 0
                continue
            is_finished = False
            previous = place[c, g, end] - place[c, g, end - direction]
            bend = (slope[c, g, end] - slope[c, g, end - direction]) / previous
            length = direction * min(step / np.sqrt(abs(bend)), GROWTH * abs(previous)) * state[caution, g]
            point[effects[g]] = place[c, g, end] + length
            state[heading, g], state[foreseen, g] = direction, slope[c, g, end] + bend * length
        if is_finished or invalid > MOST_INVALID:
            return
        if density_at(model.address, model.sloped, point, gradient, log_density) == -np.inf:
            invalid += 1
            for g in range(len(effects)):
                state[caution, g] *= RETREAT
            continue

        for g in range(len(effects)):
            direction = int(state[heading, g])
            if direction == 0:
                continue
            end = last[c, g] if direction > 0 else first[c, g]
            new_place = point[effects[g]]
            new_slope = gradient[effects[g]] + prior[c, 2, g] * (prior[c, 1, g] - new_place)
            length, fall = new_place - place[c, g, end], state[top, g] - height[c, g, end]
            surprise = abs((new_slope - state[foreseen, g]) * length)
            if surprise > SURPRISE * step * step * (1 + fall / 2) and state[caution, g] > SHORTEST:
                state[caution, g] *= RETREAT
                continue
            new = end + direction
            place[c, g, new], slope[c, g, new] = new_place, new_slope
            height[c, g, new] = height[c, g, end] + length * (slope[c, g, end] + new_slope) / 2
            first[c, g], last[c, g] = min(first[c, g], new), max(last[c, g], new)
            state[top, g], state[caution, g] = max(state[top, g], height[c, g, new]), 1.0


@compiled_helper  # type: ignore[untyped-decorator]
def bridge(model: Model, c: int, nodes: Nodes, scratch: Scratch) -> None:
    """The rise in each group's log likelihood from the middle node of component 0 to that of component c."""
    point, gradient, log_density, _ = scratch
    place, effects = nodes.place, model.effects
    for g in range(len(effects)):
        nodes.rise[c, g] = 0.0
    for k in range(len(BRIDGE_NODES)):
        for g in range(len(effects)):
            span = place[c, g, MIDDLE] - place[0, g, MIDDLE]
            point[effects[g]] = place[0, g, MIDDLE] + BRIDGE_NODES[k] * span
        if density_at(model.address, model.sloped, point, gradient, log_density) > -np.inf:
            for g in range(len(effects)):
                span = place[c, g, MIDDLE] - place[0, g, MIDDLE]
                nodes.rise[c, g] += BRIDGE_WEIGHTS[k] * span * gradient[effects[g]]
