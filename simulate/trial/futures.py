"""The rest of a trial, simulated from its posterior and from what its analyst knows at a look."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.engine import ConjugatePosterior
from ...models.engine import Seeds
from ...study.language.evaluate import evaluate
from ...study.language.expression import COMPARISONS, Call, Name, Node, Number, calls, names, rewrite
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.program import Likelihood
from ...study.rules import Rule
from ...study.stages import Stage
from ..data.allocation import allocate
from ..data.draw import draw_line
from ..data.streams import Independent
from ..methods.fitting import fit_whole
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import without_estimands
from .decisions import final_decision
from .future_data import FutureDataRecipe
from .sufficient.fixed_groups import one_block
from .sufficient.posterior_mean import conjugate_posterior

FEWEST, MOST = 128, 16_384  # futures of one trial; they double while a threshold is in doubt
UNGUIDED = 2048  # where no threshold can be read from the rule
DOUBT = 3.0  # standard errors
VALUES_PER_STREAM = 2**20  # part of the random-number design: changing it changes every prediction
VALUES_PER_FIT = 2**18  # the futures of several trials are fitted together up to this


class Futures:
    """The simulated prediction of one decision."""

    def __init__(self, plan: ScenarioPlan, cell: AnalysisPlan, decision: Rule) -> None:
        self.plan, self.outlook = plan, FutureDataRecipe(plan, cell, decision)
        self.cell, self.decision = without_estimands(cell, self.outlook.rules), decision

    def chances(self, stage: Stage, trials: Batch) -> tuple[Array, Array]:
        """The share of each trial's futures in which the decision holds, and its standard error.

        The share is NaN for a trial that has no fit, or nobody to learn from.
        """
        n, limits, posterior = (
            self.plan.resolved.n,
            self._thresholds(stage),
            conjugate_posterior(self.cell, trials),
        )
        going = np.flatnonzero(posterior.solution.solved & trials.mask.any((1, 2)))
        hits, drawn = np.full((len(trials), self.decision.axes.size or 1), np.nan), np.ones((len(trials), 1))
        hits[going], done, goal = 0, 0, FEWEST if len(limits) else UNGUIDED
        while len(going) and goal <= MOST:
            count = min(goal - done, max(VALUES_PER_STREAM // n, 1))
            for some in np.array_split(going, min(len(going), 1 + len(going) * count * n // VALUES_PER_FIT)):
                hits[some] += self._hits(
                    [self._completed(posterior, each, done, count) for each in some.tolist()]
                )
            drawn[going] = done = done + count
            if done == goal:
                margin = DOUBT * np.sqrt(limits * (1 - limits) / done) + 1 / done
                in_doubt = (np.abs(hits[going, :, None] / done - limits) < margin).any((1, 2))
                going, goal = going[in_doubt], 2 * goal
        share = (hits + 0.5) / (drawn + 1)
        return hits / drawn, np.nan_to_num(np.sqrt(share * (1 - share) / drawn))

    def _thresholds(self, stage: Stage) -> Array:
        """The constants that the rules of this look compare the prediction with."""
        constants, term = self.plan.constants, Name(f"term.predictive({self.decision.name})")
        rules = stage.stops
        pairs = [x.args for rule in rules for x in calls(rule.logic, *COMPARISONS) if term.id in names(x)]
        others = [right if left == term else left for left, right in pairs]
        if not others or not names(*others) <= constants.keys() or not all(term in pair for pair in pairs):
            return np.empty(0)
        return np.concatenate([evaluate(node, constants).ravel() for node in others]).clip(0, 1)

    def _hits(self, futures: Sequence[Batch]) -> Array:
        """For each trial's block of futures, in how many the decision holds. NaN if it is ever unknown."""
        rules = self.outlook.rules
        fits = fit_whole(self.plan, self.cell, _together(futures), rules)
        holds = final_decision(rules, fits, self.plan.unstopped(self.cell))
        return np.asarray(np.abs(np.sign(holds)).reshape(len(futures), len(futures[0]), -1).sum(1))

    def _completed(self, posterior: ConjugatePosterior, position: int, done: int, count: int) -> Batch:
        """One trial with `count` different endings, after the `done` that it has had already."""
        outlook, n, trial = self.outlook, self.plan.resolved.n, posterior.solution.block.take([position])
        seeds = self.plan.fit_seeds(self.cell).child("predictive", trial.n, trial.replicates[0], done)
        values = {name: x for name, x in trial.values.items() if name not in trial.columns - outlook.columns}
        mask = trial.mask
        if rest := n - trial.n:
            future, analysed = self._participants(trial, count, rest, seeds)
            sample = replace(posterior, seeds=seeds).sample(count, np.array([position]))
            drawn = {name: x[0][:, None] for name, x in sample.items()}
            for name in (name for name in outlook.order if name not in outlook.events):
                if name in outlook.outcomes:
                    future |= _observe(outlook.outcomes[name], trial, future | drawn, seeds, count, rest)
                else:
                    future[name] = evaluate(self.plan.study.lines[name], future)
            values |= {name: _followed(values[name], future[name], trial.n, n) for name in outlook.columns}
            mask = _followed(mask, analysed, trial.n, n)
        numbers = seeds.integer("numbers", size=4) + np.arange(count)
        return Batch(numbers, n, values, frozenset(outlook.columns), mask)

    def _participants(
        self, trial: Batch, count: int, rest: int, seeds: Seeds
    ) -> tuple[dict[str, Array], Array]:
        """Future participants, and who is analysed. Each is a copy of an analysed one from the same arm."""
        outlook, lines = self.outlook, self.plan.study.lines
        arms = {
            name: _next_arms(one_block(self.plan, line), so_far, count, rest, seeds.child(name))
            for name, line in sorted(outlook.allocations.items())
            if not np.isnan(so_far := trial.values[name][0, :, 0]).any()
        }
        future = {name: x for name, x in trial.values.items() if name not in trial.columns}
        future |= arms | {"row": np.arange(trial.n, trial.n + rest, dtype=float).reshape(1, rest, 1)}
        read = outlook.columns | names(
            *(lines[name] for name in outlook.order if name not in outlook.generated)
        )
        copied = read - future.keys() - {*outlook.order}
        share = trial.mask.sum() / self._eligible(trial, {"row", *arms})
        if not copied and share >= 1:
            return future, np.ones((1, rest, 1), bool)
        rng = seeds.generator("participants")
        donors = _donors(trial, arms, (count, rest), rng)
        future |= {name: trial.values[name][0][donors] for name in copied}
        return future, rng.random((count, rest, 1)) < share

    def _eligible(self, trial: Batch, planned: Set[str]) -> int:
        """How many so far meet the conditions that the design decides. Every fit applies those itself."""
        outlook = self.outlook
        values = {**trial.values, "row": np.arange(trial.n, dtype=float).reshape(1, -1, 1)}
        for name in (name for name in outlook.order if outlook.sources(Name(name)) <= planned):
            values[name] = evaluate(self.plan.study.lines[name], values)
        eligible = np.ones((1, trial.n, 1), bool)
        for condition, sources in outlook.conditions.items():
            if sources <= planned:
                eligible &= np.nan_to_num(evaluate(condition, values)) != 0
        return int(eligible.sum())


