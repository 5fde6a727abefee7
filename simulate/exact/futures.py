"""The rest of a trial, simulated from its posterior and from what its analyst knows at a look."""

from collections.abc import Set
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from calibrant.models.block import Block
from calibrant.models.engine import Seeds
from calibrant.simulate.analyse import fit_once
from calibrant.simulate.data.allocation import allocate
from calibrant.simulate.data.draw import draw_line
from calibrant.simulate.data.streams import Independent
from calibrant.simulate.engines import engine_for
from calibrant.simulate.exact.layout import leading_to, lean, one_block, term_reads
from calibrant.simulate.judge import final_decision
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.distributions import RANDOM
from calibrant.study.errors import mistake
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import COMPARISONS, Call, Name, Node, Number, calls, names, rewrite, text
from calibrant.study.functions import OVER_PARTICIPANTS, Array
from calibrant.study.mistakes import placed
from calibrant.study.program import Likelihood
from calibrant.study.rules import Rule

FEWEST, MOST = 128, 16_384  # futures of one trial; they double while a threshold is in doubt
UNGUIDED = 2048  # where no threshold can be read from the rule
DOUBT = 3.0  # standard errors
VALUES_AT_ONCE = 2**20
BLANKS = "#missing"  # stands for any missing(...)


def check_predictive(plan: Plan, cell: Cell) -> None:
    """Refuse a look that predicts what this analysis cannot."""
    for term in cell.planned.terms.values():
        if term.function == "predictive":
            with placed("analyses", cell.name):
                Futures(plan, cell, cell.planned.decisions[text(term.argument)])


