"""What `solve` is asked: whether it can be answered, and with how many replicates."""

import math
from collections.abc import Sequence

from ....study.errors import mistake, suggest
from ....study.language.expression import names
from ....study.schema import Study
from ...plan import ScenarioPlan
from ...preflight.required import check_requirements


def check_question(study: Study, plans: Sequence[ScenarioPlan], name: str, between: Sequence[float]) -> None:
    """Refuse a name that is not one number in every scenario, a bad bracket, and faulty requirements."""
    if not study.require:
        raise mistake("the study has no `require:` entry to meet", "add one, such as a limit on a rate")
    levels = [plan.resolved.scenario.values for plan in plans]
    known = dict.fromkeys(key for values in levels for key in values)
    if name not in known:
        hint = "move it to `scenarios`" if name in study.parameters else suggest(name, known)
        raise mistake(f"`{name}` is not a scenario value", hint)
    if any(isinstance(values.get(name), tuple) for values in levels):
        raise mistake(
            f"`{name}` is a vector", "solve for one number, and build the vector under `parameters`"
        )
    if any(isinstance(values.get(name), str) for values in levels):
        raise mistake(f"`{name}` is text", "solve for a scenario value that is a number")
    if len(between) != 2 or not all(map(math.isfinite, between)) or math.isclose(*between):
        raise mistake("the bracket needs two different numbers", "write it as `--between 0.95 0.999`")
    for position, requirement in enumerate(study.require):
        if name in names(requirement.where):
            cause = f"`where:` reads `{name}`, which is being solved for"
            raise mistake(cause, "choose the scenarios by their other values", ("require", position, "where"))
    check_requirements(study, plans)


def replicates_per_value(study: Study) -> int:
    """The replicates with which each value is tried.

    Under a target Monte Carlo error e, a rate whose limit is p needs p (1 - p) / e^2. The error of any other
    figure is not known in advance, so it gets the most that the study allows.
    """
    target = study.replicates
    if isinstance(target, int):
        return target
    variances = [0.0]
    for requirement in study.require:
        if requirement.measure not in ("rate", "coverage") or requirement.subset != "all":
            return target.at_most
        limits = (requirement.at_least, requirement.at_most)
        variances += [limit * (1 - limit) for limit in limits if limit is not None]
    needed = math.ceil(max(variances) / target.mcse**2)
    return min(needed, target.at_most) if needed else target.at_most
