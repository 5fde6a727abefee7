"""Blanks in a real file. No row is left out unless the study says so."""

from functools import reduce

import numpy as np

from ....models.batch import Batch
from ....study.errors import mistake
from ....study.language.expression import Name, Node, calls, downstream, names, rewrite, text
from ....study.model_checks import blanks_hint
from ....study.schema import Study
from ....study.timing import pending_name
from ...methods.weighted import with_candidate
from ...plan import AnalysisPlan, ScenarioPlan
from .cutoff import stated_name


def refuse_unexplained_blanks(study: Study, analysis: AnalysisPlan, data: Batch) -> None:
    """Refuse a blank outcome before a prediction, in a study that has no clock and expects no losses.

    A pending outcome will count at the end and a lost one will not, so the two give different predictions.
    """
    program = analysis.resolved.program
    if not program or not any(term.function == "predictive" for term in analysis.resolved.terms.values()):
        return
    outcomes = names(*(line.as_written.observed for line in program.likelihoods if line.axes.rows))
    for name in sorted((outcomes & data.columns) - downstream(study.lines, study.missing)):
        blanks, written = int(_is_blank(data, name).sum()), text(Name(name))
        if blanks:
            cause = (
                f"`{name}` is blank in {blanks:,} rows, and a prediction depends on whether it is pending "
                "or lost"
            )
            hint = (
                f"if it is pending, say when it is due, as in `timing: {{entry: row, delay: {{{name}: "
                f"{blanks}}}}}`. If it is lost, say how the plan loses it, with `missing: {{{name}: ...}}`, "
                f"and add `rows: not missing({written})`"
            )
            raise mistake(cause, hint, ("analyses", analysis.name))


def refuse_blanks(plan: ScenarioPlan, analysis: AnalysisPlan, seen: Batch) -> None:
    """Refuse a blank that an analysis would read, and a `rows:` that cannot tell whom it means."""
    if analysis.candidate:
        refuse_blanks(plan, analysis.candidate, seen)
        seen = with_candidate(plan, analysis, seen)
    resolved, clock = analysis.resolved, plan.resolved.clock
    rows, program = resolved.spec.rows, resolved.program
    where = ("weighting",) if analysis.traits.weighted else ("analyses", analysis.name)
    undecided = np.isnan(seen.evaluate(rows)) if rows else np.zeros(1, bool)
    for name in sorted(names(rows) & seen.columns):
        count = int((undecided & _is_blank(seen, name) & ~_is_pending(seen, name)).sum())
        if rows and count:
            hint = (
                f"say what to do with them, as in: rows: not missing({text(Name(name))}) and ({text(rows)})"
            )
            raise mistake(
                f"`rows` cannot tell for {count:,} of the rows, in which `{name}` is blank", hint, where
            )

    nodes = [node for node in analysis.method.reads(analysis) if not calls(node, "missing")]
    read = (names(*nodes) & seen.columns) - (program.priors.keys() if program else set())
    analysed, blanks = seen.where(rows).where(resolved.fitted_rows).mask, {}
    for name in sorted(read):
        is_blank = analysed & _is_blank(seen, name) & _elements_read(nodes, name, seen)
        is_pending = _is_pending(seen, name)
        if (is_blank & is_pending).any() and not plan.study.can_end_early(resolved.spec):
            cause = (
                f"`{name}` is pending in {int((is_blank & is_pending).sum()):,} rows, and this analysis "
                "waits for all"
            )
            hint = "give a later `--cutoff`; or give none, and every blank is taken as lost"
            raise mistake(cause, hint, where)
        if (is_blank & ~is_pending).any():
            blanks[name] = int((is_blank & ~is_pending).any(-1).sum())
    if not blanks:
        return
    listed = ", ".join(f"`{name}` in {count:,}" for name, count in blanks.items())
    complete = " and ".join(f"not missing({text(Name(name))})" for name in blanks)
    hint = f"fill them, or analyse complete cases with the line: rows: {complete}"
    if program and len(program.likelihoods) > 1:
        hint = blanks_hint(program, min(blanks))
    overdue = [name for name in blanks if clock and name in clock.delays]
    if overdue:
        hint = (
            f"`{overdue[0]}` is due, and so lost, unless a column `{stated_name(overdue[0])}` holds 1; {hint}"
        )
    raise mistake(f"of the {int(analysed.sum()):,} rows, some are blank: {listed}", hint, where)


def _elements_read(nodes: list[Node], name: str, data: Batch) -> np.ndarray:
    """Mark the elements of a column that expressions read: all, unless they only pick some, as in `y[2]`."""
    picks = {call for node in nodes for call in calls(node, "index") if call.args[0] == Name(name)}
    others = [rewrite(node, lambda part: part.args[1] if part in picks else None) for node in nodes]
    positions = [pick.args[1] for pick in picks]
    if name in names(*others) or not names(*positions) <= data.values.keys():
        return np.ones(1, bool)
    elements = np.arange(data.values[name].shape[-1])
    picked = [(np.rint(data.evaluate(position))[..., None] == elements).any(-2) for position in positions]
    return np.asarray(reduce(np.logical_or, picked))


def _is_blank(data: Batch, name: str) -> np.ndarray:
    return np.asarray(data.values[name] != data.values[name])


def _is_pending(seen: Batch, name: str) -> np.ndarray:
    return seen.values.get(pending_name(name), np.zeros((1, 1, 1), bool))