def _donors(
    trial: Batch, arms: Mapping[str, Array], shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """For each future participant, an analysed one to copy: from the same arm, if that has any."""
    analysed = np.flatnonzero(trial.mask[0, :, 0])
    donors = rng.choice(analysed, shape)
    for name, allocated in arms.items():
        theirs = trial.values[name][0, analysed, 0]
        for arm in np.unique(theirs):
            joins = np.flatnonzero(allocated == arm)
            donors.put(joins, rng.choice(analysed[theirs == arm], len(joins)))
    return donors


def _followed(past: Array, future: Array, at: int, n: int) -> Array:
    """The first `at` participants of one trial, followed by the rest in each future."""
    whole = np.empty((len(future), n, past.shape[-1]), np.result_type(past, future))
    whole[:, :at], whole[:, at:] = past, future
    return whole


def _together(blocks: Sequence[Batch]) -> Batch:
    """The replicates of blocks of one size in turn. A value that they all share is kept once."""

    def joined(parts: list[Array]) -> Array:
        if all(part is parts[0] for part in parts) and len(parts[0]) == 1:
            return parts[0]
        return np.concatenate([np.broadcast_to(x, (len(blocks[0]), *x.shape[1:])) for x in parts])

    if len(blocks) == 1:
        return blocks[0]
    values = {name: joined([batch.values[name] for batch in blocks]) for name in blocks[0].values}
    replicates = np.concatenate([batch.replicates for batch in blocks])
    return replace(blocks[0], replicates=replicates, values=values, mask=joined([x.mask for x in blocks]))


def _next_arms(batch: Array, so_far: Array, count: int, rest: int, seeds: Seeds) -> Array:
    """What is left of the open block in a random order, and then new blocks."""
    ratio = np.bincount(batch)
    due = -(-len(so_far) // len(batch)) * ratio - (so_far[:, None] == np.arange(len(ratio))).sum(0)
    left = np.tile(np.arange(len(ratio)).repeat(due.clip(0)), (count, 1))
    fresh = allocate(Independent(seeds), "blocks", count, rest, ratio.tolist(), None, None)
    return np.concatenate([seeds.generator().permuted(left, axis=1)[..., None], fresh], axis=1)[:, :rest]


def _observe(
    likelihood: Likelihood, trial: Batch, values: dict[str, Array], seeds: Seeds, count: int, rest: int
) -> dict[str, Array]:
    """Future outcomes. A summary such as `mean(x)` keeps the value that the posterior was fitted with."""

    def as_fitted(node: Node) -> Node | None:
        summary = isinstance(node, Call) and node.function in OVER_PARTICIPANTS
        if not summary or not names(node) <= trial.values.keys():
            return None
        values[name := f"#{len(values)}"] = trial.evaluate(node)
        return Name(name)

    (name,) = names(likelihood.observed)
    density = rewrite(likelihood.distribution, as_fitted)
    assert isinstance(density, Call)
    sized = replace(density, keywords=(("size", Number(likelihood.axes.size or 1)),))
    drawn = draw_line(name, sized, values, Independent(seeds), count, rest)
    if not isinstance(likelihood.event, Name):
        return {name: drawn}
    seen = trial.data(0)
    limit = _censoring(
        seen[name].ravel(), seen[likelihood.event.id].ravel(), seeds.generator().random(drawn.shape)
    )
    return {name: np.minimum(drawn, limit), likelihood.event.id: (drawn <= limit).astype(float)}


def _censoring(times: Array, events: Array, u: Array) -> Array:
    """Censoring times from their Kaplan-Meier estimate; infinite for its mass past the last time."""
    order = np.lexsort((-events, times))
    uncensored = np.cumprod(1 - (events[order] == 0) / np.arange(len(times), 0, -1))
    return np.asarray(np.append(times[order], np.inf)[(1 - uncensored).searchsorted(u, "right")])
