"""Checks of a whole `model:`: that every prior is used, and that it reads only what an analyst would have."""

from calibrant.study.expression import Name, calls, downstream, names, upstream
from calibrant.study.mistakes import Mistakes
from calibrant.study.program import Program
from calibrant.study.schema import Analysis, Study
from calibrant.study.shapes import Scope


def check_reach(program: Program, estimands: list[str], mistakes: Mistakes, where: tuple[str, str]) -> None:
    densities = [likelihood.distribution for likelihood in program.likelihoods]
    if not program.reached_from(*densities):
        hint = "name a line after a data column and let it read a parameter, as in `y: normal(mu, 1)`"
        mistakes.add("the model has no likelihood", hint, *where, "model")
        return
    reached = program.reached_from(*densities, *(program.inline(Name(name)) for name in estimands))
    for name in [name for name in program.priors if name not in reached]:
        cause = f"the prior `{name}` reaches neither a likelihood nor an estimand"
        mistakes.add(cause, "use it, or remove it", *where, "model", name)


def check_reads(
    study: Study, spec: Analysis, program: Program, scope: Scope, mistakes: Mistakes, where: tuple[str, str]
) -> None:
    """Refuse a model that reads the truth without saying so, or a column that has blanks."""
    truths = [node for each in study.estimands.values() for node in (each.truth, each.definition)]
    feeding = upstream(study.parameters, names(*study.lines.values(), *study.missing.values(), *truths))
    unknown = {name: line for name, line in study.parameters.items() if name not in spec.known}
    secret = downstream(unknown, feeding - {"n", *spec.known})
    for line_name, line in (spec.model or {}).items():
        place = (*where, "model", line_name)
        for name in sorted(({line_name} | names(line)) & program.inputs.keys()):
            if name in secret and not scope.names[name].rows:
                hint = f"a real analysis would not know it; if this one does, add `known: [{name}]`"
                mistakes.add(f"the model reads `{name}`, which generates the data or the truth", hint, *place)
            if name in study.missing and spec.rows is None and not calls(line, "missing"):
                mistakes.add(
                    f"the model reads `{name}`, which has blanks", f"add `rows: not missing({name})`", *place
                )
