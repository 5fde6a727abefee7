"""What a propensity candidate does in the population itself, where no sampling noise hides it."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from threading import Lock
from typing import cast

import numpy as np
from cachetools import LRUCache, cached

from calibrant.diagnostics.manifest import Record
from calibrant.models.block import Block
from calibrant.models.engine import Seeds
from calibrant.simulate.data.cohort import as_block
from calibrant.simulate.data.generate import as_observed, draw_parameters
from calibrant.simulate.data.population import population
from calibrant.simulate.data.streams import Independent
from calibrant.simulate.data.truth import ancestors, randomisations
from calibrant.simulate.plan import Cell, Plan
from calibrant.simulate.propensity import weighting as sampled
from calibrant.simulate.propensity.weights import People, Weighted, weigh
from calibrant.study.errors import mistake
from calibrant.study.expression import Call, Node, is_call, names, rewrite
from calibrant.study.functions import Array, expit
from calibrant.study.mistakes import placed
from calibrant.study.targets import not_the_target
from calibrant.study.terms import linear
from calibrant.study.weighting import Scheme

POINTS = 8192  # in each randomisation, over all courses of treatment
FEWEST_POINTS = 256
SAME_LOGIT = 1e-6


def facts(plan: Plan, name: str) -> dict[str, list[Record]]:
    """A candidate's tables for the manifest. A study whose weights cannot mean what they say is refused."""
    cell = plan.cells[name]
    skipped = [{"rule": rule, "reason": reason} for rule, reason in cell.planned.skipped.items()]
    return _in_population(plan, cell) | {"observed": list(_observed(plan, cell)), "skipped": skipped}


def _once_per_population[F: Callable[[Plan, Cell], object]](function: F) -> F:
    """Scenarios share the answer if they differ only in what no weight reads, such as `n` or an effect."""

    def key(plan: Plan, cell: Cell) -> Hashable:
        study, read = plan.study, ancestors(plan, _read(plan, cell))
        stated = repr(
            [study.seed, study.parameters, study.lines, study.missing, cell.scheme, cell.planned.spec.rows]
        )
        values = plan.trial.scope.state(read | {"n"} if "row" in read else read)
        return stated, values, plan.supplied.resampled, *plan.supplied.fingerprints.values()

    return cast(F, cached(LRUCache(256), key, Lock())(function))


@_once_per_population
def _in_population(plan: Plan, cell: Cell) -> dict[str, list[Record]]:
    """The candidate's balance and coefficients, and whether it is correct.

    Where each trial draws a population of its own, there is no one population balance, and a candidate is
    correct if it is so under several draws.
    """
    scheme = cell.candidate
    balances: list[dict[str, float]] = []
    gaps, coefficients = [], []
    with (
        placed("weighting", *(() if cell.kind == "oracle" else ("candidates", cell.name))),
        np.errstate(all="ignore"),
    ):
        for people in _populations(plan, cell):
            weighted = _weigh(plan, people, scheme)
            if cell.kind == "oracle":
                _check_oracle(plan, people, weighted, scheme)
            gaps.append(_gap(people, weighted))
            coefficients.append(_coefficients(weighted))
            balances.append({})
            for step in scheme.steps:
                balance = people.balance(step, scheme.settings.sd)
                found = balance.weighted(weighted.weights) | (
                    balance.unweighted() if cell.kind == "oracle" else {}
                )
                balances[-1] |= {key + step.suffix: value[0] for key, value in found.items()}
    one_population = not _drawn(plan, cell)
    averages = _averages(balances) if one_population else []
    worst, typical = np.array(gaps).T
    correct = None if _selects_on_treatment(plan, cell) else bool(worst.max() <= SAME_LOGIT)
    return {
        "population": [each for each in averages if not each["quantity"].startswith("smd_unweighted")],
        "unweighted": [each for each in averages if each["quantity"].startswith("smd_unweighted")],
        "candidates": [{"correct": correct, "score_error": float(typical.mean())}],
        "coefficients": _averages(coefficients) if one_population else [],
    }


def _selects_on_treatment(plan: Plan, cell: Cell) -> bool:
    """If so, the generating probability is not the propensity among those analysed, and is no standard."""

    def cause_of_blank(part: Node) -> Node | None:
        if not is_call(part, "missing"):
            return None
        return Call("list", tuple(plan.study.missing[x] for x in names(part) & plan.study.missing.keys()))

    rows = cell.planned.spec.rows
    read = ancestors(plan, names(rewrite(rows, cause_of_blank))) if rows else set()
    return not read.isdisjoint(cell.candidate.settings.treatment)


@_once_per_population
def at_limit(plan: Plan, cell: Cell) -> Scheme:
    """The candidate with each score written out at the coefficients that its fit converges to."""
    scheme = cell.candidate
    if drawn := _drawn(plan, cell):
        cause = f"there is no one limit, since each trial draws its own `{min(drawn)}`"
        raise mistake(cause, "remove `refit: false`, or state the `probability`")
    found: list[list[Array]] = [[] for _ in scheme.steps]
    with np.errstate(all="ignore"):
        for people in _populations(plan, cell):
            for its, each in zip(found, _weigh(plan, people, scheme).scored, strict=True):
                assert each.fit
                if each.fit.separated[0] or not each.fit.converged[0]:
                    cause = f"the model is separated in the population (in scenario {plan.label})"
                    raise mistake(cause, "its coefficients have no limit; remove `refit: false`")
                its.append(each.fit.coefficients[0])
    steps = [
        replace(step, logit=people.frozen(linear(step.design or {}, np.mean(its, axis=0))))
        for step, its in zip(scheme.steps, found, strict=True)
    ]
    return replace(scheme, steps=tuple(steps))


