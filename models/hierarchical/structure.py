"""Which parameters of a model are group effects, and which are shared.

Effects u_1, ..., u_G are independent given the shared parameters φ if no prior reads an effect and no term of
a likelihood reads two of them. The posterior is then p(φ | y) Π_g p(u_g | φ, y).
"""

from dataclasses import dataclass
from itertools import product

from ...study.language.distributions import DISTRIBUTIONS, JOINT, REAL, components, support
from ...study.language.expression import Call, Name, Node, Number, calls, names, walk
from ...study.language.functions import ACROSS_ELEMENTS, OVER_PARTICIPANTS
from ...study.program import Program

MOST_SHARED = 12  # the search for the proposal costs the square of their number
MOST_EFFECTS = 1000  # a limit on memory
MOST_CHOICES = 64  # of which effects a term reads, beyond which they are taken to be entangled

# An element of an effect: its name, and its index. With None, that is the position of the term that reads it.
type Element = tuple[str, Node | None]
# The elements that one term reads together, for each way that the data may choose among them.
type Choices = set[frozenset[Element]]

_NO_EFFECT: Choices = {frozenset()}


@dataclass(frozen=True)
class Hierarchy:
    """The names of a model's `effects` and of its `shared` parameters.

    The `scales` are the shared numbers that have a bound, and `spread` is the first that scales the effects.
    `is_mixture` says that an effect has a mixture of normals as its prior, and `has_heavy_tails` that a
    density which reads one is Student's t. A model `may_have_modes` if it could have a second peak.
    """

    effects: tuple[str, ...]
    shared: tuple[str, ...]
    scales: tuple[str, ...]
    spread: str | None
    is_mixture: bool
    has_heavy_tails: bool
    may_have_modes: bool


class _EntangledError(Exception):
    """One term reads several effects."""


def recognise_hierarchy(program: Program) -> Hierarchy | str:
    """The model's hierarchy, or else what it has that keeps its effects from being integrated out."""
    densities = _densities(program)
    for density in densities:
        for call in calls(density, "cox", *JOINT):
            return f"`{call.function}`"
    if any(calls(line.distribution, "mixture") for line in program.likelihoods):
        return "a mixture as a likelihood"

    effects = _effects(program)
    if not any(program.priors[name].size for name in effects):
        return "no vector of effects of which each observation reads one"
    if sum(program.priors[name].size or 1 for name in effects) > MOST_EFFECTS:
        return f"over {MOST_EFFECTS:,} group effects"
    shared = tuple(name for name in program.priors if name not in effects)
    shared_count = sum(program.priors[name].size or 1 for name in shared)
    if not 1 <= shared_count <= MOST_SHARED:
        return f"{shared_count} parameters that the groups share, where 1 to {MOST_SHARED} are allowed"
    if any(calls(program.priors[name].distribution, "mixture") for name in shared):
        return "a mixture as the prior of a parameter that the groups share"
    effect_priors = [program.priors[name].distribution for name in effects]
    is_mixture = any(prior.function == "mixture" for prior in effect_priors)
    if is_mixture and not all(map(_is_of_normals, effect_priors)):
        return "a mixture among effects whose priors are not all normal"

    scales = tuple(name for name in shared if _is_scale(program, name))
    of_effects = names(*effect_priors).union(*(_multipliers(program, name) for name in effects))
    with_effects = [*effect_priors, *(line.distribution for line in program.likelihoods)]
    return Hierarchy(
        effects,
        shared,
        scales,
        spread=next((name for name in scales if name in of_effects), None),
        is_mixture=is_mixture,
        has_heavy_tails=any(calls(density, "student_t") for density in with_effects),
        may_have_modes=is_mixture or _may_have_modes(program),
    )


def _densities(program: Program) -> list[Call]:
    priors = [prior.distribution for prior in program.priors.values()]
    return priors + [line.distribution for line in program.likelihoods]


def _is_hierarchical(program: Program, name: str) -> bool:
    """Whether a parameter's prior reads others, or it is a vector that a scale parameter multiplies."""
    prior = program.priors[name]
    is_non_centred = prior.size and any(_is_scale(program, other) for other in _multipliers(program, name))
    return bool(program.parameters_in(prior.distribution) or is_non_centred)


def _is_scale(program: Program, name: str) -> bool:
    """Whether a parameter is one number with a bound, as an SD, a variance and a precision are."""
    call = program.priors[name].distribution
    is_bounded = support(call) is not REAL or call.function == "uniform" or call.keyword("lower") is not None
    return is_bounded and not program.priors[name].size


def _multipliers(program: Program, name: str) -> set[str]:
    """The parameters by whose functions a likelihood multiplies or divides this one."""
    multipliers: set[str] = set()
    for line in program.likelihoods:
        for call in calls(line.distribution, "*", "/"):
            for factor, other in (call.args, call.args[::-1]):
                if name in names(factor):
                    multipliers |= program.parameters_in(other)
    return multipliers - {name}


