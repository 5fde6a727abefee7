"""The figures that are drawn from the stored replicates."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ..document import Chart, only_if
from ..grouping import grouped
from ..printed import shown
from ..rows import AnalysisKey, Row
from ..view import View
from .canvas import GUIDE, Figure, Style, panels, series_style

MOST_ZIPS, ZIP_LINES, ZIP_REPLICATES = 8, 150, 100_000
MOST_SAMPLED_SCENARIOS = 30
MOST_FITS = 600  # points in a panel of R-hat against effective sample size


def zip_plot(view: View) -> list[Chart]:
    """Chart the intervals behind the lowest coverages, ranked by how nearly they miss (a zip plot)."""
    rows = [row for name in view.estimands for row in view.find(name, "coverage") if row.used >= 10]
    worst = set(sorted(rows, key=lambda row: row.value)[:MOST_ZIPS])
    some = only_if(len(worst) < len(rows), f", for the {len(worst)} lowest coverages")
    caption = (
        f"Intervals around the truth{some}. "
        "Replicates are ranked by how far the interval is from missing the truth, and an even sample of "
        "them is drawn. Those that miss are dark and lie at the top; with nominal coverage they begin at "
        "the dashed line. Each title gives the coverage and its MCSE."
    )
    chosen = [row for row in rows if row in worst]
    return [Chart("coverage-figure", caption, partial(_draw_zips, view, chosen))] if rows else []


def sampler_plot(view: View) -> list[Chart]:
    """Chart R-hat against effective sample size for the fits of NUTS."""
    sampled = grouped(
        (key for key, entry in view.entries.items() if entry.engine == "nuts"), lambda key: key[1]
    )
    fits = {name: _diagnostics(view, keys) for name, keys in sampled.items()}
    fits = {name: frame for name, frame in fits.items() if len(frame)}
    caption = (
        "The worst R-hat and the smallest effective sample size (bulk or tail) of each NUTS fit, for up to "
        f"{MOST_FITS} fits of each analysis. Dashed lines are the limits. A cross within them failed another "
        "check, such as a divergence."
    )
    return [Chart("convergence-figure", caption, partial(_draw_sampler, view, fits))] if fits else []


def _draw_zips(view: View, rows: Sequence[Row]) -> Figure:
    """Draw intervals, ranked by |midpoint - truth| / half-width, which exceeds 1 for a miss."""
    several = len(view.estimands) > 1
    titles = [
        "; ".join(filter(None, (only_if(several, row.quantity), view.grid.title(row.key)))) for row in rows
    ]
    titles = [f"{title}\n{shown(row).text}".strip() for title, row in zip(titles, rows, strict=True)]
    looks = {"covers the truth": "#a9c6dc", "misses it": "#7a1f00"}
    legend = {name: {"color": colour, "linewidth": 3} for name, colour in looks.items()}
    figure, plots = panels(titles, "Interval minus truth", "Rank of the replicate (%)", legend)
    for axes, row in zip(plots, rows, strict=True):
        columns = [f"{row.quantity}.{part}" for part in ("truth", "low", "high")]
        truth, low, high = view.stored(row.key, columns, ZIP_REPLICATES).dropna().to_numpy().T
        low, high = low - truth, high - truth
        with np.errstate(all="ignore"):
            order = np.argsort(np.nan_to_num(abs(low + high) / (high - low)))
        lines = min(ZIP_LINES, len(order))
        rank = (np.arange(lines) + 0.5) / lines
        low, high = (end[order[(rank * len(order)).astype(int)]] for end in (low, high))
        ends = abs(np.concatenate([low, high]))
        ends = ends[np.isfinite(ends)]
        reach = (1.05 * min(ends.max(), 5 * np.quantile(ends, 0.75)) if ends.size else 0) or 1
        misses = (low > 0) | (high < 0)
        for drawn, colour in zip((~misses, misses), looks.values(), strict=True):
            x = np.column_stack([low, high, np.full(lines, np.nan)])[drawn].clip(-reach, reach)
            axes.plot(x.ravel(), np.repeat(100 * rank[drawn], 3), color=colour, linewidth=0.8)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.axhline(100 * view.study.level, **GUIDE | {"zorder": 3})
        tick = float(f"{0.6 * reach:.0e}")
        axes.set(xticks=(-tick, 0, tick), xlim=(-reach, reach), ylim=(0, 100))
    return figure


def _diagnostics(view: View, keys: Sequence[AnalysisKey]) -> pd.DataFrame:
    """Read the diagnostics of up to `MOST_FITS` fits, from scenarios across the grid."""
    columns = ["status", "fit.rhat", "fit.ess_bulk", "fit.ess_tail"]
    chosen = keys[:: math.ceil(len(keys) / MOST_SAMPLED_SCENARIOS)]
    frames = [view.stored(key, columns, MOST_FITS // len(chosen)) for key in chosen]
    return pd.concat(frames).replace(np.inf, np.nan).dropna()


def _draw_sampler(view: View, fits: dict[str, pd.DataFrame]) -> Figure:
    looks: dict[str, Style] = {
        "converged": series_style(0) | {"markersize": 2.5, "fillstyle": "none"},
        "not converged": series_style(1) | {"marker": "x", "markersize": 3.5},
    }
    figure, plots = panels(list(fits), "Effective sample size", "R-hat", looks)
    for axes, (name, frame) in zip(plots, fits.items(), strict=True):
        converged = frame["status"] == "ok"
        for drawn, look in zip((frame[converged], frame[~converged]), looks.values(), strict=True):
            size = drawn[["fit.ess_bulk", "fit.ess_tail"]].min(axis=1)
            axes.plot(size, drawn["fit.rhat"], markeredgewidth=0.6, **look)
        limits = view.study.analyses[name].convergence
        axes.axhline(limits.rhat, **GUIDE)
        axes.axvline(min(limits.ess_bulk, limits.ess_tail), **GUIDE)
        axes.set_xlim(left=0)
    return figure
