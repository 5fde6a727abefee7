"""The diagnostics and flags that a study defines on its weights, and the rules that read them."""

from dataclasses import replace

from .analysis import ResolvedAnalysis
from .design import TAKEN
from .errors import Mistakes, mistake
from .formulas import stored_spelling
from .language.expression import (
    Name,
    Node,
    names,
    rewrite,
    text,
)
from .language.shapes import Scope, ValueShape
from .rules import Rule, make_rule
from .schema import Study, Weighting
from .weighting import (
    OF_THE_WEIGHTS,
    PER_PARTICIPANT,
    PER_TERM,
    PER_TREATMENT,
    Reported,
    TreatmentModel,
    selection_quantities,
)


def resolve_reports(
    study: Study, weighting: Weighting, steps: list[TreatmentModel], scope: Scope, mistakes: Mistakes
) -> tuple[dict[str, Node], dict[str, Node]]:
    """The study's own diagnostics and its flags, with each balance quantity in its stored spelling."""
    built_in = dict.fromkeys(OF_THE_WEIGHTS, ValueShape()) | {"weight": ValueShape(rows=True)}
    for candidate in weighting.candidates.values():
        built_in |= dict.fromkeys(selection_quantities(candidate), ValueShape())
    for step in steps:
        built_in |= {f"{name}{step.suffix}": ValueShape() for name in PER_TREATMENT}
        built_in |= {f"{name}{step.suffix}": ValueShape(rows=True) for name in PER_PARTICIPANT}
        built_in |= {
            f"{name}[{term}]{step.suffix}": ValueShape() for term in step.balance for name in PER_TERM
        }

    def as_stored(node: Node) -> Node | None:
        return Name(stored_spelling(node.id, built_in)) if isinstance(node, Name) else None

    within = scope.copy()
    within.names |= built_in
    for name in PER_PARTICIPANT + PER_TREATMENT:
        within.hints[name] = f"say which treatment's, as in {name}{steps[-1].suffix}"
    taken = {*TAKEN, *PER_TERM, *PER_TREATMENT, *study.estimands, *study.decisions}
    taken |= {name for look in study.looks for name in look.rules}
    reports: dict[str, dict[str, Node]] = {"diagnostics": {}, "flags": {}}
    for key, lines in (("diagnostics", weighting.diagnostics), ("flags", weighting.flags)):
        for name, line in lines.items():
            with mistakes.at("weighting", key, name):
                if name in taken or name in within.names:
                    raise mistake(f"`{name}` already names something else", "choose another name")
                node = rewrite(line, as_stored)
                within.broken.add(name)
                if both := names(node) & built_in.keys() & scope.names.keys():
                    raise mistake(
                        f"`{min(both)}` is both the study's and the weighting's",
                        "rename the column or value, or use a summary such as max_weight",
                    )
                within.single(node, f"`{name}`")
                if key == "flags":
                    make_rule(name, node, within, {})
                within.broken.discard(name)
                within.names[name], reports[key][name] = ValueShape(), node
    return reports["diagnostics"], reports["flags"]


def reading_reports(analysis: ResolvedAnalysis, reports: set[str]) -> ResolvedAnalysis:
    """The analysis with its rules' flags and diagnostics marked as terms that the weighting supplies."""

    def changed(rule: Rule) -> Rule:
        terms = dict(rule.terms)
        for key, term in rule.terms.items():
            if isinstance(term.node, Name) and term.node.id in reports:
                terms[key] = Reported(term.node, term.axes)
            elif inside := names(term.node) & reports:
                cause = f"`{text(term.node)}` holds `{min(inside)}`"
                raise mistake(
                    cause, "make the whole of it one of the weighting's `diagnostics`", ("weighting",)
                )
        return replace(rule, terms=terms)

    return replace(
        analysis,
        stages=tuple(stage.with_rules(changed) for stage in analysis.stages),
        decisions={name: changed(rule) for name, rule in analysis.decisions.items()},
        subsets={name: changed(rule) for name, rule in analysis.subsets.items()},
    )
