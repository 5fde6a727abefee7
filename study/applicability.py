"""Which of a study's rules an analysis can follow. One that it cannot is skipped, if another can."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from .language.expression import Node, calls, names
from .language.shapes import Scope
from .rules import SUMMARIES
from .schema import Analysis, Study
from .variables import label


@dataclass(frozen=True)
class RuleApplicability:
    """An analysis or a propensity candidate, as far as rules are concerned."""

    study: Study
    scope: Scope
    spec: Analysis
    posterior: bool
    estimands: Collection[str]

    @cached_property
    def skipped(self) -> dict[str, str]:
        """Why each decision or subset does not apply."""
        found: dict[str, str] = {}
        for name, node in (
            *(self.study.decisions | self.spec.decisions).items(),
            *self.study.subsets.items(),
            *self.study.outputs.items(),
        ):
            if reason := self.why_not(node, found):
                found[name] = reason
        return found

    def why_not(self, rule: Node, skipped: Collection[str]) -> str:
        """Why a rule does not apply. A name that no analysis has is left to be reported as unknown."""
        needs_posterior = ["P"] if self.spec.predict_with else ["P", "predictive"]
        if not self.posterior and calls(rule, *needs_posterior):
            return "it asks for a posterior probability"
        may_have_outputs = self.spec.gives == "estimates" or (self.spec.function and not self.spec.returns)
        if calls(rule, "output") and not may_have_outputs:
            return "it reads one of the `outputs` of a function that returns estimates"
        elsewhere = {line for other in self.study.analyses.values() for line in other.model or ()}
        elsewhere |= self.study.estimands.keys()
        summarised = {label(argument) for call in calls(rule, *SUMMARIES, "z") for argument in call.args}
        absent = summarised & elsewhere - {*self.estimands, *(self.spec.model or ())}
        if self.spec.model:
            has = self.spec.model.keys() | self.scope.names.keys() | set(self.estimands)
            absent |= names(*calls(rule, "P")) & (elsewhere - has)
        if (weighting := self.study.weighting) and self.spec.estimates:
            absent |= names(rule) & {*weighting.flags, *weighting.diagnostics}
        stops = {name for look in self.study.all_looks for name in look.rules}
        stops -= {name for look in self.study.looks_of(self.spec) for name in look.rules}
        absent |= names(rule) & stops - {*self.study.decisions, *self.spec.decisions}
        absent |= names(rule) & set(skipped)
        return f"it reads `{min(absent)}`, which this analysis does not have" if absent else ""

    def has_another_for(self, rule: str) -> bool:
        """Whether any analysis or candidate of the study follows this decision or subset."""
        estimands = self.study.estimands
        others = [
            replace(
                self,
                spec=spec,
                posterior=spec.has_posterior,
                estimands=(spec.estimands or estimands) if spec.estimates else (),
            )
            for spec in self.study.analyses.values()
        ]
        if self.study.weighting:
            defined = [name for name, estimand in estimands.items() if estimand.definition]
            others.append(replace(self, spec=Analysis(), posterior=False, estimands=defined))
        return any(rule not in other.skipped for other in others)
