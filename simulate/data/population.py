"""The population that a scenario samples from, as weighted points.

Lines with a few categories are enumerated, so discrete covariates give exact answers. Other lines are
integrated by randomised quasi-Monte Carlo: Sobol points with a random digital shift. Each shifted point is
uniform, so each randomisation gives an unbiased mean, and the spread over independent ones is the error.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...models.points import BITS, sobol_cells
from ...study.errors import mistake
from ...study.language.distributions import DISTRIBUTIONS, RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import (
    Call,
    Name,
    Node,
    Number,
    calls,
    downstream,
    is_call,
    names,
    rewrite,
)
from ...study.language.functions import Array
from ..plan import ScenarioPlan
from .draw import draw_line
from .streams import Noise, Shape

MOST_CELLS = 32  # of an exact enumeration, for each Sobol point that it saves
MOST_BRANCHES = 8  # into which each Sobol point is split by enumeration
MOST_DIMENSIONS = 21_201  # for which SciPy has Sobol points


@dataclass(frozen=True)
class Population:
    """Weighted points, with values of shape `(randomisation, point, vector)` and weights that sum to 1.

    `worlds[0]` holds the unaltered values, and each later world those under one intervention.
    """

    worlds: list[dict[str, Array]]
    weights: Array
    exact: bool


def population(
    plan: ScenarioPlan,
    parameters: Mapping[str, Array],
    needed: Sequence[Collection[str]],
    generators: Sequence[np.random.Generator],
    interventions: Sequence[Mapping[str, Node]] = (),
    over: Collection[str] = (),
    points: int = 4096,
    enumerated: Collection[str] = (),
) -> Population:
    """Return the population given the trial's `parameters`, apart from those that it averages `over`.

    `needed` names the columns wanted in each world, and there is one randomisation per generator. The lines
    named in `enumerated` are enumerated however many points that makes.
    """
    if plan.supplied.generator:
        raise mistake("population means are not known when Python makes the data", "state the `truth`")
    redrawn = downstream(plan.study.parameters, over)
    lines = {name: line for name, line in plan.study.parameters.items() if name in redrawn}
    if plan.supplied.resampled or not plan.supplied.rows:
        lines["row"] = Call("floor", (Call("uniform", (Number(0), Name("n"))),))
    lines |= {name: rewrite(line, _unblocked) for name, line in plan.study.lines.items()}
    worlds = [
        _World(dict(set_to), set(wanted)) for set_to, wanted in zip([{}, *interventions], needed, strict=True)
    ]
    _add_ancestors(worlds, lines)
    try:
        return _Builder(plan, parameters, worlds, [], points).build(lines, enumerated)
    except _NotEnumerableError:
        return _Builder(plan, parameters, worlds, generators, points).build(lines, enumerated)


def dimensions(plan: ScenarioPlan, lines: Iterable[Node]) -> int:
    """Return how many random numbers these lines draw for one participant."""
    draws = (call for line in lines for call in calls(line, *RANDOM))
    return sum(plan.resolved.scope.random_axes(call, rows=True).size or 1 for call in draws)


class _NotEnumerableError(Exception):
    """Raised when a line needs Sobol points, to end the attempt at an exact enumeration."""


@dataclass
class _World:
    """The population under one intervention, which sets the columns of `set_to`."""

    set_to: dict[str, Node]
    needed: set[str]
    values: dict[str, Array] = field(default_factory=dict)


def _add_ancestors(worlds: list[_World], lines: dict[str, Node]) -> None:
    """Add to what each world needs all that those columns read. An intervention reads the unaltered world."""
    for name, line in reversed(lines.items()):
        for world in worlds:
            if name in world.needed and name in world.set_to:
                worlds[0].needed |= names(world.set_to[name])
        for world in worlds:
            if name in world.needed and name not in world.set_to:
                world.needed |= names(line)


def _unblocked(node: Node) -> Node | None:
    """Replace permuted blocks by what they are to one participant: a draw of arm k with chance r_k/sum(r)."""
    if is_call(node, "accrue"):  # a definition that needs it is refused, so only its place is kept
        return Number(0)
    if not is_call(node, "allocate"):
        return None
    ratio = Call("list", node.args)
    return Call("categorical", (Call("/", (ratio, Call("total", (ratio,)))),))


class _Builder(Noise):
    """Evaluates the lines in every world from shared uniforms, splitting points as it enumerates."""

    def __init__(
        self,
        plan: ScenarioPlan,
        parameters: Mapping[str, Array],
        worlds: list[_World],
        generators: Sequence[np.random.Generator],
        points: int,
    ) -> None:
        self.plan, self.worlds, self.generators = plan, worlds, generators
        rows = plan.supplied.rows or 1
        self.points = rows * math.ceil(points / rows) if generators else rows
        self.most = (
            self.points * MOST_BRANCHES if generators else max(points * MOST_CELLS, rows * MOST_BRANCHES)
        )
        self.groups = len(generators) or max(map(len, parameters.values()))
        self.origin = np.arange(self.points)
        self.weights = np.full((1, self.points, 1), 1 / self.points)
        self.uniforms: dict[tuple[str, int], Array] = {}  # by stream and vector length
        self.digits = self.shifts = np.empty((0, 0), np.int32)
        self.used = 0  # Sobol dimensions
        cohort = {name: column[:, self.origin % rows] for name, column in plan.supplied.cohort.items()}
        cohort["row"] = (self.origin % rows).reshape(1, -1, 1).astype(float)  # unless it is one of the lines
        for world in worlds:
            world.values = {**parameters, **cohort}

    def build(self, lines: dict[str, Node], enumerated: Collection[str]) -> Population:
        """Evaluate the needed lines from top to bottom, enumerating those that allow it."""
        lines = {name: line for name, line in lines.items() if any(name in w.needed for w in self.worlds)}
        if self.generators:
            self.randomise(dimensions(self.plan, lines.values()))
        for world in self.worlds:
            for name in world.set_to.keys() & world.needed - lines.keys():
                world.values[name] = evaluate(world.set_to[name], self.worlds[0].values)
        for name, line in lines.items():
            wanting = [world for world in self.worlds if name in world.needed]
            self.enumerate(name, line, [x for x in wanting if name not in x.set_to], name in enumerated)
            for world in wanting:
                world.values[name] = (
                    evaluate(world.set_to[name], self.worlds[0].values)
                    if name in world.set_to
                    else draw_line(name, line, world.values, self, self.groups, len(self.origin))
                )
        return Population([world.values for world in self.worlds], self.weights, not self.generators)

    def enumerate(self, name: str, line: Node, worlds: list[_World], always: bool) -> None:
        """Integrate a categorical line exactly, by splitting each point into one for every outcome.

        The line's uniform is cut wherever its category changes in any world. Each piece becomes a point at
        the piece's middle, whose weight is the old point's times the piece's width.
        """
        edges: list[Array] = []
        for in_world in self.category_edges(name, line, worlds):
            if not any(np.array_equal(in_world, earlier) for earlier in edges):
                edges.append(in_world)
        pieces = 1 + sum(in_world.shape[-1] for in_world in edges)
        count = len(self.origin)
        if not edges or (count * pieces > self.most and not always):
            return
        cuts = np.sort(
            np.concatenate([np.broadcast_to(x, (self.groups, count, x.shape[-1])) for x in edges], -1)
        )
        widths = np.diff(cuts.clip(0, 1), prepend=0.0, append=1.0)
        middles = np.minimum(widths.cumsum(-1) - widths / 2, np.nextafter(1, 0))
        self.uniforms = {(f"{name}.0", 1): middles.reshape(self.groups, -1, 1)}
        self.weights = (self.weights * widths).reshape(self.groups, -1, 1)
        self.origin = self.origin.repeat(pieces)
        for world in self.worlds:
            world.values = {
                key: x.repeat(pieces, 1) if x.shape[1] > 1 else x for key, x in world.values.items()
            }

    def category_edges(self, name: str, line: Node, worlds: list[_World]) -> list[Array]:
        """Return the cumulative probabilities between a line's categories in each world, if it has any."""
        trial = self.plan.resolved
        if name == "row" and worlds and trial.n <= self.most:
            return [np.arange(1, trial.n).reshape(1, 1, -1) / trial.n]
        if not is_call(line, *DISTRIBUTIONS) or calls(line, *RANDOM) != [line]:
            return []
        probabilities = DISTRIBUTIONS[line.function].probabilities
        if probabilities is None or trial.scope.names[name].size is not None:
            return []
        arguments = [[evaluate(arg, world.values) for arg in line.args] for world in worlds]
        return [probabilities(*in_world).cumsum(-1)[..., :-1] for in_world in arguments]

    def randomise(self, dimensions: int) -> None:
        """Make the Sobol points, and draw each generator's digital shift for this many dimensions."""
        if dimensions > MOST_DIMENSIONS:
            cause = f"the population mean depends on more than {MOST_DIMENSIONS:,} draws for each participant"
            raise mistake(cause, "state the `truth` in place of the `definition`")
        self.digits = sobol_cells(self.points, np.zeros(dimensions), 2**BITS)
        self.shifts = np.array([rng.random(dimensions) * 2**BITS for rng in self.generators], np.int32)

    def uniform(self, key: str, shape: Shape) -> Array:
        """Return a stream's uniforms, the same in every world. A new stream takes the next Sobol dimensions.

        A point's binary digits d and the shift s give u = ((d xor s) + 1/2) / 2^BITS, which is never 0 or 1.
        """
        size = shape[2]
        if (key, size) not in self.uniforms:
            if not self.generators:
                raise _NotEnumerableError
            coordinates = slice(self.used, self.used + size)
            self.used += size
            if self.used > self.shifts.shape[1]:  # a mixture's component is drawn at the mixture's length
                self.randomise(self.used)
            shifted = self.digits[self.origin, coordinates] ^ self.shifts[:, None, coordinates]
            self.uniforms[key, size] = (shifted + 0.5) / 2**BITS
        return self.uniforms[key, size]
