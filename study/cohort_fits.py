"""The regressions under `fits:`, such as `risk: death ~ age + sex`, as they are written."""

from .errors import mistake
from .language.distributions import without_draws
from .language.expression import Node, downstream, names, parse, text, upstream
from .schema import Study

READERS = ("fitted", "residual_sd")  # the functions with which `generate` reads a regression


def sides_of(regression: str) -> tuple[Node, str]:
    """Return a regression's outcome, and the formula of its terms."""
    outcome, tilde, terms = regression.partition("~")
    if not (outcome.strip() and tilde and terms.strip()):
        hint = "write the outcome, a `~` and the terms, as in death ~ age + sex"
        raise mistake(f"`{regression}` is not a regression", hint)
    return parse(outcome.strip()), terms.strip()


def transformed_columns(study: Study) -> list[str]:
    """Return the cohort's columns that `generate` computes from their own values, as in `crp: log(crp)`.

    Those are left out that follow from a draw, or from a scenario value: they change the simulated world.
    """
    lines = study.parameters | study.lines
    computed, above, transformed = without_draws(lines), dict[str, Node](), []
    varied = {name for grid in study.grids.values() for name in grid}
    changing = downstream(lines, {*varied, *lines.keys() - computed.keys()})
    for name, line in computed.items():
        if name not in changing and name in upstream(above, names(line)):
            transformed.append(name)
        above[name] = line
    return transformed


def refuse_transformed(study: Study, name: str, reader: str, otherwise: str = "") -> None:
    """Refuse a column that `generate` transforms, where the `reader` would take it as the file has it."""
    cause = f"{reader} the file's `{name}`, which `generate` turns into `{text(study.lines[name])}`"
    raise mistake(cause, f"move that line to `columns:`{otherwise}")
