"""The weighting of real data: the baseline table, the balance after weighting, and the overlap of scores."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...diagnostics.balance import EXTREME
from ...results.quantities import Quantity
from ...study.schema import Weighting
from ..candidates import term_of
from ..document import Block, Chart, Columns, Rich, Value, known, only_if, section, table
from ..figures.canvas import COLOURS, GUIDE, Figure, Style, panels, series_style
from ..numbers import plain, signed
from ..sections.candidates import definitions
from ..words import capital, diagnostic
from .view import FitView, answer, side_by_side

MOST_TERMS, MOST_PANELS, BINS = 30, 12, 25
USUAL_LIMIT = 0.1  # of an absolute SMD, by the convention of applied work
_BEFORE: Style = {"color": GUIDE["color"], "marker": "x", "linestyle": ""}
_DOTTED: Style = GUIDE | {"linestyle": ":"}
_OF_THE_WEIGHTS = ("max_smd", "ess_treated", "ess_control", "mean_weight", "weight_q99", "max_weight",
                   "truncated", "min_score", "max_score", "extreme_scores", "outside_support")  # fmt: skip


def weighting(view: FitView) -> Iterator[Block]:
    """Write the part on the propensity candidates, if there are any."""
    stated = view.study.weighting
    if not stated or not view.candidates:
        return
    yield from definitions(
        stated, view.candidates, any(view.quantities(x, "estimate") for x in view.candidates)
    )
    weighted = [name for name in view.candidates if view.get(name, "failed") != 1]
    if weighted:
        yield from section("Baseline and balance", _balance(view, stated, weighted))
        yield from section("Scores and weights", _scores(view, stated, weighted))


def _balance(view: FitView, stated: Weighting, candidates: Sequence[str]) -> Iterator[Block]:
    """Tabulate each candidate's terms before and after weighting, and draw them."""
    note = (
        "Before weighting, each arm has its mean and, in brackets, its SD; for a term of 0 and 1 the mean "
        "is a "
        "proportion. Each SMD is the treated's mean minus the controls', over the SD that is shown. The "
        "variance "
        "ratio and the Kolmogorov–Smirnov (KS) distance are after weighting."
    )
    for number, name in enumerate(candidates, 1):
        records = (_baseline_row(view, name, term, stated.sd) for term in _terms(view, name))
        caption = f"Baseline data before and after weighting by “{name}”."
        yield from table(f"baseline-{number}", caption, records, note)

    terms = _terms(view, candidates[0])

    def imbalance(term: Quantity) -> float:
        smds = [_figure(view, name, term, part) for name in candidates for part in ("smd", "smd_unweighted")]
        return max((abs(smd) for smd in smds if math.isfinite(smd)), default=0)

    worst = sorted(terms, key=imbalance, reverse=True)[:MOST_TERMS]
    some = only_if(len(worst) < len(terms), f" of the {len(worst)} least balanced terms")
    caption = f"The SMDs{some} before and after weighting (a Love plot). Dotted lines mark ±{USUAL_LIMIT}."
    if worst:
        yield Chart("love-figure", caption, partial(_draw_love, view, candidates, worst))


def _terms(view: FitView, candidate: str) -> list[Quantity]:
    quantities = map(Quantity.from_stored, view.quantities(candidate, "value"))
    return [quantity for quantity in quantities if quantity.name == "smd" and quantity.term]


def _figure(view: FitView, candidate: str, term: Quantity, name: str) -> float:
    return view.get(candidate, str(term._replace(name=name)))


def _baseline_row(view: FitView, candidate: str, term: Quantity, rule: str) -> Columns:
    figure = partial(_figure, view, candidate, term)

    def before(arm: str) -> Value:
        mean, sd = figure(f"mean_{arm}_unweighted"), figure(f"sd_{arm}_unweighted")
        return Value(f"{plain(mean)} ({plain(sd, 3)})", mean)

    def ratio(name: str) -> Value:
        return Value(
            signed(f"{figure(name):z.3f}") if math.isfinite(figure(name)) else plain(figure(name)),
            figure(name),
        )

    return {
        "Term": term_of(str(term)),
        "Treated": before("treated"),
        "Controls": before("control"),
        "SD": known(figure(f"sd_{rule}")),
        "SMD before": ratio("smd_unweighted"),
        "Treated, weighted": known(figure("mean_treated")),
        "Controls, weighted": known(figure("mean_control")),
        "SMD after": ratio("smd"),
        "Variance ratio": ratio("variance_ratio"),
        "KS": ratio("ks"),
    }


