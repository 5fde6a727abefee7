"""Checks of `require` and `combine`, which read scenario values across the whole grid."""

from collections.abc import Mapping, Sequence

from calibrant.study.errors import InputError, mistake, suggest
from calibrant.study.evaluate import as_value, evaluate
from calibrant.study.expression import Node
from calibrant.study.load import BROKEN
from calibrant.study.mistakes import Mistakes
from calibrant.study.schema import Study
from calibrant.study.shapes import Axes, Scope

type Values = Mapping[str, float | str | tuple[float, ...] | list[float]]


def per_scenario(node: Node, values: Values) -> float:
    """The number that an expression in scenario values gives for one scenario."""
    constants = {name: as_value(level) for name, level in values.items()}
    sizes = {name: len(level) if isinstance(level, tuple | list) else None for name, level in values.items()}
    Scope({name: Axes(size=size) for name, size in sizes.items()}, broken={BROKEN}).single(node, "it")
    try:
        return float(evaluate(node, constants).item())
    except ValueError as error:
        raise (
            error if isinstance(error, InputError) else mistake("it is text", "compare it with ==")
        ) from None


def check_summaries(study: Study, grid: Sequence[Values], mistakes: Mistakes) -> None:
    known = list(dict.fromkeys(name for values in grid for name in values))
    for name, entry in study.combine.items():
        with mistakes.at("combine", name):
            if (entry.contrast is None) == (entry.average is None):
                raise mistake("an entry is a `contrast:` or an `average:`", "give exactly one")
            for by in entry.by:
                if by not in known:
                    raise mistake(f"`{by}` is not a scenario value", suggest(by, known))
            node = entry.contrast or entry.average
            assert node
            weights = [per_scenario(node, values) for values in grid]
            if not any(weights) or not all(abs(weight) < float("inf") for weight in weights):
                raise mistake("it gives no scenario a usable weight", "check it against the `scenarios`")
            if entry.average and min(weights) < 0:
                raise mistake("an average has a negative weight", "use `contrast:` for a difference")
    for position, requirement in enumerate(study.require):
        with mistakes.at("require", position):
            if requirement.at_most is None and requirement.at_least is None:
                raise mistake("the requirement has no limit", "add `at_most:` or `at_least:`")
            if requirement.where and not any([per_scenario(requirement.where, each) for each in grid]):  # noqa: C419
                raise mistake("the requirement matches no scenario", "check `where:` against the `scenarios`")
