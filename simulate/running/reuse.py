"""Which stored fits can be judged by changed rules, and give what a fresh run would."""

import numpy as np

from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, as_flag, put, select
from calibrant.simulate.isolation.child import OVERRAN
from calibrant.simulate.judge import borderline, data_terms
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.simulate.rule_dependencies import brought_forward
from calibrant.study.language.functions import Array
from calibrant.study.rules import Rule, terms_in


def still_valid(
    plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, stored: Columns
) -> tuple[Array, Columns]:
    """The positions in the block whose stored fits suffice, and those fits without their old verdicts."""
    planned = cell.resolved
    stored = select(stored, np.isin(stored["replicate"], batch.replicates))
    positions = stored["replicate"] - batch.replicates[0]
    if not len(positions) or cell.kind not in ("model", "pymc", "python"):
        return positions[:0], {}
    fits = _of_the_fit(cell, stored)
    sizes = np.nan_to_num(fits["sample_size"]).astype(int)
    valid = sizes > 0
    for position in np.flatnonzero(fits["failed"] == 1):  # the time limit may be what has changed
        valid[position] &= not fits["reason"][position].startswith(OVERRAN)
    at_looks = {look.at: [*look.rules, *brought_forward(planned, look)] for look in planned.looks}
    rules_by_size: dict[int, list[Rule]] = {at: [*rules] for at, rules in at_looks.items()}
    rules_by_size.setdefault(batch.n, []).extend(planned.decisions.values())
    for size, rules in rules_by_size.items():
        if not len(here := np.flatnonzero(sizes == size)):
            continue
        terms = terms_in([*rules, *planned.subsets.values()])
        data = batch.head(size).take(positions[here]).where(planned.spec.rows)
        put(fits, len(positions), here, data_terms(terms, data))
        for name in (name for term in terms if term.function == "P" for name in term.columns):
            valid[here] &= (fits["failed"][here] == 1) | (
                ~np.isnan(fits[name][here]) if name in fits else False
            )

    if "fit.borderline" in fits:  # how many draws a fit took may have depended on the old thresholds
        doubtful = borderline(planned, planned.decisions.values(), fits, plan.resolved.scope.constants)
        for at, rules in at_looks.items():
            doubtful |= (sizes == at) & borderline(planned, rules, fits, plan.resolved.scope.constants)
        if planned.looks:
            valid &= ~doubtful & (fits["fit.borderline"] != 1)
        else:
            fits["fit.borderline"] = np.where(fits["fit.borderline"] < 0, np.int8(-1), as_flag(doubtful))
        if not planned.spec.sampler:
            valid &= ~doubtful & (fits.get("fit.refined", np.zeros(1)) != 1)
    return positions[valid], select(fits, valid)


def _of_the_fit(cell: AnalysisPlan, stored: Columns) -> Columns:
    estimands = cell.resolved.labels
    groups = tuple(f"{name}." for name in ("fit", "data", *estimands))
    terms = [name for term in cell.resolved.terms.values() for name in term.columns]
    named = {"reason", "failed", "converged", "sample_size", *terms, *(f"{name}.error" for name in terms)}
    return {name: column for name, column in stored.items() if name in named or name.startswith(groups)}
