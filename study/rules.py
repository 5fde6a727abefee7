"""Decisions, stopping rules and subsets, split into what a fit must supply and the logic on top.

A rule's terms are stored with each fit, so a changed threshold needs no new fits.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from .errors import InputError, mistake, suggest
from .language.expression import (
    COMPARISONS,
    Call,
    Name,
    Node,
    Number,
    calls,
    is_call,
    rewrite,
    text,
)
from .language.functions import OVER_PARTICIPANTS
from .language.shapes import Scope, ValueShape, only_keywords
from .ranges import check_testable, check_testable_definition
from .variables import label

type Then = Literal["conclude", "abandon", "follow_up"]

SUMMARIES = ("estimate", "se", "low", "high")
OF_THE_FIT = ("P", "predictive", "z", "output", *SUMMARIES)
CONDITIONS = (*COMPARISONS, "and", "or", "not", "any", "all", "missing")


@dataclass(frozen=True)
class Term:
    """A part of a rule that needs the fit or the trial's data, such as `P(effect > 0)` or `count(y)`."""

    node: Node
    axes: ValueShape

    @property
    def function(self) -> str | None:
        """Which of `OF_THE_FIT` this is; None if it reads the data alone."""
        return self.node.function if is_call(self.node, *OF_THE_FIT) else None

    @property
    def is_parameter(self) -> bool:
        """Whether it is a drawn parameter or a part of the state, which needs neither a fit nor any data."""
        return self.function is None and isinstance(self.node, Name)

    @property
    def argument(self) -> Node:
        assert isinstance(self.node, Call)
        return self.node.args[0]

    @cached_property
    def subject(self) -> str:
        """The estimand or line that a summary such as `estimate(...)` is of, or the name in `output(...)`."""
        return label(self.argument)

    @cached_property
    def key(self) -> str:
        """The name that stands for the term in a rule's logic."""
        return f"term.{text(self.node)}"

    @cached_property
    def columns(self) -> list[str]:
        """Where the term's elements stand in a stored row."""
        if self.function in SUMMARIES:
            return [f"{element}.{self.function}" for element in self.axes.labels(self.subject)]
        return self.axes.labels(self.key)


@dataclass(frozen=True)
class Rule:
    """`logic` reads constants, earlier rules, and each of `terms` by its key.

    A stopping rule has a `then`, which says what a stop by it does. An update and an output are numbers.
    `tested` names what it reads `z(...)` of.
    """

    name: str
    logic: Node
    terms: dict[str, Term]
    axes: ValueShape
    then: Then | None = None
    tested: frozenset[str] = frozenset()

    @property
    def concludes(self) -> bool:
        """Whether a stop by it takes the decisions on the fit at its look."""
        return self.then == "conclude"

    @property
    def needs_fit(self) -> bool:
        return any(term.function for term in self.terms.values())


def terms_in(rules: Iterable[Rule]) -> list[Term]:
    """What these rules read, each term once."""
    return list({key: term for rule in rules for key, term in rule.terms.items()}.values())


