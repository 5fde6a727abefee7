"""A plasmode study: real participants, whose treatment or outcome is drawn from a model fitted to them."""

from dataclasses import replace

from ....results.records import CohortFigure
from ....study.cohort_fits import READERS, refuse_transformed, transformed_columns
from ....study.errors import mistake, placed, suggest
from ....study.language.expression import Call, Node, Number, calls, is_call, names, rewrite, substitute, text
from ....study.schema import Study
from ....study.stale_columns import computed_from
from ...data.usable_rows import usable_rows
from ...supplied import Supplied
from .cohort_regression import Regression, fit_candidate, fit_to_cohort


def fitted_to_cohort(study: Study, supplied: Supplied) -> tuple[Study, Supplied]:
    """Return the study with each `fitted(...)` written out, and the part of the cohort that it simulates."""
    if not supplied.cohort:
        if study.fits:
            raise mistake("there is no cohort to fit these to", "name a data file with `cohort:`", ("fits",))
        return study, supplied
    regressions = {}
    for name, written in study.fits.items():
        with placed("fits", name):
            if study.weighting and name in study.weighting.candidates:
                raise mistake(f"`{name}` also names a candidate", "rename one")
            regressions[name] = fit_to_cohort(written, supplied)
    if any(calls(line, *READERS) for line in study.lines.values()):
        lines = {name: _written_out(study, supplied, regressions, name) for name in study.lines}
        study = study.model_copy(update={"generate": lines})

    is_usable = usable_rows(study, supplied.cohort)
    figures = [figure for name, regression in regressions.items() for figure in _figures(name, regression)]
    if not is_usable.all():
        figures += [
            CohortFigure(fit="", quantity="rows", value=is_usable.sum()),
            CohortFigure(fit="", quantity="rows_left_out", value=(~is_usable).sum()),
        ]
        supplied = replace(supplied, cohort={name: x[:, is_usable] for name, x in supplied.cohort.items()})
    return study, replace(supplied, figures=figures)


def _written_out(study: Study, supplied: Supplied, regressions: dict[str, Regression], line: str) -> Node:
    """A line of `generate`, with the coefficients that the cohort gives in place of each `fitted(...)`."""

    def change(call: Node) -> Node | None:
        if not is_call(call, *READERS):
            return None
        name = ", ".join(map(text, call.args)).strip('`"')
        regression = regressions.get(name) or _candidate(study, supplied, name, line)
        if call.function == "residual_sd":
            if regression.residual_sd is None or call.keywords:
                raise mistake(
                    f"`{text(call)}` has no value", "it takes the name of a linear regression alone"
                )
            return Number(float(f"{regression.residual_sd:.13g}"))
        set_to = {column: rewrite(value, change) for column, value in call.keywords}
        _check_columns(study, call, regression, line, is_candidate=name not in regressions)
        return _with_true_and_false(substitute(regression.mean, set_to))

    with placed("generate", line):
        return rewrite(study.lines[line], change)


def _with_true_and_false(node: Node) -> Node:
    """Write as a condition any number that `and` or `or` joins, as when `treated=0` is set within one."""

    def change(part: Node) -> Node | None:
        if not is_call(part, "and", "or"):
            return None
        sides = (Call("!=", (x, Number(0))) if isinstance(x, Number) else x for x in part.args)
        return replace(part, args=tuple(map(_with_true_and_false, sides)))

    return rewrite(node, change)


def _candidate(study: Study, supplied: Supplied, name: str, line: str) -> Regression:
    weighting = study.weighting
    candidates = [
        name for name, spec in (weighting.candidates if weighting else {}).items() if spec.fit is not None
    ]
    if not weighting or name not in candidates:
        cause = f"`{name}` is not a candidate with `fit:`, nor a regression under `fits`"
        raise mistake(cause, suggest(name, [*study.fits, *candidates]))
    if line not in weighting.treatment and len(weighting.treatment) != 1:
        raise mistake(
            "it is not clear which treatment is fitted", "use fitted(...) on a treatment's own line"
        )
    return fit_candidate(
        study, supplied, name, line if line in weighting.treatment else weighting.treatment[0]
    )


def _check_columns(study: Study, call: Call, regression: Regression, line: str, is_candidate: bool) -> None:
    """Refuse a keyword that is no term, a term that would keep its value though it is drawn anew or its
    source is set, and a term that would be fitted on one scale and predicted from on another.
    """
    read, set_to = names(regression.mean), dict(call.keywords)
    for column in set_to.keys() - read:
        raise mistake(
            f"`{text(call)}` sets `{column}`, which the regression does not read",
            suggest(column, sorted(read)),
        )
    for column in set_to:
        for stale in sorted(computed_from(study, column) & read - set_to.keys()):
            cause = f"`{text(call)}` sets `{column}`, but not `{stale}`, which is computed from it"
            raise mistake(
                cause, f"set `{stale}` too, or write its expression in the regression, within I(...)"
            )
    order = list(study.lines)
    generated_later = (read - set_to.keys()) & set(order[order.index(line) + 1 :])
    if generated_later and not is_candidate:
        column = min(generated_later)
        cause = f"`{text(call)}` would read the file's `{column}`, and not the one that is generated below"
        raise mistake(cause, f"move the line of `{column}` above this one")
    for column in transformed_columns(study):
        if column in read - set_to.keys() and column != line and call.function == "fitted":
            otherwise = f"; or, to predict for changed participants, add `{column}={column}` to the call"
            refuse_transformed(study, column, f"`{text(call)}` is fitted to", otherwise)


def _figures(name: str, regression: Regression) -> list[CohortFigure]:
    values = {f"coefficient[{label}]": value for label, value in regression.coefficients.items()}
    if regression.residual_sd is not None:
        values["residual_sd"] = regression.residual_sd
    values["rows"] = regression.rows
    return [CohortFigure(fit=name, quantity=quantity, value=value) for quantity, value in values.items()]
