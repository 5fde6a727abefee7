"""Simple randomisation, which a study writes just as it writes a covariate: `arm: bernoulli(0.5)`.

Futures draw an arm with its planned chances, where a copy of those so far would keep their chance imbalance.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import bdtr, bdtrc

from ...study.errors import mistake
from ...study.language.distributions import without_draws
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Node, calls, is_call, names, text, upstream
from ...study.language.functions import Array
from ..plan import ScenarioPlan

# A real trial's split is refused if one as uneven has a smaller chance than this. Of trials that were
# randomised as planned, with two arms, at most 1 in 50,000 would be.
LEAST_CHANCE_OF_SPLIT = 1e-5


def randomised(
    plan: ScenarioPlan, lines: Mapping[str, Node], rules: Iterable[Node], has_allocation: bool
) -> dict[str, Node]:
    """Return those of the lines that randomise.

    They are the draws with fixed chances behind a column that a `definition` sets or that `logrank` compares.
    If the study names no treatment so and has no other allocation, they are the draws whose chances are equal
    and written as numbers.
    """
    study = plan.study
    means = [mean for x in study.estimands.values() if x.definition for mean in calls(x.definition, "E")]
    treatments = {name for mean in means for name, _ in mean.keywords} & study.lines.keys()
    treatments |= names(*(test.args[2] for rule in rules for test in calls(rule, "logrank")))
    draws = {
        name: line
        for name, line in lines.items()
        if is_call(line, "bernoulli", "categorical") and names(line) <= plan.constants.keys()
        if plan.resolved.scope.names[name].size is None
    }
    if treatments or has_allocation:
        behind = upstream(without_draws(study.lines), treatments)
        return {name: line for name, line in draws.items() if name in behind}
    return {name: x for name, x in draws.items() if not names(x) and np.ptp(_chances(x, {})) == 0}


def refuse_unlikely_split(name: str, line: Node, constants: Mapping[str, Array], arms: Array) -> None:
    """Refuse a real trial in which an arm's size lies far out in its binomial distribution."""
    assert isinstance(line, Call)
    chances = _chances(line, constants)
    sizes = np.count_nonzero(arms.reshape(-1, 1) == np.arange(len(chances)), axis=0)
    tails = np.minimum(bdtr(sizes, sizes.sum(), chances), bdtrc(sizes - 1, sizes.sum(), chances))
    if tails.min() < LEAST_CHANCE_OF_SPLIT:
        raise mistake(
            f"`predictive` would randomise `{name}` by `{text(line)}`, but the file's split is "
            + ":".join(map(str, sizes)),
            "correct those chances; or, if it is not randomised, give it a likelihood, in the model or under "
            "`predict_with:`",
        )


def _chances(line: Call, constants: Mapping[str, Array]) -> Array:
    stated = evaluate(line.args[0], constants, clean=True).ravel()
    return np.append(1 - stated, stated) if line.function == "bernoulli" else stated / stated.sum()