def rule_scope(
    study: Scope,
    model: Scope | None,
    estimands: Mapping[str, ValueShape],
    lines: Mapping[str, Node] | None,
    definitions: Mapping[str, Node],
) -> Scope:
    """The scope of one analysis's rules.

    `model` is None for an analysis with no model, `lines` are its lines, and `definitions` the estimands'.
    """

    def probability(call: Call) -> ValueShape:
        condition = _only_argument(call)
        if model is None:
            return ValueShape()
        if not is_call(condition, *CONDITIONS):
            raise mistake(f"`{text(call)}` holds no condition", "write one, as in P(effect > 0)")
        if (axes := model.axes(condition)).rows:
            raise mistake(f"`{text(call)}` varies by participant", "summarise inside it, with mean()")
        return axes

    def summary(call: Call) -> ValueShape:
        name = label(_only_argument(call))
        if name in estimands:
            return estimands[name]
        if model is None or name not in (lines or {}) or model.axes(Name(name)).rows:
            raise mistake(f"`{name}` is not an estimand of this analysis", suggest(name, estimands))
        return model.axes(Name(name))

    def normal_score(call: Call) -> ValueShape:
        axes, name = summary(call), label(call.args[0])
        if model and lines and name in lines:
            check_testable(name, lines, model)
        elif name in definitions:
            check_testable_definition(name, definitions[name], study)
        return axes

    def own_output(call: Call) -> ValueShape:
        match _only_argument(call):
            case Name() | Call("index", (Name(), Number())):
                return ValueShape()
        raise mistake(f"`{text(call)}` names no output", "write output(iterations) or output(ends[0])")

    scope = study.copy()
    scope.special = {"P": probability, "z": normal_score, "output": own_output}
    scope.special |= dict.fromkeys(SUMMARIES, summary)
    for name in [*estimands, *(model.names if model else ())]:
        scope.hints[name] = f"write estimate({name}), or put the condition inside P(...)"
    return scope


def with_predictive(scope: Scope, decisions: Mapping[str, Rule], stated: Collection[str]) -> Scope:
    """A copy of `scope` in which a look may ask for the predictive probability of a final decision.

    `decisions` are those of the `stated` ones that have no mistake.
    """

    def predictive(call: Call) -> ValueShape:
        only_keywords(call, ["n"])
        size = call.keyword("n")
        if size not in (None, Call("count", ()), Name("n")):
            raise mistake(
                f"`n={text(size)}` is not a size that can be predicted at", "write n=count(), or leave it out"
            )
        if (name := text(_only_argument(call.without("n")))) in decisions:
            return decisions[name].axes
        if name in scope.broken and name in stated:
            raise InputError
        raise mistake(f"`{name}` is not one of the `decisions`", suggest(name, decisions))

    return replace(scope.copy(), special=scope.special | {"predictive": predictive})


def make_rule(
    name: str,
    node: Node,
    scope: Scope,
    earlier: Mapping[str, ValueShape],
    is_condition: bool = True,
    fit_gives_z: bool = False,
) -> Rule:
    """Check a rule and split it. It may read the rules in `earlier`.

    `z(x)` is estimate(x)/se(x), unless the fit gives it, as one that may have degrees of freedom must.
    """
    scope = replace(scope, names=scope.names | dict(earlier))
    if (axes := scope.axes(node)).rows:
        raise mistake("the rule varies by participant", "summarise with count(), mean() or sum()")
    if (
        is_condition
        and isinstance(node, Call)
        and node.function not in (*CONDITIONS, "where", "index", "list")
    ):
        raise mistake(f"`{text(node)}` is a number, not a condition", "compare it with a threshold")
    if is_condition:
        scope.condition(node)
    for comparison in calls(node, *COMPARISONS):
        for chance, limit in (comparison.args, comparison.args[::-1]):
            if is_call(chance, "P", "predictive") and isinstance(limit, Number) and not 0 <= limit.value <= 1:
                raise mistake(f"a probability is compared with {text(limit)}", "write 97.5% as 0.975")
    terms: dict[str, Term] = {}

    def as_term(part: Node) -> Node | None:
        if is_call(part, "z") and not fit_gives_z:
            return rewrite(Call("/", (Call("estimate", part.args), Call("se", part.args))), as_term)
        varying = isinstance(part, Name) and part.id not in scope.constants and part.id not in earlier
        if not (varying or is_call(part, *OF_THE_FIT, *OVER_PARTICIPANTS)):
            return None
        term = Term(part, scope.axes(part))
        terms[term.key] = term
        return Name(term.key)

    tested = frozenset(label(score.args[0]) for score in calls(node, "z"))
    return Rule(name, rewrite(node, as_term), terms, axes, tested=tested)


def _only_argument(call: Call) -> Node:
    only_keywords(call, [])
    if len(call.args) != 1:
        raise mistake(f"`{text(call)}` has the wrong number of arguments", f"`{call.function}` takes 1")
    return call.args[0]
