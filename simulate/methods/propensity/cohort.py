"""A data file as a batch of one, and `fitted(...)`: a candidate's fit to the cohort."""

from collections.abc import Mapping, Sequence

import numpy as np

from ....models.batch import Batch
from ....study.errors import mistake, placed, suggest
from ....study.formulas import design, linear
from ....study.language.evaluate import evaluate
from ....study.language.expression import Call, Name, Node, calls, rewrite, text
from ....study.language.functions import Array
from ....study.language.shapes import Scope
from ....study.schema import Study
from ....study.weighting import formula_for
from ...supplied import Supplied
from .rows import Problems, WeightedRows, note_blanks


def as_batch(columns: Mapping[str, Array], constants: Mapping[str, Array]) -> Batch:
    """The columns of one data set, with `row` and the constants, as a batch in which everyone is analysed."""
    n = next(iter(columns.values())).shape[1]
    columns = {"row": np.arange(n, dtype=float).reshape(1, n, 1), **columns}
    return Batch(np.arange(1), n, {**constants, **columns}, frozenset(columns), np.ones((1, n, 1), bool))


def levels_in(
    values: Mapping[str, Array], node: Node, forced: bool, rows: Node | None = None
) -> Sequence[float | str] | None:
    """The distinct values of text, or if `forced` of anything, in order.

    They are those of the participants whom `rows` selects, unless it selects nobody.
    """
    if not forced and not (isinstance(node, Name) and node.id in values and values[node.id].dtype == object):
        return None
    column = evaluate(node, values)
    if rows is not None:
        column, selected = np.broadcast_arrays(column, np.nan_to_num(evaluate(rows, values)) != 0)
        column = column[selected] if selected.any() else column
    return sorted(level for level in set(column.ravel().tolist()) if level == level)  # a blank is NaN


def with_fitted(study: Study, supplied: Supplied) -> Study:
    """The study with each `fitted(candidate)` written out with the coefficients that the cohort gives."""
    if not supplied.cohort or not any(calls(line, "fitted") for line in study.lines.values()):
        return study
    lines = {}
    for name, line in study.lines.items():
        with placed("generate", name):
            scores = {call: _fitted(study, supplied, name, call) for call in calls(line, "fitted")}
        lines[name] = rewrite(line, scores.get)  # type: ignore[arg-type]
    return study.model_copy(update={"generate": lines})


def _fitted(study: Study, supplied: Supplied, line: str, call: Call) -> Node:
    """expit(x'b), where b is the maximum likelihood estimate of the named candidate in the cohort."""
    weighting = study.weighting
    candidates = weighting.candidates if weighting else {}
    fitted = {name: spec for name, spec in candidates.items() if spec.fit is not None}
    name = ", ".join(map(text, call.children)).strip('`"')
    if not weighting or name not in fitted:
        raise mistake(f"`{name}` is not a candidate with `fit:`", suggest(name, fitted))
    if line not in weighting.treatment and len(weighting.treatment) != 1:
        raise mistake(
            "it is not clear which treatment is fitted", "use fitted(...) on a treatment's own line"
        )
    treatment = line if line in weighting.treatment else weighting.treatment[0]
    candidate, batch = fitted[name], as_batch(supplied.cohort, {})
    assert candidate.fit is not None
    scope = Scope(dict(supplied.axes))
    with placed("weighting", "candidates", name):
        scope.axes(Name(treatment))
        formula = formula_for(candidate.fit, treatment, weighting.treatment)
        columns = design(formula, scope, lambda node, forced: levels_in(batch.values, node, forced), True)
        rows = candidate.rows or weighting.rows
        if rows:
            scope.single(rows, "`rows`", rows=True)
    analysed = WeightedRows.of(batch.where(rows))
    blanks: Problems = {}
    note_blanks(blanks, analysed, [(treatment, Name(treatment)), *columns.items()])
    if not blanks and not calls(study.lines[line], "where"):  # which may give the others a probability
        note_blanks(blanks, WeightedRows.of(batch), list(columns.items()))
    if blanks:
        hint = "fill them, or remove those rows from the file: even those outside `rows:` get a treatment"
        raise mistake(f"the cohort has {blanks[0]}", hint)
    if set(analysed.column(Name(treatment))[analysed.present].tolist()) != {0, 1}:
        raise mistake(
            f"the cohort's `{treatment}` is not 0 for some and 1 for the rest", "recode it in the file"
        )
    fit = analysed.fit(columns, treatment)
    if fit.separated[0] or not fit.converged[0]:
        cause = f"`{name}` predicts the arm of some of the cohort perfectly, so it has no coefficients"
        raise mistake(cause, "remove the term that does so, or join rare categories")
    return Call("expit", (analysed.frozen(linear(columns, fit.coefficients[0])),))