class Futures:
    """Making one refuses an analysis whose future cannot be predicted, and says why."""

    def __init__(self, plan: Plan, cell: Cell, decision: Rule) -> None:
        planned = cell.planned
        if cell.engine != "conjugate" or not (program := planned.program):
            hint = "use a conjugate `model:` and the conjugate engine, or stop on P(...) in its place"
            raise mistake(
                f"`predictive` needs the conjugate engine, which `{cell.name}` lacks: {cell.why}", hint
            )
        self.plan, self.rules = plan, leading_to(planned, decision)
        self.cell = lean(cell, self.rules)
        self.outcomes = _outcomes(program.likelihoods)
        self.events = names(*(likelihood.event for likelihood in self.outcomes.values()))
        self.generated = self.events | self.outcomes.keys()
        read = {*program.inputs, *names(planned.spec.rows)}
        for term in (term for rule in self.rules for term in rule.terms.values()):
            read |= term_reads(planned, term)
        scope = plan.trial.scope
        self.columns = [name for name in plan.trial.columns if name in read]
        if hidden := read - {"row", *self.columns, *scope.constants, *planned.spec.known, *program.inputs}:
            cause = f"`predictive({decision.name})` would read `{min(hidden)}`, which is not known at a look"
            raise mistake(cause, "predict a decision that reads only the fit and the data")
        self.order = self._order()
        self.conditions = {each: self._sources(each) for each in _conjuncts(planned.spec.rows)}
        self.copied: set[str] = set()  # the allocations that `rows:` reads together with chance
        for condition, sources in self.conditions.items():
            self._check_condition(condition, sources)
            if not all(map(self._allocation, sources)):
                self.copied |= sources

    def chance(self, trial: Block) -> tuple[Array, Array]:
        """The share of one trial's futures in which the decision holds, and its standard error."""
        plan, limits = self.plan, self._thresholds(trial.n)
        seeds = plan.fit_seeds(self.cell).child("predictive", trial.n, trial.replicates[0])
        hits, done, goal = np.zeros(1), 0, FEWEST if len(limits) else UNGUIDED
        while done < goal:
            count = min(goal - done, max(VALUES_AT_ONCE // plan.trial.n, 1))
            if (completed := self._complete(trial, count, seeds.child(done))) is None:
                return np.full(1, np.nan), np.zeros(1)
            fits = fit_once(plan, self.cell, completed, self.rules)
            holds = final_decision(self.cell.planned, self.rules, fits, plan.trial.scope.constants)
            hits, done = hits + np.abs(np.sign(holds)).sum(0), done + count
            doubt = (
                np.abs(hits[:, None] / done - limits)
                < DOUBT * np.sqrt(limits * (1 - limits) / done) + 1 / done
            )
            goal = min(2 * goal, MOST) if done == goal and doubt.any() else goal
        share = (hits + 0.5) / (done + 1)
        return hits / done, np.nan_to_num(np.sqrt(share * (1 - share) / done))

    def _thresholds(self, at: int) -> Array:
        """The constants that the rules of this look compare the prediction with."""
        constants, term = self.plan.trial.scope.constants, Name(f"term.predictive({self.rules[-1].name})")
        rules = [rule for look in self.cell.planned.looks if look.at == at for rule in look.rules]
        pairs = [
            call.args for rule in rules for call in calls(rule.logic, *COMPARISONS) if term.id in names(call)
        ]
        others = [pair[pair[0] == term] for pair in pairs]
        if not others or not names(*others) <= constants.keys() or not all(term in pair for pair in pairs):
            return np.empty(0)
        return np.concatenate([evaluate(node, constants).ravel() for node in others]).clip(0, 1)

    def _order(self) -> list[str]:
        """The outcomes and the columns that follow from what is in view, each after those that it reads."""
        lines, constants = self.plan.study.lines, self.plan.trial.scope.constants
        needs: dict[str, set[str]] = {}
        for name, line in lines.items():
            in_view = {"row", *constants, *self.columns, *needs, *filter(self._allocation, lines)}
            if names(line) <= in_view and not calls(line, *RANDOM, *OVER_PARTICIPANTS):
                needs[name] = names(line)
        for name, likelihood in self.outcomes.items():
            needs[name] = names(likelihood.distribution)
            needs |= {event: {name} for event in names(likelihood.event)}
        try:
            return [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cause = f"`predictive` cannot generate `{error.args[1][0]}`, since its likelihood depends on it"
            raise mistake(cause, "let the outcome's distribution read other columns only") from None

    def _sources(self, node: Node) -> set[str]:
        """What a future value follows from: `row`, allocations, outcomes, copied columns and `BLANKS`."""
        seen = rewrite(
            node, lambda x: Name(BLANKS) if isinstance(x, Call) and x.function == "missing" else None
        )
        found: set[str] = set()
        for name in names(seen) - self.plan.trial.scope.constants.keys():
            computed = name in self.order and name not in self.generated
            found |= self._sources(self.plan.study.lines[name]) if computed else {name}
        return found

    def _check_condition(self, condition: Node, sources: set[str]) -> None:
        """A condition of `rows:` must be decided by the design, or hold for any copy of an analysed row."""
        if both := sources & self.generated:
            cause = f"`predictive` cannot follow `rows:` that select on the outcome `{min(both)}`"
            raise mistake(cause, "select on a baseline column, or on missing(...)")
        start = f"`predictive` cannot follow `{text(condition)}` in `rows:`"
        if calls(condition, *OVER_PARTICIPANTS):
            raise mistake(f"{start}, which summarises the participants", "compare with a fixed number")
        if "row" in sources and len(sources) > 1:
            hint = "give what follows from `row` a condition of its own, joined to the rest by `and`"
            raise mistake(f"{start}, which depends on both `row` and chance", hint)

    def _allocation(self, name: str) -> Call | None:
        line = self.plan.study.lines.get(name)
        return line if isinstance(line, Call) and line.function == "allocate" else None

    def _complete(self, trial: Block, count: int, seeds: Seeds) -> Block | None:
        """The trial with `count` different endings. None if it has no fit, or nobody to learn from."""
        plan, n, rest = self.plan, self.plan.trial.n, self.plan.trial.n - trial.n
        posterior, info = engine_for(self.cell, "conjugate").fit(trial, seeds)
        if info.failed or not trial.mask.any():
            return None
        values = dict(trial.values)
        mask = np.broadcast_to(trial.mask, (count, trial.n, 1))
        if rest:
            future, analysed = self._participants(trial, count, rest, seeds)
            drawn = {name: x[0][:, None] for name, x in posterior.sample(count).items()}  # type: ignore[attr-defined]
            for name in (name for name in self.order if name not in self.events):
                if name in self.outcomes:
                    future |= _observe(self.outcomes[name], trial, future | drawn, seeds, count, rest)
                else:
                    future[name] = evaluate(plan.study.lines[name], future)
            for name in trial.columns:
                both = ((values[name], trial.n), (future[name], rest))
                values[name] = np.concatenate(
                    [np.broadcast_to(x, (count, m, x.shape[-1])) for x, m in both], 1
                )
            mask = np.concatenate([mask, analysed], axis=1)
        first = seeds.integer("numbers", size=4)
        return replace(trial, replicates=first + np.arange(count), n=n, values=values, mask=mask)

    def _participants(
        self, trial: Block, count: int, rest: int, seeds: Seeds
    ) -> tuple[dict[str, Array], Array]:
        """Future participants, and who is analysed. Each is a copy of an analysed one from the same arm."""
        rng, analysed = seeds.generator("participants"), np.flatnonzero(trial.mask[0, :, 0])
        donors = rng.choice(analysed, (count, rest))
        planned = {"row": np.arange(trial.n, trial.n + rest, dtype=float).reshape(1, rest, 1)}
        for name in sorted(set(trial.columns) - self.copied):
            if (call := self._allocation(name)) and not np.isnan(so_far := trial.values[name][0, :, 0]).any():
                planned[name] = arms = _next_arms(
                    one_block(self.plan, call), so_far, count, rest, seeds.child(name)
                )
                for arm in np.unique(so_far[analysed]):
                    joins = arms[..., 0] == arm
                    donors[joins] = rng.choice(analysed[so_far[analysed] == arm], joins.sum())
        future = {name: x[0][donors] if name in trial.columns else x for name, x in trial.values.items()}
        share = len(analysed) / self._eligible(trial, planned.keys())
        return future | planned, rng.random((count, rest, 1)) < share

    def _eligible(self, trial: Block, planned: Set[str]) -> int:
        """How many so far meet the conditions that the design decides. Every fit applies those itself."""
        values = {**trial.values, "row": np.arange(trial.n, dtype=float).reshape(1, -1, 1)}
        for name in (name for name in self.order if self._sources(Name(name)) <= planned):
            values[name] = evaluate(self.plan.study.lines[name], values)
        eligible = np.ones((1, trial.n, 1), bool)
        for condition, sources in self.conditions.items():
            if sources <= planned:
                eligible &= np.nan_to_num(evaluate(condition, values)) != 0
        return int(eligible.sum())


def _conjuncts(rows: Node | None) -> list[Node]:
    if isinstance(rows, Call) and rows.function == "and":
        return [each for part in rows.args for each in _conjuncts(part)]
    return [] if rows is None else [rows]


def _outcomes(likelihoods: list[Likelihood]) -> dict[str, Likelihood]:
    found = {}
    for each in (each for each in likelihoods if each.axes.rows):
        column = each.observed.id if isinstance(each.observed, Name) else None
        if column is None or column in found or not isinstance(each.event, Name | None):
            cause = f"`predictive` cannot tell which column the likelihood `{each.name}` would generate"
            raise mistake(
                cause, "give each outcome and each `event=` a column of its own, with one likelihood"
            )
        found[column] = each
    return found


def _next_arms(block: Array, so_far: Array, count: int, rest: int, seeds: Seeds) -> Array:
    """What is left of the open block in a random order, and then new blocks."""
    ratio = np.bincount(block)
    due = -(-len(so_far) // len(block)) * ratio - (so_far[:, None] == np.arange(len(ratio))).sum(0)
    left = np.tile(np.arange(len(ratio)).repeat(due.clip(0)), (count, 1))
    fresh = allocate(Independent(seeds), "blocks", count, rest, ratio.tolist(), None, None)
    return np.concatenate([seeds.generator().permuted(left, axis=1)[..., None], fresh], axis=1)[:, :rest]


def _observe(
    likelihood: Likelihood, trial: Block, values: dict[str, Array], seeds: Seeds, count: int, rest: int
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
