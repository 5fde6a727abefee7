"""The check, made in every run, that a conjugate posterior is the posterior of the PyMC model."""

from collections.abc import Sequence

import numpy as np

from calibrant.diagnostics.manifest import Record
from calibrant.models.conjugate.engine import ConjugateEngine
from calibrant.models.validity import unfit, without_unanalysed
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.errors import mistake
from calibrant.study.mistakes import placed

REPLICATES = 3
POINTS = 8
TOLERANCE = 1e-6
ROUNDING = 1e-9  # of a log density, relative to its size


def check_densities(_: Plan, plans: Sequence[Plan]) -> list[Record]:
    """The two log densities must differ by a constant, over draws from a few replicates' posteriors."""
    records = []
    for plan in plans:
        for cell in plan.cells.values():
            with placed("analyses", cell.name):
                if cell.engine == "conjugate" and (found := _discrepancies(plan, cell)):
                    place = {"scenario": plan.label, "analysis": cell.name}
                    records.append(
                        place | {"replicates": len(found), "points": POINTS, "discrepancy": max(found)}
                    )
    return records


def _discrepancies(plan: Plan, cell: Cell) -> list[float]:
    from calibrant.models.graph import log_density

    program = cell.planned.program
    assert program and cell.form
    block = as_observed(plan, first_replicates(plan, REPLICATES)).where(cell.planned.spec.rows)
    block = without_unanalysed(program, block)
    if not len(block := block.take(sorted(set(range(len(block))) - unfit(program, block).keys()))):
        return []
    posterior, info = ConjugateEngine(program, cell.form).fit(block, plan.fit_seeds(cell).child("density"))
    points = posterior.sample(POINTS)
    found = []
    for position, pair in enumerate(
        zip(posterior.log_density(points), log_density(program, block, points), strict=True)
    ):
        ours, theirs = (
            each[np.isfinite(pair[0])] for each in pair
        )  # a draw can underflow to its support's edge
        if position not in info.failed and len(ours):
            found.append(float(np.ptp(ours - theirs)))
            if not (np.isfinite(theirs).all() and found[-1] <= TOLERANCE + ROUNDING * np.abs(theirs).max()):
                cause = (
                    f"the conjugate solution differs from the PyMC model (in log density by {found[-1]:.2g})"
                )
                raise mistake(cause, "this is a fault in Calibrant; add `engine: nuts` and use a new folder")
    return found