def _effects(program: Program) -> tuple[str, ...]:
    """As many of the parameters that no prior reads as are independent given the rest, the longest first.

    A number counts if it is drawn from the hierarchy, as the effect in a new group is, or if no data read it.
    """
    read_by_priors = names(*(prior.distribution for prior in program.priors.values()))
    read_by_data = names(*(line.distribution for line in program.likelihoods))
    candidates = [
        prior
        for name, prior in program.priors.items()
        if name not in read_by_priors
        and (prior.size or _is_hierarchical(program, name) or name not in read_by_data)
    ]
    candidates.sort(key=lambda prior: (not _is_hierarchical(program, prior.name), -(prior.size or 1)))
    effects: list[str] = []
    for prior in candidates:
        if _are_independent(program, {*effects, prior.name}):
            effects.append(prior.name)
    return tuple(name for name in program.priors if name in effects)


def _are_independent(program: Program, effects: set[str]) -> bool:
    try:
        for line in program.likelihoods:
            _choices(program, line.distribution, effects)
    except _EntangledError:
        return False
    return True


def _choices(program: Program, node: Node, effects: set[str]) -> Choices:
    """The effects that one element of an expression may read, for one participant. It never reads two."""
    if names(node).isdisjoint(effects):
        return _NO_EFFECT
    if isinstance(node, Name):
        return {frozenset({(node.id, None if program.priors[node.id].size else Number(0))})}
    assert isinstance(node, Call)
    parts = [_choices(program, child, effects) for child in node.children]
    if node.function in OVER_PARTICIPANTS:
        raise _EntangledError
    if node.function == "index" and not program.parameters_in(node.args[1]):
        return {
            frozenset((name, node.args[1] if index is None else index) for name, index in choice)
            for choice in parts[0]
        }
    if node.function == "where" and not program.parameters_in(node.args[0]):
        return parts[1] | parts[2]
    if node.function == "list":
        return set().union(*map(_by_fixed_index, parts))
    if node.function in ("index", *ACROSS_ELEMENTS):
        return _read_whole(set().union(*parts))
    if node.function in DISTRIBUTIONS:
        for position, domain in enumerate(DISTRIBUTIONS[node.function].parameters.values()):
            if domain.vector:
                parts[position] = _read_whole(parts[position])
    return _together(parts)


def _by_fixed_index(choices: Choices) -> Choices:
    """The same choices, provided that none is of a whole vector of effects."""
    if any(index is None for choice in choices for _, index in choice):
        raise _EntangledError
    return choices


def _read_whole(choices: Choices) -> Choices:
    """What is read of a vector whose elements all enter one term."""
    return _together([{choice} for choice in _by_fixed_index(choices)])


def _together(parts: list[Choices]) -> Choices:
    """What is read by a term that reads each of these parts."""
    combined = _NO_EFFECT
    for part in parts:
        combined = {left | right for left, right in product(combined, part)}
        if len(combined) > MOST_CHOICES or any(len(choice) > 1 for choice in combined):
            raise _EntangledError
    return combined


def normal_components(prior: Call) -> list[Call]:
    """The components of a mixture, or else the prior itself."""
    return components(prior) if prior.function == "mixture" else [prior]


def _is_of_normals(prior: Call) -> bool:
    return all(part.function == "normal" and not part.keywords for part in normal_components(prior))


def _may_have_modes(program: Program) -> bool:
    """Whether the model has Student's t in it, or is not a link function of a sum of its locations."""
    densities = _densities(program)
    if any(calls(density, "student_t") for density in densities):
        return True
    locations = {name for name in program.priors if not _is_scale(program, name)}
    return not all(
        _is_linked_sum(argument, locations) for density in densities for argument in density.children
    )


def _is_linked_sum(node: Node, locations: set[str]) -> bool:
    """Whether an expression is affine in the `locations`, but for one link function such as `expit`."""
    if not isinstance(node, Call) or _is_affine(node, locations):
        return True
    reading = [argument for argument in node.args if names(argument) & locations]
    if node.function in ("exp", "expit", "normal_cdf"):
        return _is_affine(node.args[0], locations)
    is_choice = node.function in ("index", "where", "list")
    is_multiple = node.function in ("*", "/") and len(reading) == 1
    return (is_choice or is_multiple) and all(_is_linked_sum(argument, locations) for argument in reading)


def _is_affine(node: Node, locations: set[str]) -> bool:
    for call in walk(node):
        if isinstance(call, Call) and names(call) & locations:
            reads = [bool(names(argument) & locations) for argument in call.args]
            is_linear = {
                "*": not all(reads),
                "/": not reads[-1],
                "index": not reads[-1],
                "where": not reads[0],
            }.get(call.function, call.function in ("+", "-", "neg", "list", "total", "cumulative"))
            if not is_linear:
                return False
    return True
