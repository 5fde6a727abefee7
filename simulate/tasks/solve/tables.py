"""The two tables that `solve` gives: the solution, and its confirmation on fresh replicates."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ....results.tables import COLUMNS
from .required_value import RequiredValue
from .search import Solution

_WORST_FIRST = ("fails", "inconclusive", "holds")


def solution_row(name: str, solution: Solution, confirmation: Sequence[RequiredValue]) -> dict[str, Any]:
    """The one row of `solution.csv`. Its `confirmation` is the worst of the requirements' verdicts."""
    verdicts = (required.verdict.verdict for required in confirmation)
    return {
        "name": name,
        "value": solution.value,
        "low": solution.low,
        "high": solution.high,
        "method": solution.method,
        "confirmation": min(verdicts, key=_WORST_FIRST.index),
        "note": "; ".join(solution.notes),
    }


def confirmation_table(confirmation: Sequence[RequiredValue], attempted: int) -> pd.DataFrame:
    """The confirmation, laid out as `requirements.csv` is."""
    rows = []
    for required in confirmation:
        requirement, figure, verdict = required.requirement, required.figure, required.verdict
        rows.append(
            {
                "requirement": required.number,
                "scenario": required.scenario,
                "analysis": required.analysis,
                "quantity": requirement.quantity,
                "measure": requirement.measure,
                "subset": requirement.subset,
                "at_least": requirement.at_least,
                "at_most": requirement.at_most,
                "value": figure.value,
                "mcse": figure.mcse,
                "low": figure.low,
                "high": figure.high,
                "exact": required.exact,
                "used": figure.used,
                "attempted": attempted,
                "verdict": verdict.verdict,
                "replicates_needed": verdict.replicates_needed,
                "note": verdict.note,
            }
        )
    return pd.DataFrame(rows)[list(COLUMNS["requirements"])]
