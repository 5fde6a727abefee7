"""The CSV files of a run, and the columns of each."""

from typing import Any

type Row = tuple[Any, ...]  # in the order of its file's columns

_FIGURE = ("value", "mcse", "low", "high")
_SUMMARY = ("analysis", "estimator", "quantity", "measure", "subset", *_FIGURE, "exact", "used", "attempted")
# In summary and contrasts one column per scenario value follows `scenario`. See docs/results.md.
COLUMNS = {
    "summary": ("scenario", *_SUMMARY, "note"),
    "contrasts": ("name", "scenario", *_SUMMARY, "z", "paired", "note"),
    "convergence": ("scenario", "analysis", "replicate", "status", "reason", "engine", "attempts", "rhat",
                    "ess_bulk", "ess_tail", "divergences", "tree_depth_hits", "bfmi", "pareto_k", "ess",
                    "borderline"),
    "failures": ("scenario", "analysis", "check", "status", "quantity", "measure", *_FIGURE, "count", "used",
                 "attempted", "note"),
    "requirements": ("requirement", "scenario", "analysis", "quantity", "measure", "subset", "at_least",
                     "at_most", *_FIGURE, "exact", "used", "attempted", "verdict", "replicates_needed",
                     "note"),
    "thresholds": ("scenario", "analysis", "quantity", "direction", "measure", "reading", "reference",
                   "threshold", *_FIGURE, "used", "attempted"),
    "observed": ("scenario", "analysis", "quantity", "observed", *_FIGURE, "used", "attempted", "note"),
}  # fmt: skip


def spelt(label: float | str) -> str:
    """A label or a scenario value as it is written: 100 rather than 100.0, and with no digit lost."""
    return label if isinstance(label, str) else repr(float(label)).removesuffix(".0")
