"""The terms whose balance between the arms is measured after weighting."""

import itertools
from collections.abc import Mapping

from .errors import InputError, Mistakes, mistake
from .formulas import Design, Levels, design, factors_of, terms_of
from .language.expression import (
    Call,
    Name,
    Node,
    names,
    parse,
    text,
)
from .language.shapes import Scope
from .schema import Weighting
from .weighting import (
    ORACLE,
    TreatmentModel,
    formula_for,
)


def balance_terms(
    weighting: Weighting,
    position: int,
    steps_by_candidate: Mapping[str, list[TreatmentModel]],
    scope: Scope,
    levels: Levels,
    mistakes: Mistakes,
) -> Design:
    """The terms to balance at one treatment; none if there is a mistake in them.

    By default they are the columns that the candidates' scores read, or the true score if there is no
    candidate. What any candidate calls a factor is balanced by level: the mean of its codes can be balanced
    while every level is not.
    """
    treatment = weighting.treatment[position]
    candidates = [name for name in steps_by_candidate if name != ORACLE]
    with mistakes.at("weighting", "balance"):
        factors = _factors(weighting, candidates, levels)
        if weighting.balance is not None:
            formula = formula_for(weighting.balance, treatment, weighting.treatment)
            _refuse_mean_of_codes(formula, factors, levels)
            return design(formula, scope, levels, False)

        steps = [steps_by_candidate[name][position] for name in candidates or steps_by_candidate]
        read = names(*(node for step in steps for node in (step.logit, *(step.design or {}).values())))
        columns = [name for name, axes in scope.names.items() if axes.rows and name in read]
        terms = [factors.get(Name(name), f"`{name}`") for name in columns]
        terms += [term for node, term in factors.items() if isinstance(node, Call) and names(node) <= read]
        if not terms and len(steps_by_candidate) <= len(weighting.candidates) and mistakes:
            raise InputError  # a candidate's own mistake is the cause
        if not terms:
            raise mistake("there is nothing to balance", "list terms, as in `balance: age + sex`")
        return design(" + ".join(terms), scope, levels, False)
    return {}


def _factors(weighting: Weighting, candidates: list[str], levels: Levels) -> dict[Node, str]:
    """What these candidates call a factor, each with its term as it is first written.

    Text is left out, since it is a factor anyway, and so is a column of 0 and 1, which is its own indicator.
    """
    factors: dict[Node, str] = {}
    for name, treatment in itertools.product(candidates, weighting.treatment):
        candidate = weighting.candidates[name]
        for formulas in filter(None, (candidate.fit, candidate.numerator)):
            for node, term in factors_of(formula_for(formulas, treatment, weighting.treatment)).items():
                factors.setdefault(node, term)

    def needs_indicators(node: Node) -> bool:
        if not isinstance(node, Name):
            return True
        return levels(node, False) is None and not set(levels(node, True) or ()) <= {0, 1}

    return {node: term for node, term in factors.items() if needs_indicators(node)}


def _refuse_mean_of_codes(formula: str, factors: Mapping[Node, str], levels: Levels) -> None:
    """Refuse a stated `balance` that lists a factor by its bare name, which could mean levels or codes.

    With two levels the readings differ only in their labels.
    """
    by_level = factors_of(formula)
    for term in terms_of(formula):
        for written in term:
            node = parse(written)
            is_bare_factor = isinstance(node, Name) and node in factors and node not in by_level
            if is_bare_factor and len(levels(node, True) or ()) > 2:
                raise mistake(
                    f"a candidate calls `{text(node).strip('`')}` a factor, but `balance` lists it as a "
                    "number",
                    f"write C({written}) to balance each level, or I({written}) for the mean of its codes",
                )
