"""The pre-flight checks of a run as one table, with what needs attention first."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from .records import Tables

_MOST_SERIOUS_FIRST = ("reversed", "differs", "unavailable", "agrees")
_SUBJECTS = {"definition": "by its definition", "limit": "in one very large trial"}


class Finding(NamedTuple):
    """One row of `Results.preflight`."""

    scenario: str
    analysis: str | None
    check: str
    quantity: str
    verdict: str
    finding: str


def preflight_findings(tables: Tables) -> pd.DataFrame:
    """A row for each check of a truth, of a large-sample limit, or of an engine against another route."""
    findings = sorted(_findings(tables), key=lambda finding: _MOST_SERIOUS_FIRST.index(finding.verdict))
    return pd.DataFrame(findings, columns=list(Finding._fields))


def _findings(tables: Tables) -> Iterator[Finding]:
    for check in tables.preflight:
        words = f"{_SUBJECTS[check.check]} it could not be judged"
        if math.isfinite(check.value):
            error = f" (SE {check.error:.2g})" if check.error > 0 else ""
            words = (
                f"{_SUBJECTS[check.check]} it is {check.value:.4g}{error}, and the truth is {check.truth:.4g}"
            )
        yield Finding(check.scenario, check.analysis, check.check, check.quantity, check.verdict, words)
    for audit in tables.audits:
        words = (
            f"the fast engine minus NUTS is {audit.difference:.2g} (SE {audit.difference_se:.2g}) "
            f"over {audit.replicates} data sets"
        )
        yield Finding(
            audit.scenario, audit.analysis, audit.stage, audit.quantity, _verdict(audit.agrees), words
        )
    for prediction in tables.prediction_audits:
        words = (
            f"reweighting minus refitting is {prediction.difference:.2g} (SE {prediction.difference_se:.2g})"
        )
        verdict = _verdict(prediction.agrees)
        yield Finding(
            prediction.scenario, prediction.analysis, "prediction", prediction.quantity, verdict, words
        )
    for density in tables.densities:  # one that differed would have stopped the run
        words = f"the closed form's log density is within {density.discrepancy:.1g} of PyMC's"
        yield Finding(density.scenario, density.analysis, "density", "", "agrees", words)


def _verdict(agrees: bool) -> str:
    return "agrees" if agrees else "differs"