def _populations(plan: Plan, cell: Cell) -> Iterator[People]:
    """The analysed population: once if it can be enumerated, and otherwise once per randomisation."""
    needed, treatments, drawn = _read(plan, cell), cell.candidate.settings.treatment, _drawn(plan, cell)
    points = max(POINTS >> len(treatments), FEWEST_POINTS)
    for number, generator in enumerate(randomisations(plan)):
        noise = Independent(Seeds((plan.study.seed or 0, "population", number)))
        parameters = draw_parameters(plan, noise, 1)
        found = population(plan, parameters, [needed], [generator], points=points, enumerated=treatments)
        block = Block(np.arange(1), found.weights.shape[1], found.worlds[0], frozenset(), found.weights > 0)
        block = as_observed(plan, block, needed).where(cell.planned.spec.rows)
        counts = (found.weights * block.mask)[..., 0]
        yield People(block.values, counts / (counts.sum() or 1), sample=False)
        if found.exact and not drawn:
            return


def _read(plan: Plan, cell: Cell) -> set[str]:
    scheme = cell.candidate
    tilts = [mean.tilt for means in scheme.means.values() for mean in means.values()]
    read = names(*scheme.nodes, *scheme.truths, cell.planned.spec.rows, *tilts)
    return read | names(*(condition for name, condition in plan.study.missing.items() if name in read))


def _drawn(plan: Plan, cell: Cell) -> set[str]:
    return (
        ancestors(plan, _read(plan, cell)) & plan.study.parameters.keys() - plan.trial.scope.constants.keys()
    )


def _weigh(plan: Plan, people: People, scheme: Scheme) -> Weighted:
    weighted = weigh(people, scheme)
    if (reason := weighted.failed.get(0, "")).startswith(("no rows", "one arm", "no score", "blank data")):
        cause = reason.partition(": ")[2].partition(" in ")[0]
        hint = (
            "fill the blanks, or leave them out with `rows:`" if reason.startswith("blank") else "correct it"
        )
        raise mistake(f"in the population, {cause} (in scenario {plan.label})", hint)
    return weighted


def _check_oracle(plan: Plan, people: People, weighted: Weighted, scheme: Scheme) -> None:
    for each in weighted.scored:
        if (share := people.counts[np.isinf(each.logit)].sum()) > 0 and not scheme.settings.structural_zeros:
            raise mistake(
                f"the true probability of `{each.step.treatment}` is 0 or 1 for {100 * share:.2g}% of the "
                f"population (in scenario {plan.label})",
                "no weight makes up for a missing arm; if it is meant, add `structural_zeros: true`",
            )
    variance = weighted.scored[0].score * (1 - weighted.scored[0].score) * people.present
    for name, means in scheme.means.items():
        for call, mean in means.items():
            if mean.tilt and not np.allclose(people.raw(mean.tilt, true=True), variance, rtol=1e-6):
                with placed("estimands", name, "definition"):
                    raise not_the_target(plan.study, call)


def _gap(people: People, weighted: Weighted) -> tuple[float, float]:
    """The largest difference from the true logit, and the mean absolute one from the true probability.

    Weights that are still truncated in the population are not the true ones, whatever the scores.
    """
    worst, typical = 0.0 if weighted.cut is None or not weighted.cut.any() else np.inf, 0.0
    for each in weighted.scored:
        assert each.step.truth
        true = people.raw(each.step.truth, true=True)
        error = np.abs(each.score - expit(true)) * people.present
        worst = max(worst, np.where(error < 1e-13, 0.0, np.abs(each.logit - true)).max())
        typical += float(np.vecdot(error, people.counts)[0]) / len(weighted.scored)
    return worst, typical


def _coefficients(weighted: Weighted) -> dict[str, float]:
    found: dict[str, float] = {}
    for each in weighted.scored:
        if (fit := each.fit) and not (fit.separated[0] or fit.singular[0]):
            labels = (f"{label}{each.step.suffix}" for label in each.step.design or {})
            found |= dict(zip(labels, fit.coefficients[0], strict=True))
    return found


def _averages(found: list[dict[str, float]]) -> list[Record]:
    """Each quantity's mean over the randomisations, and its standard error; 0 if it is exact."""
    records = []
    for quantity in found[0]:
        values = np.array([each.get(quantity, np.nan) for each in found])
        if np.isfinite(values).all():
            error = values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else 0.0
            records.append({"quantity": quantity, "value": float(values.mean()), "error": float(error)})
    return records


def _observed(plan: Plan, cell: Cell) -> Iterator[Record]:
    """The diagnostics of the cohort as it is, with the treatment that it really had."""
    scheme = cell.candidate
    cohort: Mapping[str, Array] = plan.supplied.cohort
    treatments = [cohort.get(step.treatment) for step in scheme.steps]
    if cell.kind == "oracle" or any(x is None or set(x[x == x].tolist()) != {0, 1} for x in treatments):
        return
    unknown = {
        name: np.full((1, plan.supplied.rows or 1 if axes.rows else 1, axes.size or 1), np.nan)
        for name, axes in plan.trial.scope.names.items()
    }
    block = as_block(cohort, unknown | plan.trial.scope.constants).where(cell.planned.spec.rows)
    steps = tuple(replace(step, truth=None) for step in scheme.steps)
    columns = sampled.fit(plan, replace(cell, scheme=replace(scheme, steps=steps, means={})), block, [])
    for quantity, value in columns.items() if not columns["failed"][0] else ():
        if value.dtype.kind == "f" and np.isfinite(value[0]):
            yield {"quantity": quantity, "value": float(value[0]), "same_size": block.n == plan.trial.n}
