"""The figures that are drawn from the stored replicates."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from ..document import Chart
from ..view import AnalysisKey, Row, View, grouped, shown
from .canvas import GUIDE, Figure, Style, panels, series_style

MOST_ZIPS, ZIP_LINES, ZIP_REPLICATES = 8, 150, 100_000
MOST_FITS = 600  # points in a panel of R-hat against effective sample size


def zip_plot(view: View) -> list[Chart]:
    rows = [row for name in view.estimands for row in view.find(name, "coverage") if row.used >= 10]
    worst = set(sorted(rows, key=lambda row: row.value)[:MOST_ZIPS])
    caption = (
        f"Intervals around the truth{f', for the {len(worst)} lowest coverages' * (len(worst) < len(rows))}. "
        "Replicates are ranked by how far the interval is from missing the truth, and an even sample of "
        "them is drawn. Those that miss are dark and lie at the top; with nominal coverage they begin at "
        "the dashed line. Each title gives the coverage and its MCSE."
    )
    chosen = [row for row in rows if row in worst]
    return [Chart("coverage-figure", caption, partial(_draw_zips, view, chosen))] if rows else []


def sampler_plot(view: View) -> list[Chart]:
    sampled = grouped(
        (cell for cell, its in view.cells.items() if its.engine == "nuts"), lambda cell: cell[1]
    )
    fits = {name: _diagnostics(view, cells) for name, cells in sampled.items()}
    fits = {name: frame for name, frame in fits.items() if len(frame)}
    caption = (
        "The worst R-hat and the smallest effective sample size (bulk or tail) of each NUTS fit, for up to "
        f"{MOST_FITS} fits of each analysis. Dashed lines are the limits. A cross within them failed another "
        "check, such as a divergence."
    )
    return [Chart("convergence-figure", caption, partial(_draw_sampler, view, fits))] if fits else []


def _draw_zips(view: View, rows: Sequence[Row]) -> Figure:
    several = len(view.estimands) > 1
    titles = ["; ".join(filter(None, (row.quantity * several, view.title(row.cell)))) for row in rows]
    titles = [f"{title}\n{shown(row).text}".strip() for title, row in zip(titles, rows, strict=True)]
    looks = {"covers the truth": "#a9c6dc", "misses it": "#7a1f00"}
    legend = {name: {"color": colour, "linewidth": 3} for name, colour in looks.items()}
    figure, found = panels(titles, "Interval minus truth", "Rank of the replicate (%)", legend)
    for axes, row in zip(found, rows, strict=True):
        columns = [f"{row.quantity}.{part}" for part in ("truth", "low", "high")]
        truth, low, high = view.stored(row.cell, columns, ZIP_REPLICATES).dropna().to_numpy().T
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


def _diagnostics(view: View, cells: Sequence[AnalysisKey]) -> pd.DataFrame:
    columns = ["status", "fit.rhat", "fit.ess_bulk", "fit.ess_tail"]
    chosen = cells[:: -(-len(cells) // 30)]
    frames = [view.stored(cell, columns, MOST_FITS // len(chosen)) for cell in chosen]
    return pd.concat(frames).replace(np.inf, np.nan).dropna()


def _draw_sampler(view: View, fits: dict[str, pd.DataFrame]) -> Figure:
    looks: dict[str, Style] = {
        "converged": series_style(0) | {"markersize": 2.5, "fillstyle": "none"},
        "not converged": series_style(1) | {"marker": "x", "markersize": 3.5},
    }
    figure, found = panels(list(fits), "Effective sample size", "R-hat", looks)
    for axes, (name, frame) in zip(found, fits.items(), strict=True):
        converged = frame["status"] == "ok"
        for drawn, look in zip((frame[converged], frame[~converged]), looks.values(), strict=True):
            size = drawn[["fit.ess_bulk", "fit.ess_tail"]].min(axis=1)
            axes.plot(size, drawn["fit.rhat"], markeredgewidth=0.6, **look)
        limits = view.study.analyses[name].convergence
        axes.axhline(limits.rhat, **GUIDE)
        axes.axvline(min(limits.ess_bulk, limits.ess_tail), **GUIDE)
        axes.set_xlim(left=0)
    return figure
