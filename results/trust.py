"""Which replicates a verdict may rest on.

The summaries describe every answer that an analysis gave. A verdict is stricter: whatever was read from a fit
that did not converge is unknown, exactly as if the fit had failed.
"""

from collections.abc import Mapping

import numpy as np

from ..diagnostics.montecarlo import MonteCarloEstimate
from ..diagnostics.performance import Subset, both
from ..study.language.expression import Node, calls, names
from ..study.language.functions import Array
from ..study.rules import OF_THE_FIT
from ..study.schema import Study
from .figure_keys import BY_STATUS, OF_STATUS, OF_THE_STATE, OF_THE_TRIAL, Key, is_stop_at_a_look
from .quantities import Quantity
from .stored_analysis import StoredAnalysis


def figure_to_judge(study: Study, stored: StoredAnalysis, key: Key) -> MonteCarloEstimate:
    """The figure as the summary shows it, with its `extremes`, and its `trusted` version if that differs."""
    figure = stored.figure(key, extremes=True).without_influence()
    if stored.converged is None or key.measure == "population":
        return figure
    doubts = _Doubts(study, stored)
    subset = stored.subsets[key.subset]
    may_belong = doubts.about_subset(key.subset)
    about_value = doubts.about_truth if key.measure == "truth" else doubts.about_quantity
    in_doubt = may_belong | about_value(key.quantity)
    possible = None if subset.possible is None else subset.possible | may_belong
    unconverged = int(np.count_nonzero(in_doubt if possible is None else in_doubt & possible))
    if not unconverged:
        return figure
    sound = Subset(f"{subset.name}, trusted", both(subset.inside, ~in_doubt), possible)
    trusted = stored.quantities[key.quantity].figure(key.measure, sound)
    return figure._replace(trusted=trusted._replace(influence=None, unconverged=unconverged))


class _Doubts:
    """For each quantity and subset of an analysis, the replicates whose stored value cannot be trusted.

    - What reads the estimates or the posterior is in doubt wherever the fit did not converge or was
      separated. With looks that is everything, since those fits decided where the trial ended. A follower
      has not converged where its leader has not.
    - A truth is in doubt only if it reads a state that looks update.
    - What describes propensity weights stands under separation, which it is there to reveal.
    - What reads only the data and the trial's parameters is never in doubt.
    """

    def __init__(self, study: Study, stored: StoredAnalysis) -> None:
        self.study, self.stored = study, stored
        analysis = study.analyses.get(stored.entry.analysis)
        self.decisions = study.decisions | (analysis.decisions if analysis else {})
        self.weighting = None if analysis else study.weighting
        self.has_looks = any(is_stop_at_a_look(Quantity.from_stored(name)) for name in stored.types)
        self.none = np.zeros(stored.count, bool)
        self.of_weights = stored.has_status("not_converged")
        self.of_fit = self.of_weights | stored.has_status("separated")

    def about_quantity(self, label: str) -> Array:
        if label in OF_STATUS:
            return self.none
        if self.has_looks or self.stored.quantities[label].kind == "estimand":
            return self.of_fit
        name = Quantity.from_stored(label).name
        rules = self.decisions | self.study.outputs
        if name not in rules and name in (*OF_THE_TRIAL, *OF_THE_STATE):
            return self.none
        return self._about_rule(name, rules)

    def about_truth(self, label: str) -> Array:
        estimand = self.study.estimands.get(Quantity.from_stored(label).name)
        reads_state = estimand is not None and not names(estimand.truth).isdisjoint(self.study.state)
        return self.of_fit if reads_state and self.has_looks else self.none

    def about_subset(self, name: str) -> Array:
        if name in BY_STATUS:
            return self.none
        return self.of_fit if self.has_looks else self._about_rule(name, self.study.subsets)

    def _about_rule(self, name: str, rules: Mapping[str, Node]) -> Array:
        """A name that is none of the study's rules is something that the analysis itself reported."""
        if name not in rules:
            return self.of_weights if self.weighting else self.of_fit
        if calls(rules[name], *OF_THE_FIT):
            return self.of_fit
        read = names(rules[name])
        in_doubt = self.none
        if self.weighting and read & {*self.weighting.flags, *self.weighting.diagnostics}:
            in_doubt = self.of_weights
        readable = {**self.decisions, **self.study.outputs}
        earlier = {other: node for other, node in readable.items() if node is not rules[name]}
        for decision in read & earlier.keys():
            in_doubt = in_doubt | self._about_rule(decision, earlier)
        return in_doubt
