"""What the study asks, and the estimands that it asks about."""

from collections.abc import Iterator

from ...study.language.latex import latex
from ..document import (
    Block,
    Bullets,
    Math,
    Paragraph,
    Rich,
    only_if,
)
from ..grouping import grouped
from ..view import View
from ..words import authored


def questions(view: View) -> Iterator[Block]:
    """Write the part on the objective and the estimands."""
    yield from authored(view.study.text.objective)
    if not view.estimands:
        if view.rules and not view.study.weighting:
            yield Paragraph(
                "The study estimates nothing. It asks how often each rule holds in each scenario."
            )
        return
    asked = "how far the estimates lie from the truth on average, how much they vary"
    if view.quantities("coverage"):
        asked += ", whether their intervals cover the truth"
    if view.rules:
        asked += ", how often each decision is reached"
    yield Paragraph(f"For each scenario the study asks {asked}, and how often the analysis fails.")
    truths = grouped(view.tables.truths, lambda truth: view.estimand_of(truth.quantity))
    items: list[Rich] = []
    for name in dict.fromkeys(map(view.estimand_of, view.estimands)):
        spec, records = view.study.estimands.get(name), truths.get(name, [])
        item: list[Rich] = [f"The estimand “{name}”"]
        item += [f" ({spec.units})"] if spec and spec.units else []
        if spec and spec.definition:
            item += [" is defined as ", Math(latex(spec.definition)), ". It"]
        if spec and spec.truth and not view.imported:
            item += [" has the true value ", Math(latex(spec.truth)), "."]
        elif view.imported:
            item += [" has the true value that was supplied with the estimates."]
        elif spec and not spec.definition:
            item += [" has the true value that the generator returns with each trial."]
            records = []
        else:
            item += [" is computed from the generating mechanism"]
            integrated = any(truth.method == "integrated" for truth in records)
            item += [only_if(integrated, " by integration, whose error enters each Monte Carlo error"), "."]
        if any(truth.value is None for truth in records):
            item += [
                " It varies between replicates, and each estimate is compared with its own trial's truth."
            ]
        items.append(item)
    yield Bullets(items) if len(items) > 1 else Paragraph(items)