def _scores(view: FitView, stated: Weighting, candidates: Sequence[str]) -> Iterator[Block]:
    """Tabulate the diagnostics and the coefficients, and draw the scores of each arm."""
    stored = list(dict.fromkeys(label for name in candidates for label in view.quantities(name, "value")))
    words = {
        label: capital(diagnostic(label))
        for name in _OF_THE_WEIGHTS
        for label in stored
        if Quantity.from_stored(label).name == name
    }
    words |= {name: name for name in stated.diagnostics} | {name: f"Flag “{name}”" for name in stated.flags}

    def cell(candidate: str, label: str) -> Rich:
        if not view.has(candidate, label):
            return ""
        return (answer if label in stated.flags else known)(view.get(candidate, label))

    note = (
        "An arm's effective number is its squared total weight over its total squared weight. A score is "
        "extreme "
        f"within {EXTREME} of 0 or 1, and outside support beyond the range of the other arm's."
    )
    records = side_by_side("Diagnostic", words, candidates, cell)
    yield from table("diagnostics", "The diagnostics of each candidate.", records, note)

    suffixes = [f"@{name}" for name in stated.treatment] if len(stated.treatment) > 1 else [""]
    shown = [(name, suffix) for name in candidates for suffix in suffixes][:MOST_PANELS]
    caption = (
        "The overlap of the scores: the share of each arm in each interval, with the treated above the "
        "line and "
        "the controls below. Bars are before weighting, and lines after."
    )
    yield Chart("overlap-figure", caption, partial(_draw_overlap, view, shown))

    coefficients = [label for label in stored if label.startswith("coefficient[")]
    terms = {label: re.sub(r"^1(?= at |$)", "intercept", term_of(label)) for label in coefficients}
    records = side_by_side("Term", terms, candidates, cell)
    yield from table("coefficients", "The coefficients of each logistic regression.", records)


def _draw_love(view: FitView, candidates: Sequence[str], terms: Sequence[Quantity]) -> Figure:
    """The crosses of all the candidates coincide, unless they analyse different rows."""
    styles = {name: series_style(view.analyses.index(name)) for name in candidates}
    names = [term_of(str(term)) for term in terms]
    height = min(0.16 + 0.03 * len(candidates), 7 / len(terms))
    legend = {"before weighting": _BEFORE, **styles}
    figure, (axes,) = panels([""], "Standardised mean difference", "", legend, names, height)
    rows = np.arange(len(terms))
    for position, name in enumerate(candidates):
        axes.plot([_figure(view, name, term, "smd_unweighted") for term in terms], rows, **_BEFORE)
        aside = 0.6 * ((position + 0.5) / len(candidates) - 0.5)
        axes.plot([_figure(view, name, term, "smd") for term in terms], rows + aside, **styles[name])
    axes.axvline(0, **GUIDE)
    for limit in (-USUAL_LIMIT, USUAL_LIMIT):
        axes.axvline(limit, **_DOTTED)
    return figure


def _draw_overlap(view: FitView, shown: Sequence[tuple[str, str]]) -> Figure:
    titles = [name + suffix.replace("@", ", at ") for name, suffix in shown]
    legend: dict[str, Style] = {"treated": {"color": COLOURS[0]}, "controls": {"color": COLOURS[1]}}
    figure, plots = panels(titles, "Score", "Share of the arm", legend, across=3)
    for axes, (name, suffix) in zip(plots, shown, strict=True):
        weights = view.stored.weights
        rows = weights[weights["analysis"] == name].dropna(subset=f"score{suffix}")
        edges = np.histogram_bin_edges(rows[f"score{suffix}"].round(9), BINS)
        for treated, sign, colour in ((1, 1, COLOURS[0]), (0, -1, COLOURS[1])):
            arm = rows[rows[f"treatment{suffix}"] == treated]
            scores = arm[f"score{suffix}"].round(9)
            before, after = (
                np.histogram(scores, edges, weights=x)[0] for x in (None, arm["weight"].fillna(0))
            )
            axes.stairs(sign * before / before.sum(), edges, fill=True, color=colour, alpha=0.3)
            axes.stairs(sign * after / after.sum(), edges, color=colour, linewidth=1)
        axes.axhline(0, color="black", linewidth=0.6)
        axes.yaxis.set_major_formatter(lambda share, _: plain(round(abs(share), 6)))
    return figure
