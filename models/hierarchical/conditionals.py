"""Each group's effect given the shared parameters φ, by adaptive quadrature on the compiled PyMC density.

The slopes at a group's `nodes` are integrated to its log density, and each interval is cut into cells. The
density q_g is exponential within a cell, and has a Pareto tail beyond each end.

An effect is drawn from q_g by its inverse distribution function. The weight p(φ, u, y) / Π_g q_g(u_g) has the
mean p(φ, y) over such draws however rough the quadrature is, and is constant if the quadrature is exact.

A prior that is a mixture of normals, Σ_c w_c π_c(u), is taken one component at a time, since a component may
be as narrow as a spike. A component is drawn in proportion to its integral, and the weight gains the factor
w_c π_c(u) / Σ_k w_k π_k(u).
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from ...study.language.functions import Array
from ..compiled.calls import density_at
from ..compiled.vectorised import scalar_exp
from .nodes import MIDDLE, MOST_NODES, Model, Nodes, Scratch, bridge, compiled_helper, locate, march

_jit: Any = numba.njit(cache=True, error_model="numpy", _nrt=False)

CELLS = 3  # in each interval between nodes
LEVEL = 1e-8  # a rise in log q across a cell, below which q is taken to be constant there
LEAST_TAIL_RATE = 0.3  # the least fall in log q that a tail begins with, over the length of the last interval


class Cells(NamedTuple):
    """One group's q, in a row for each component: the edges of its cells, and at each the log density, the
    density and the mass below.

    For each component, `number` counts its cells and `total` is its mass. `left_rate` and `right_rate`
    are those at which log q falls at its ends, and `share` is the chance that it is drawn.
    """

    edge: Array
    log_density: Array
    density: Array
    mass_below: Array
    number: Array
    total: Array
    left_rate: Array
    right_rate: Array
    share: Array


def draw_effects(
    model: Model, points: Array, priors: Array, uniforms: Array, step: float, depth: float
) -> tuple[Array, Array]:
    """Complete each of the `points` with several draws of the effects, and give the log of each one's weight.

    `uniforms` has shape `(point, draw, group)`. `priors` holds log w, the mean and the precision of each
    normal component as `(point, component, 3, group)`; zeros stand for an effect that is not a mixture.
    The weight is NaN where the effects could not be located. Neighbouring points should be alike.
    """
    count, copies, groups = uniforms.shape
    components, width, size = priors.shape[1], 2 * MOST_NODES + 2, points.shape[1]
    place, slope, height = np.empty((3, components, groups, width))
    first, last = np.empty((2, components, groups), np.int64)
    centre = points[:1, model.effects].repeat(components, axis=0)
    nodes = Nodes(place, slope, height, first, last, centre, np.ones(centre.shape), np.zeros(centre.shape))
    edge, log_density, density, mass_below = np.empty((4, components, CELLS * width))
    cells = Cells(
        edge, log_density, density, mass_below, np.empty(components, np.int64), *np.ones((4, components))
    )
    scratch = Scratch(np.empty(size), np.empty(size), np.empty(1), np.empty((4, groups)))
    draws, log_weights = points[:, None].repeat(copies, axis=1), np.zeros((count, copies))
    records = (tuple(model), tuple(nodes), tuple(cells), tuple(scratch))  # Numba is slow to type named tuples
    _draw_effects(records, priors, uniforms, float(step), float(depth), draws, log_weights)
    return draws, log_weights


@_jit  # type: ignore[untyped-decorator]
def _draw_effects(
    records: Any, priors: Array, uniforms: Array, step: float, depth: float, draws: Array, log_weights: Array
) -> None:
    model, nodes, cells, scratch = (
        Model(*records[0]),
        Nodes(*records[1]),
        Cells(*records[2]),
        Scratch(*records[3]),
    )
    count, copies, groups = uniforms.shape
    components = priors.shape[1]
    for i in range(count):
        for j in range(len(scratch.point)):
            scratch.point[j] = draws[i, 0, j]
        prior, is_located = priors[i], True
        for c in range(components):
            if locate(model, prior, c, step, nodes, scratch):
                march(model, prior, c, step, depth, nodes, scratch)
            else:
                is_located = False
                for g in range(groups):
                    nodes.centre[c, g], nodes.scale[c, g] = draws[i, 0, model.effects[g]], 1.0
        if not is_located:
            for m in range(copies):
                log_weights[i, m] = np.nan
            continue
        for c in range(1, components):
            bridge(model, c, nodes, scratch)
        for g in range(groups):
            for c in range(components):
                cells.share[c] = _tabulate(nodes, c, g, cells)
            _share_out(prior, g, nodes, cells)
            for m in range(copies):
                draws[i, m, model.effects[g]], log_q = _invert(prior, g, cells, uniforms[i, m, g])
                log_weights[i, m] -= log_q
        for m in range(copies):
            log_weights[i, m] += density_at(
                model.address, model.joint, draws[i, m], scratch.gradient, scratch.log_density
            )


@compiled_helper  # type: ignore[untyped-decorator]
def _tabulate(nodes: Nodes, c: int, g: int, cells: Cells) -> float:
    """Fill one component's cells from its nodes, and return log q at its middle node, before it is scaled.

    Over an interval of length h, log f rises by h (s_0 + s_1)/2 - h^3 s''/12, where s is its slope and s''
    comes from divided differences. Within it, log f is Hermite's cubic. Beyond an end at which q is d and log
    q falls at the rate r, q = d / (1 + r x / 2)^2 at a distance x. That tail has the mass 2 d / r.
    """
    low, high = nodes.first[c, g], nodes.last[c, g] + 1
    place, slope = nodes.place[c, g, low:high], nodes.slope[c, g, low:high]
    edge, log_density, density, mass_below = (
        cells.edge[c],
        cells.log_density[c],
        cells.density[c],
        cells.mass_below[c],
    )
    intervals = len(place) - 1
    end = cells.number[c] = CELLS * intervals
    height, top, second_before = 0.0, 0.0, 0.0
    for k in range(intervals):
        length, second_after = place[k + 1] - place[k], second_before
        if k + 1 < intervals:
            next_length = place[k + 2] - place[k + 1]
            change = (slope[k + 2] - slope[k + 1]) * length - (slope[k + 1] - slope[k]) * next_length
            second_after = 2 * change / (length * next_length * (length + next_length))
        second = second_after if k == 0 else (second_before + second_after) / 2
        rise = length * ((slope[k] + slope[k + 1]) / 2 - length * length * second / 12)
        a, b = slope[k] * length - rise, slope[k + 1] * length - rise
        for part in range(CELLS):
            t = part / CELLS
            edge[CELLS * k + part] = place[k] + t * length
            log_density[CELLS * k + part] = height + t * (rise + (1 - t) * ((1 - t) * a - t * b))
        height += rise
        top, second_before = max(top, height), second_after
    edge[end], log_density[end] = place[intervals], height
    for j in range(end + 1):
        log_density[j] -= top
        density[j] = scalar_exp(log_density[j])

    cells.left_rate[c] = max(slope[0], LEAST_TAIL_RATE / (place[1] - place[0]))
    cells.right_rate[c] = max(-slope[intervals], LEAST_TAIL_RATE / (place[intervals] - place[intervals - 1]))
    for j in range(end):
        rise = log_density[j + 1] - log_density[j]
        mean = (density[j + 1] - density[j]) / rise if abs(rise) > LEVEL else density[j]
        mass_below[j + 1] = mean * (edge[j + 1] - edge[j])
    mass = mass_below[0] = 2 * density[0] / cells.left_rate[c]
    for j in range(end):
        mass += mass_below[j + 1]
        mass_below[j + 1] = mass
    cells.total[c] = mass + 2 * density[end] / cells.right_rate[c]
    return float(log_density[CELLS * (MIDDLE - low)])


@compiled_helper  # type: ignore[untyped-decorator]
def _share_out(prior: Array, g: int, nodes: Nodes, cells: Cells) -> None:
    """Turn `cells.share` from each component's log q at its middle node x into its share of the integral.

    That is in proportion to w_c π_c(x) L(x) ∫q / q(x), where L is the group's likelihood.
    """
    share = cells.share
    if len(share) == 1:
        share[0] = 1.0
        return
    largest, total = -np.inf, 0.0
    for c in range(len(share)):
        at_middle = _log_component(prior, c, g, nodes.place[c, g, MIDDLE]) + nodes.rise[c, g]
        share[c] = at_middle + np.log(cells.total[c]) - share[c]
        largest = max(largest, share[c])
    for c in range(len(share)):
        share[c] = np.exp(share[c] - largest)
        total += share[c]
    for c in range(len(share)):
        share[c] /= total


@compiled_helper  # type: ignore[untyped-decorator]
def _invert(prior: Array, g: int, cells: Cells, uniform: float) -> tuple[float, float]:
    """The effect that a uniform draw stands for, and the log of what its weight is to be divided by."""
    c, share = 0, cells.share
    while c + 1 < len(share) and uniform >= share[c]:
        uniform -= share[c]
        c += 1
    edge, log_density, density, mass_below = (
        cells.edge[c],
        cells.log_density[c],
        cells.density[c],
        cells.mass_below[c],
    )
    end, total = cells.number[c], cells.total[c]
    mass = min(uniform / share[c], 1 - 1e-12) * total
    if mass <= mass_below[0]:
        beyond = mass / mass_below[0]
        effect = edge[0] - 2 * (1 / beyond - 1) / cells.left_rate[c]
        log_q = log_density[0] + 2 * np.log(beyond)
    elif mass >= mass_below[end]:
        beyond = (total - mass) / (total - mass_below[end])
        effect = edge[end] + 2 * (1 / beyond - 1) / cells.right_rate[c]
        log_q = log_density[end] + 2 * np.log(beyond)
    else:
        j = -1
        for k in range(end):  # a count is quicker than a search
            j += 1 if mass_below[k] < mass else 0
        within = (mass - mass_below[j]) / (mass_below[j + 1] - mass_below[j])
        log_q = np.log(density[j] + within * (density[j + 1] - density[j]))
        rise = log_density[j + 1] - log_density[j]
        if abs(rise) > LEVEL:
            within = (log_q - log_density[j]) / rise
        effect = edge[j] + within * (edge[j + 1] - edge[j])
    log_q += np.log(share[c] / total)
    if len(share) > 1:
        log_q -= _log_responsibility(prior, c, g, effect)
    return effect, log_q


@compiled_helper  # type: ignore[untyped-decorator]
def _log_component(prior: Array, c: int, g: int, effect: float) -> float:
    """log(w_c π_c(u)), but for a constant."""
    log_weight, mean, precision = prior[c, 0, g], prior[c, 1, g], prior[c, 2, g]
    return float(log_weight + (np.log(precision) - precision * (effect - mean) ** 2) / 2)


@compiled_helper  # type: ignore[untyped-decorator]
def _log_responsibility(prior: Array, c: int, g: int, effect: float) -> float:
    """The log of w_c π_c(u) / Σ_k w_k π_k(u)."""
    chosen, total = _log_component(prior, c, g, effect), 0.0
    for k in range(len(prior)):
        total += np.exp(_log_component(prior, k, g, effect) - chosen)
    return float(-np.log(total))
