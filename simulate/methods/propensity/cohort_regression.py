"""A regression that is fitted once to the cohort: one under `fits:`, or a candidate's model of treatment."""

from dataclasses import dataclass

import numpy as np

from ....models.batch import Batch
from ....study.cohort_fits import sides_of
from ....study.errors import mistake, placed
from ....study.formulas import Design, design, linear
from ....study.language.expression import Call, Name, Node, calls, text
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.language.shapes import Scope
from ....study.schema import Study
from ....study.weighting import formula_for
from ...supplied import Supplied
from .cohort import as_batch, levels_in
from .rows import Problems, WeightedRows, note_blanks

_OUTCOME = "the outcome"  # a name that no column can have
# The design's columns are scaled to length 1. They are dependent if a singular value is below this share of
# the
# largest: the tolerance of R's lm().
_DEPENDENT = 1e-7


@dataclass(frozen=True)
class Regression:
    """`mean` is the fitted mean, as an expression of the columns. A logistic one has no `residual_sd`."""

    mean: Node
    coefficients: dict[str, float]
    rows: int
    residual_sd: float | None = None


def fit_to_cohort(regression: str, supplied: Supplied) -> Regression:
    """Fit `outcome ~ terms` to the rows that have all of them.

    It is a logistic regression by maximum likelihood if the outcome is 0 or 1, and otherwise least squares.
    """
    outcome, formula = sides_of(regression)
    scope, batch = Scope(dict(supplied.axes)), as_batch(supplied.cohort, {})
    scope.single(outcome, "the outcome", rows=True)
    if not scope.axes(outcome).rows:
        raise mistake(f"the outcome `{text(outcome)}` is not a column", "name a column of the cohort")
    observed = WeightedRows.of(batch).raw(outcome)[..., None]
    batch = as_batch({**supplied.cohort, _OUTCOME: observed}, {})

    # A category's levels are those of the rows that can get a prediction, whether or not they have an
    # outcome.
    has_terms = _are_filled(
        batch, design(formula, scope, lambda x, forced: levels_in(batch.values, x, forced), True)
    )
    predicted = {name: column[:, has_terms] for name, column in batch.values.items()}
    is_fitted = has_terms & ~np.isnan(observed.ravel())
    if not is_fitted.any():
        raise mistake("no row of the cohort has the outcome and all the terms", "look for a blank column")
    columns = design(formula, scope, lambda x, forced: levels_in(predicted, x, forced), True)
    if outcome in columns.values():
        raise mistake(f"`{text(outcome)}` is on both sides of the `~`", "remove it from the terms")
    rows = WeightedRows(batch.values, is_fitted[None].astype(float))
    for label, node in {text(outcome): Name(_OUTCOME), **columns}.items():
        if rows.blanks(node).any():
            raise mistake(f"`{label}` is not finite for some of the cohort", "look for the log of 0")

    terms = np.column_stack([rows.column(node)[0, is_fitted] for node in columns.values()])
    _refuse_dependent_terms(terms, list(columns))
    outcomes = observed.ravel()[is_fitted]
    if np.ptp(outcomes) == 0:
        raise mistake(
            f"`{text(outcome)}` is the same for everyone", "there is nothing to fit; check its coding"
        )
    if np.isin(outcomes, (0, 1)).all():
        return _logistic(rows, columns, _OUTCOME, f"`{text(outcome)}`")
    return _least_squares(rows, columns, terms, outcomes)


