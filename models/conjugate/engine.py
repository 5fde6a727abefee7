"""The conjugate engine: posteriors in closed form, for a whole batch at once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...results.problems import FitProblem
from ...study.language.expression import Node
from ...study.language.functions import Array
from ...study.program import Program
from ..batch import Batch
from ..engine import FitInfo, Seeds
from ..posterior import CELLS, Description, Draws
from .analytic import ExactQueries, SolvedBatch
from .linear import KnownScale, solve_known
from .rates import draw_rate, rate_log_density, solve_rates
from .recognise import ConjugateModel
from .unknown import UnknownScale

IMPOSSIBLE = FitProblem(
    "the data are impossible under the model", "a count, a rate or a prior's parameter is out of range"
)


class ConjugateEngine:
    """Fits a recognised model. An answer that has no exact route takes `draws` independent draws."""

    def __init__(self, program: Program, model: ConjugateModel, draws: int = 4000) -> None:
        self.model, self.draws, self.queries = model, draws, ExactQueries(program, model)

    def fit(self, batch: Batch, seeds: Seeds) -> tuple["ConjugatePosterior", FitInfo]:
        """Solve for the normal parameters and for the beta and gamma ones, which are independent of them."""
        model = self.model
        failed: dict[int, FitProblem] = {}
        linear: KnownScale | UnknownScale | None = None
        with np.errstate(all="ignore"):
            if model.scale:
                linear = UnknownScale(model, batch)
                failed = linear.failures
            elif model.normal:
                linear, failed = solve_known(model, batch)
            rates, solved = solve_rates(model, batch)
        failed |= dict.fromkeys(np.flatnonzero(~solved).tolist(), IMPOSSIBLE)
        solved[list(failed)] = False
        solution = SolvedBatch(model, batch, linear, rates, solved)
        return ConjugatePosterior(self, solution, seeds), FitInfo(failed)


@dataclass(frozen=True)
class ConjugatePosterior:
    """Answers exactly where it can, and from draws in the replicates where it cannot."""

    engine: ConjugateEngine
    solution: SolvedBatch
    seeds: Seeds

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        """An exact answer has no error. An exact mean that is NaN does not exist, and is flagged."""
        with np.errstate(all="ignore"):
            table, exact = self.engine.queries.describe(self.solution, node, tuple(levels))
        mean, sd, quantiles = table[0], table[1], table[2:]
        answer = Description(mean, sd, quantiles, np.zeros(mean.shape), exact & np.isnan(mean))
        for rows, draws in self._draws(exact):
            for name, drawn in vars(draws.describe(node, levels)).items():
                known = getattr(answer, name)
                known[..., rows, :] = np.where(exact[rows], known[..., rows, :], drawn)
        return answer

    def probability(self, condition: Node) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            probability, exact = self.engine.queries.probability(self.solution, condition)
        answer = probability, np.zeros(probability.shape)
        for rows, draws in self._draws(exact):
            for known, drawn in zip(answer, draws.probability(condition), strict=True):
                known[rows] = np.where(exact[rows], known[rows], drawn)
        return answer

    def sample(self, count: int, rows: Array | None = None) -> dict[str, Array]:
        """Independent draws of each parameter as `(replicate, count, vector)`, for all rows or some."""
        rows = np.arange(len(self.solution.batch)) if rows is None else rows
        solution, linear_slots, rate_slots = self.solution, self._linear_slots(), self.engine.model.rates
        linear = np.empty((len(rows), count, sum(map(len, linear_slots.values()))))
        rates = np.empty((len(rows), count, len(solution.rates)))
        with np.errstate(all="ignore"):
            for position, row in enumerate(rows.tolist()):
                rng = self.seeds.generator(solution.batch.replicates[row])
                if solution.linear:
                    linear[position] = solution.linear.draw(row, count, rng)
                for slot, posterior in enumerate(solution.rates):
                    rates[position, :, slot] = draw_rate(posterior, row, count, rng)
        return {
            name: drawn[..., positions.start : positions.stop]
            for drawn, slots in ((linear, linear_slots), (rates, rate_slots))
            for name, positions in slots.items()
        }

    def log_density(self, parameters: Mapping[str, Array]) -> Array:
        """The solved posterior's log density at draws such as `sample` gives, up to a constant."""
        model, solution = self.engine.model, self.solution
        with np.errstate(all="ignore"):
            terms = [
                rate_log_density(solution.rates[slot], parameters[name][..., element])
                for name, slots in model.rates.items()
                for element, slot in enumerate(slots)
            ]
            if solution.linear:
                listed = [parameters[name] for name in self._linear_slots()]
                terms.append(solution.linear.log_density(np.concatenate(listed, axis=-1)))
        return np.asarray(np.sum(terms, axis=0))

    def _linear_slots(self) -> dict[str, range]:
        """The columns of each normal parameter in a draw, and then that of the unknown SD if there is one."""
        model = self.engine.model
        if model.scale is None:
            return model.normal
        return model.normal | {model.scale.prior.name: range(model.coefficients, model.coefficients + 1)}

    def _draws(self, exact: Array) -> Iterator[tuple[Array, Draws]]:
        """Draws for the solved replicates that lack an exact answer, a few at a time to bound memory."""
        if exact.all():
            return
        wanted = np.flatnonzero(self.solution.solved & ~exact.all(-1))
        slots = self.engine.model.coefficients + len(self.solution.rates) + 1
        step = max(1, CELLS // (self.engine.draws * slots))
        for start in range(0, len(wanted), step):
            rows = wanted[start : start + step]
            yield rows, Draws(self.solution.batch.take(rows), self.sample(self.engine.draws, rows))
