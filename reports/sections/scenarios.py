"""The scenarios, and how the data of each are generated."""

import math
from collections.abc import Iterable, Iterator

from ...study.language.distributions import RANDOM
from ...study.language.expression import calls, names
from ...study.language.latex import condition, line, symbol
from ..document import (
    Block,
    Bullets,
    Equations,
    Math,
    Paragraph,
    Rich,
    Strong,
    listed,
    only_if,
    section,
    table,
)
from ..grid import MOST_VALUE_COLUMNS, spell
from ..view import View
from ..words import authored, function_name
from .cohort import cohort
from .models import models

DESIGN_PRIOR = "design prior"


DESIGN_PRIOR_NOTE = (
    "A design prior is a distribution from which each simulated trial draws a true value. It is no part of "
    "any analysis, and results average over it. "
)


def scenarios_and_models(view: View) -> Iterator[Block]:
    """Write the part on the scenarios, the generating mechanism and the analyses."""
    yield from authored(view.study.text.scenarios)
    yield from _grid(view)
    yield from section("How the data are generated", _generation(view))
    yield from models(view)


def _grid(view: View) -> Iterator[Block]:
    """Describe the scenarios, with a table if the other tables name or number them."""

    def takes(name: str) -> Rich:
        levels = [spell(level) for level in view.grid.levels[name] if level is not None]
        few = len(levels) <= 12
        spelt = listed(levels, " or ") if few else f"one of {len(levels)} values, {levels[0]} to {levels[-1]}"
        return [Math(symbol(name)), " is ", spelt]

    if not view.grid.levels:
        return
    total = len(view.scenarios)
    full = total == math.prod(len(levels) for levels in view.grid.levels.values())
    opening = "There is one scenario: " if total == 1 else f"There are {total:,} scenarios"
    opening += "" if total == 1 else ", a full grid: " if full and len(view.grid.varying) > 1 else ": "
    yield Paragraph([opening, _joined(map(takes, view.grid.levels)), "."])
    for name, vectors in view.grid.long_vectors.items():
        yield Paragraph(["The vectors of ", Math(symbol(name)), " are:"])
        yield Bullets([[Strong(short), f" is {spell(vector)}."] for vector, short in vectors.items()])
    if total > 1 and (view.grid.named or len(view.grid.varying) > MOST_VALUE_COLUMNS):
        records = (
            view.grid.where(label) | view.grid.values(label, view.grid.varying) for label in view.scenarios
        )
        yield from table("scenarios", "The scenarios, as the other tables name them.", records)


def _joined(clauses: Iterable[Rich]) -> Rich:
    """Join clauses with semicolons."""
    return [[only_if(position, "; "), clause] for position, clause in enumerate(clauses)]


def _generation(view: View) -> Iterator[Block]:
    """Describe where the participants come from, and what is drawn for each trial and each of them."""
    study = view.study
    yield from cohort(view)
    if study.parameters:
        roles = _parameter_roles(view)
        yield Paragraph(only_if(DESIGN_PRIOR in roles.values(), DESIGN_PRIOR_NOTE) + "Once for each trial:")
        yield Equations([(Math(line(name, node)), roles[name]) for name, node in study.parameters.items()])
    if study.lines:
        yield Paragraph("Once for each participant, in this order:")
        yield Equations(
            [
                (Math(line(name, node)), only_if(calls(node, "allocate"), "allocation in permuted blocks"))
                for name, node in study.lines.items()
            ]
        )
    elif isinstance(study.generate, str):
        yield Paragraph(["The data come from the Python function ", function_name(study.generate), "."])
    for name, node in study.missing.items():
        yield Paragraph(
            ["Analyses see ", Math(symbol(name)), " as missing where ", Math(condition(node)), "."]
        )


def _parameter_roles(view: View) -> dict[str, str]:
    """Say which parameters have a design prior.

    A vector of draws on which no stated truth depends, such as site effects, has none: they are random
    effects.
    """
    in_truth = set(names(*(spec.truth for spec in view.study.estimands.values() if spec.truth)))
    roles = {}
    for name, node in reversed(view.study.parameters.items()):
        draws = calls(node, *RANDOM, "prior")
        if name in in_truth:
            in_truth.update(names(node))
        effects = name not in in_truth and any(draw.keyword("size") for draw in draws)
        roles[name] = "random effects, drawn anew in each trial" if effects else only_if(draws, DESIGN_PRIOR)
    return roles