def fit_candidate(study: Study, supplied: Supplied, name: str, treatment: str) -> Regression:
    """Fit a candidate's logistic regression of a treatment to those of the cohort whom it analyses."""
    weighting = study.weighting
    assert weighting
    candidate, batch = weighting.candidates[name], as_batch(supplied.cohort, {})
    assert candidate.fit is not None
    if candidate.learner or candidate.method != "logistic":
        hint = f"state one under `fits:`, as in `assigned: {treatment} ~ age + sex`"
        raise mistake(f"`{name}` is not a logistic regression, so it has no formula to draw from", hint)
    scope = Scope(dict(supplied.axes))
    with placed("weighting", "candidates", name):
        scope.axes(Name(treatment))
        formula = formula_for(candidate.fit, treatment, weighting.treatment)
        columns = design(formula, scope, lambda node, forced: levels_in(batch.values, node, forced), True)
        condition = candidate.rows or weighting.rows
        if condition:
            scope.single(condition, "`rows`", rows=True)
    rows = WeightedRows.of(batch.where(condition))
    blanks: Problems = {}
    note_blanks(blanks, rows, [(treatment, Name(treatment)), *columns.items()])
    if blanks:
        hint = "fill them, or leave those rows out with `rows: not missing(...)` under `weighting`"
        raise mistake(f"the cohort has {blanks[0]}", hint)
    if set(rows.column(Name(treatment))[rows.present].tolist()) != {0, 1}:
        cause = f"the cohort's `{treatment}` is not 0 for some and 1 for the rest"
        raise mistake(cause, "recode it under `columns:`")
    return _logistic(rows, columns, treatment, "the arm")


def _are_filled(batch: Batch, columns: Design) -> Array:
    """Mark the rows in which no term is blank. A term such as `x - mean(x)` is blank where `x` is."""
    is_filled = np.ones(batch.n, bool)
    for node in columns.values():
        summarised = [call.args[0] for call in calls(node, *OVER_PARTICIPANTS)]
        plain = [part for part in summarised if not calls(part, *OVER_PARTICIPANTS)]
        for part in plain or [node]:
            is_filled &= ~np.isnan(WeightedRows.of(batch).raw(part)[0])
    return is_filled


def _refuse_dependent_terms(terms: Array, labels: list[str]) -> None:
    """Refuse the first term that is a linear combination of those before it, as a QR decomposition shows."""
    if len(terms) <= len(labels):
        cause = f"{len(terms):,} complete rows are too few for {len(labels):,} coefficients"
        raise mistake(cause, "use fewer terms")
    independent_parts = np.abs(np.diag(np.linalg.qr(terms, mode="r")))
    is_dependent = independent_parts <= _DEPENDENT * np.linalg.norm(terms, axis=0)
    if is_dependent.any():
        cause = (
            f"among those with an outcome, `{labels[int(is_dependent.argmax())]}` is constant or follows "
            "from "
            "the other terms, so it has no coefficient"
        )
        raise mistake(cause, "remove the term, or join rare categories")


def _logistic(rows: WeightedRows, columns: Design, outcome: str, described: str) -> Regression:
    """Return expit(x'b), where b is the maximum likelihood estimate."""
    fit = rows.fit(columns, outcome)
    if fit.separated[0] or not fit.converged[0]:
        cause = (
            f"the regression predicts {described} of some of the cohort perfectly, so it has no coefficients"
        )
        raise mistake(cause, "remove the term that does so, or join rare categories")
    mean = Call("expit", (rows.frozen(linear(columns, fit.coefficients[0])),))
    return Regression(
        mean, dict(zip(columns, fit.coefficients[0].tolist(), strict=True)), int(rows.present.sum())
    )


def _least_squares(rows: WeightedRows, columns: Design, terms: Array, outcomes: Array) -> Regression:
    """Return x'b for the least-squares b, with the residual SD: the root of RSS/(rows - coefficients)."""
    lengths = np.linalg.norm(terms, axis=0)
    coefficients = np.linalg.lstsq(terms / lengths, outcomes)[0] / lengths
    residuals = outcomes - terms @ coefficients
    residual_sd = float(np.sqrt(residuals @ residuals / (len(outcomes) - len(columns))))
    mean = rows.frozen(linear(columns, coefficients))
    return Regression(
        mean, dict(zip(columns, coefficients.tolist(), strict=True)), len(outcomes), residual_sd
    )
