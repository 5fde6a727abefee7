"""The population that a scenario samples from, as weighted points.

Lines with a few categories are enumerated, so discrete covariates give exact answers. Other lines take
randomised Sobol points, and the spread over independent randomisations is the error.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from calibrant.models.points import BITS, sobol_cells
from calibrant.simulate.data.draw import draw_line
from calibrant.simulate.data.streams import Noise, Shape
from calibrant.simulate.plan import Plan
from calibrant.study.distributions import DISTRIBUTIONS, RANDOM
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Name, Node, Number, calls, downstream, is_call, names, rewrite
from calibrant.study.functions import Array

MOST_CELLS = 32  # of an exact enumeration, for each Sobol point that it saves
MOST_BRANCHES = 8  # into which each Sobol point is split by enumeration
MOST_DIMENSIONS = 21_201  # for which SciPy has Sobol points


@dataclass(frozen=True)
class Population:
    """Values have shape `(randomisation, point, vector)`, and the weights of each randomisation sum to 1.

    `worlds[0]` holds the unaltered values, and each later world those under one intervention.
    """

    worlds: list[dict[str, Array]]
    weights: Array
    exact: bool


def population(
    plan: Plan,
    parameters: Mapping[str, Array],
    needed: Sequence[Collection[str]],
    generators: Sequence[np.random.Generator],
    interventions: Sequence[Mapping[str, Node]] = (),
    over: Collection[str] = (),
    points: int = 4096,
    enumerated: Collection[str] = (),
) -> Population:
    """The population given the trial's `parameters`, apart from those that it averages `over`.

    `needed` names the columns wanted in each world, and there is one randomisation per generator. The lines
    named in `enumerated` are so however many points that makes.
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
    for name, line in reversed(lines.items()):
        for world in worlds:
            if name in world.needed and name in world.set_to:
                worlds[0].needed |= names(world.set_to[name])
        for world in worlds:
            if name in world.needed and name not in world.set_to:
                world.needed |= names(line)
    try:
        return _Builder(plan, parameters, worlds, [], points).build(lines, enumerated)
    except _NotEnumerableError:
        return _Builder(plan, parameters, worlds, generators, points).build(lines, enumerated)


def dimensions(plan: Plan, lines: Iterable[Node]) -> int:
    """How many random numbers these lines draw for one participant."""
    draws = (call for line in lines for call in calls(line, *RANDOM))
    return sum(plan.trial.scope.random_axes(call, rows=True).size or 1 for call in draws)


class _NotEnumerableError(Exception):
    pass


@dataclass
class _World:
    set_to: dict[str, Node]
    needed: set[str]
    values: dict[str, Array] = field(default_factory=dict)


def _unblocked(node: Node) -> Node | None:
    """To one participant, allocation in blocks is a draw with the ratio's probabilities."""
    if not is_call(node, "allocate"):
        return None
    ratio = Call("list", node.args)
    return Call("categorical", (Call("/", (ratio, Call("total", (ratio,)))),))


class _Builder(Noise):
    """Evaluates the lines in every world from shared uniforms, splitting points as it enumerates."""

    def __init__(
        self,
        plan: Plan,
        parameters: Mapping[str, Array],
        worlds: list[_World],
        generators: Sequence[np.random.Generator],
        points: int,
    ) -> None:
        self.plan, self.worlds, self.generators = plan, worlds, generators
        rows = plan.supplied.rows or 1
        self.points = rows * -(-points // rows) if generators else rows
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
        """Cut the line's uniform wherever its category changes in any world, and give each piece a point."""
        if name == "row" and worlds and self.plan.trial.n <= self.most:
            edges = [np.arange(1, self.plan.trial.n).reshape(1, 1, -1) / self.plan.trial.n]
        elif (
            isinstance(line, Call)
            and calls(line, *RANDOM) == [line]
            and self.plan.trial.scope.names[name].size is None
            and (chances := getattr(DISTRIBUTIONS.get(line.function), "probabilities", None))
        ):
            edges = [
                chances(*(evaluate(arg, w.values) for arg in line.args)).cumsum(-1)[..., :-1] for w in worlds
            ]
        else:
            return
        edges = [each for i, each in enumerate(edges) if not any(np.array_equal(each, x) for x in edges[:i])]
        pieces, count = 1 + sum(each.shape[-1] for each in edges), len(self.origin)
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

    def randomise(self, dimensions: int) -> None:
        """Sobol points, and each generator's digital shift. Only the dimensions that are used get shifted."""
        if dimensions > MOST_DIMENSIONS:
            cause = f"the population mean depends on more than {MOST_DIMENSIONS:,} draws for each participant"
            raise mistake(cause, "state the `truth` in place of the `definition`")
        self.digits = sobol_cells(self.points, np.zeros(dimensions), 2**BITS)
        self.shifts = np.array([rng.random(dimensions) * 2**BITS for rng in self.generators], np.int32)

    def uniform(self, key: str, shape: Shape) -> Array:
        if (key, size := shape[2]) not in self.uniforms:
            if not self.generators:
                raise _NotEnumerableError
            own, self.used = slice(self.used, self.used + size), self.used + size
            if self.used > self.shifts.shape[1]:  # a mixture's component is drawn at the mixture's length
                self.randomise(self.used)
            shifted = self.digits[self.origin, own] ^ self.shifts[:, None, own]
            self.uniforms[key, size] = (shifted + 0.5) / 2**BITS
        return self.uniforms[key, size]
