"""Futures of a normal outcome in groups of fixed size, drawn as each group's mean and sum of squares.

Those are all that a conjugate posterior reads of the outcomes. Let a group have m outcomes so far, with mean
y and sum of squares S about it, and r to come from normal(μ, s). The new ones have the mean
z ~ normal(μ, s/√r) and, independently, the sum of squares s² χ²(r - 1). All N = m + r then have

    mean = (m y + r z)/N,    squares = S + s² χ²(r - 1) + (m r/N)(y - z)².

Two outcomes at mean ± √(squares/N), each of weight N/2, have the likelihood of those N. So a future has the
distribution that imputation.py gives it, and costs the same whatever the size of the trial.
"""

from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, calls
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.rules import Rule, terms_in
from ..methods.bayesian import plan_model
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import term_reads
from .forecasts import Interim
from .imputation import future_numbers, future_seeds
from .sufficient.fixed_groups import FixedGroupDesign, fixed_group_design

WEIGHT = "<participants in a row>"


class NormalGroups:
    """A design whose futures can be drawn in this way. `analysis` fits them: its likelihood is weighted."""

    def __init__(self, plan: ScenarioPlan, analysis: AnalysisPlan, design: FixedGroupDesign) -> None:
        self._design, self._sizes = design, design.sizes(design.participants.n)
        self._one_each = design.with_sizes([1] * design.group_count).participants
        self.rows = 2 * design.group_count

        resolved = analysis.resolved
        assert resolved.program
        likelihoods = [
            replace(line, weight=Name(WEIGHT)) if line is design.likelihood else line
            for line in resolved.program.likelihoods
        ]
        weighted = replace(resolved, program=replace(resolved.program, likelihoods=likelihoods))
        self.analysis = replace(analysis, resolved=weighted, method=plan_model(plan.study, weighted)[0])

    @classmethod
    def of(cls, plan: ScenarioPlan, analysis: AnalysisPlan, rules: tuple[Rule, ...]) -> "NormalGroups | None":
        """Return None unless the rules read the posterior alone, and the trials keep to such a design.

        A real trial need not keep to it.
        """
        resolved, terms = analysis.resolved, terms_in(rules)
        if analysis.is_real or not terms or any(term.function is None for term in terms):
            return None
        asked = [resolved.expression(term.argument) for term in terms]
        reads_participants = any(calls(node, *OVER_PARTICIPANTS) for node in asked)
        if reads_participants or not term_reads(resolved, *terms) <= plan.constants.keys():
            return None
        design = fixed_group_design(plan, analysis, rules)
        if design is None or design.likelihood.distribution.function != "normal" or design.likelihood.weight:
            return None
        return cls(plan, analysis, design)

    def futures(self, interim: Interim, positions: Array, first: int, count: int) -> Batch:
        """Draw `count` futures of each trial in turn, from number `first`, with two rows a group."""
        seen, seeds = interim.forecast.fitted.take(positions), future_seeds(interim, first)
        sizes, means, squares = (part[:, None] for part in self._design.observed_moments(seen))
        to_come = self._sizes - sizes

        shape = (len(positions), count, self._design.group_count)  # trial, future and group
        values = {
            **self._one_each.values,
            **interim.forecast.draw(positions, count, seeds.child("parameters")),
        }
        mu, sigma = (
            np.broadcast_to(evaluate(node, values)[..., 0], (shape[0] * count, shape[2])).reshape(shape)
            for node in self._design.likelihood.distribution.args
        )
        normals, chi_squares = np.empty((2, *shape))
        for place, replicate in enumerate(seen.replicates):
            generator = seeds.generator(replicate)
            generator.standard_normal(out=normals[place])
            chi_squares[place] = generator.gamma(np.maximum(to_come[place] - 1, 0) / 2, 2, shape[1:])

        shifts = mu + sigma * normals / np.sqrt(np.maximum(to_come, 1)) - means  # z - y
        final_means = means + to_come / self._sizes * shifts
        final_squares = squares + sigma**2 * chi_squares + sizes * to_come / self._sizes * shifts**2
        spread = np.sqrt(final_squares / self._sizes)
        outcomes = np.stack([final_means - spread, final_means + spread], axis=-1).reshape(-1, self.rows)
        trials = self._design.with_sizes([2] * shape[2]).trials(self.rows, outcomes)
        return replace(
            trials,
            replicates=future_numbers(seeds, seen.replicates, count),
            values={**trials.values, WEIGHT: self._sizes.repeat(2).reshape(1, -1, 1) / 2},
            columns=trials.columns | {WEIGHT},
        )
