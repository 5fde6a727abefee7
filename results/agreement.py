"""Whether simulated figures agree with the exact ones, as they must but for chance.

Each comparison is two-sided, at FALSE_ALARM divided by their number (Bonferroni). A rate or a quantile uses
exact binomial tails. A mean or an SD uses the t interval, which is too short this far into the tails when
some outcomes are rare. With L = log(1/tail) and R replicates, it is widened for three kinds of those:

- Outcomes that were seen, by L Σ|u|³/Σu² for influence values u. That ratio is the size of the outcomes
  that make up the variance, and stands in for the bound in Bernstein's inequality.
- Stops at a look that few trials reached, by the exact share of such stops that the simulation missed.
- Totals of a discrete outcome that were never drawn, whose probability can be up to L/R.
"""

import math
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from cachetools import cached

from ..diagnostics.montecarlo import Interval, MonteCarloEstimate, at_most
from .figure_keys import is_stop_at_a_look
from .notes import Note, notes_in
from .quantities import Quantity
from .run_folder import Results
from .stored_analysis import Key, StoredAnalysis, StoredRun

FALSE_ALARM = 1e-5  # the chance that a correct run has any disagreement
ACCURACY = 2e-6  # of an exact value, relative to its scale
# The integration errors by which a truth or a large-sample value may be off: a normal tail of 1e-12.
INTEGRATION_ERRORS = 7
# With this many stops at a look, or different estimates, the t interval allows for those not seen.
WELL_SAMPLED = 30
# The error of an estimate at a stop that was rarely or never seen, in standard errors at that look. A
# boundary 4 standard errors away is crossed by 3 trials in 100,000.
ERROR_AT_A_RARE_STOP = 4
QUANTILES = ("median", "q05", "q95", "median_absolute_error")
# The measures that are means, or roots of means: of what power of the quantity, and to what root.
MOMENTS = {
    **dict.fromkeys(("truth", "mean", "bias", "width"), (1, 1)),
    **dict.fromkeys(("sd", "empirical_se", "model_se", "rmse"), (2, 2)),
    "mse": (2, 1),
}


@cached(WeakKeyDictionary(), key=lambda results: results)
def exact_disagreements(results: Results) -> pd.DataFrame:
    """The rows of the summary whose simulated value is too far from `exact` for chance to explain.

    They are worked out once for each `Results`, since both the run and its appendix ask.
    """
    compared = results.summary.dropna(subset=["exact", "value"])
    slack = ACCURACY * compared["exact"].abs()
    inside = compared["exact"].between(compared["low"] - slack, compared["high"] + slack)
    sound = np.array([Note.UNRELIABLE not in notes_in(note) for note in compared["note"]], bool)
    suspects = compared[~inside & compared["mcse"].notna() & sound]  # only these need rows
    cells, wrong = StoredRun(results), []
    sizes = {entry.label: entry.n or entry.values.get("n") for entry in results.manifest.scenarios}
    for label, rows in suspects.groupby("scenario", sort=False):
        opened = {analysis.entry.analysis: analysis for analysis in cells.of(label)}
        for row in rows.itertuples():
            key = Key(row.quantity, row.measure)
            if disagrees(opened[row.analysis], key, row.exact, len(compared), sizes[label]):
                wrong.append(row.Index)
    return results.summary.loc[wrong]


def disagrees(analysis: StoredAnalysis, key: Key, exact: float, compared: int, n: object) -> bool:
    """Whether one figure, of `compared` in all, is too far from `exact`. `n` is the planned sample size."""
    tail = FALSE_ALARM / (2 * compared)
    slack = ACCURACY * max(abs(exact), _scale(analysis, key))
    if key.measure == "population":
        limit = analysis.figure(key)
        return abs(limit.value - exact) > INTEGRATION_ERRORS * limit.mcse + slack
    figure = analysis.quantities[key.quantity].figure(key.measure, tail=tail)
    if key.measure in ("rate", "coverage"):
        return _rate_disagrees(figure, exact, slack + INTEGRATION_ERRORS * abs(figure.truth_shift), tail)
    if figure.extremes:
        low, high = figure.extremes[0].low, figure.extremes[1].high
    elif figure.unknown:  # the simulated figure describes only the fits that gave an answer
        return False
    elif key.measure in QUANTILES:
        low, high = figure.low, figure.high
    else:
        planned = float(n) if isinstance(n, int | float) else 0.0
        low, high = _allowing_rare_outcomes(analysis, key, figure, -math.log(tail), planned)
    return exact < low - slack or exact > high + slack


def _scale(analysis: StoredAnalysis, key: Key) -> float:
    """The natural size of a measure, so that the check does not depend on the outcome's unit."""
    rmse = analysis.exact.get(Key(key.quantity, "rmse"))
    has_unit = key.measure in MOMENTS or key.measure in QUANTILES
    if rmse is None or not has_unit:
        return 100.0 if key.measure == "model_se_error" else 1.0
    return rmse**2 if key.measure == "mse" else rmse


def _rate_disagrees(figure: MonteCarloEstimate, exact: float, slack: float, tail: float) -> bool:
    """Exact binomial tails, with the unknown replicates counted in favour of agreement."""
    hits, trials = round(figure.value * figure.used), figure.used + figure.unknown
    too_few = at_most(hits + figure.unknown, trials, max(exact - slack, 0.0)) < tail
    return too_few or at_most(trials - hits, trials, max(1 - exact - slack, 0.0)) < tail


def _allowing_rare_outcomes(
    analysis: StoredAnalysis, key: Key, figure: MonteCarloEstimate, log_odds: float, n: float
) -> Interval:
    """The t interval of a smooth measure, widened as the top of this file says. `log_odds` is L."""
    assert figure.influence
    sizes = np.abs(figure.influence.values)
    typical = float(np.average(sizes, weights=sizes**2)) if sizes @ sizes > 0 else 0.0
    low, high = figure.low - log_odds * typical, figure.high + log_odds * typical
    missed = list(_missed_stops(analysis))
    undrawn = _size_of_an_undrawn_total(analysis, key, figure, n)
    if key.measure not in MOMENTS:
        # These are functions of the moments, which are compared in any case.
        is_comparable = typical > 0 and not (figure.binomial or missed or undrawn)
        return (low, high) if is_comparable else (-math.inf, math.inf)

    power, root = MOMENTS[key.measure]
    unseen = log_odds / figure.used * undrawn**power
    unseen += sum(share * _size_at_a_stop(analysis, key, at, n) ** power for at, share in missed)
    if power == 1:
        return low - unseen, high + unseen
    # Squares are bounded below, so rare ones can only raise their mean.
    low = max(low, figure.low + log_odds * float(figure.influence.values.min()))
    low -= figure.value * sum(share for _, share in missed)  # the missed stops may have had small squares
    if key.measure in ("sd", "empirical_se"):
        # A variance also moves with the squared error of the mean, up to 2 L/R of itself. Influence values
        # miss that, and are all 0 if the replicates split evenly between two values.
        second_order = 2 * log_odds / figure.used * figure.value**2
        low, unseen = math.sqrt(max(max(low, 0.0) ** 2 - second_order, 0.0)), unseen + second_order
    return low, float((high**root + unseen) ** (1 / root))


def _missed_stops(analysis: StoredAnalysis) -> Iterator[tuple[float, float]]:
    """Each look at which few trials ended and more should have: its size, and the share that is missing."""
    for key, probability in analysis.exact.items():
        quantity = Quantity.from_stored(key.quantity)
        if is_stop_at_a_look(quantity) and key.quantity in analysis.types:
            assert quantity.look is not None
            stops = int(np.count_nonzero(analysis.column(key.quantity) == 1))
            shortfall = probability - stops / analysis.count
            if stops < WELL_SAMPLED and shortfall > 0:
                yield quantity.look, shortfall


def _size_at_a_stop(analysis: StoredAnalysis, key: Key, at: float, n: float) -> float:
    """How far from the others a trial that ends with `at` participants may lie, in the measure's terms."""
    quantity = analysis.quantities[key.quantity]
    if quantity.kind != "estimand":
        return n
    se = analysis.exact.get(Key(key.quantity, "model_se"), quantity.figure("model_se").value)
    se_at_stop = float(np.nan_to_num(se)) * math.sqrt(max(n / at, 1.0))
    # A model whose SD is too small understates the errors, which the exact RMSE then reveals.
    spread_at_stop = analysis.exact.get(Key(key.quantity, "rmse"), 0.0) * math.sqrt(max(n / at, 1.0))
    if key.measure == "model_se":
        return se_at_stop
    return ERROR_AT_A_RARE_STOP * (se_at_stop if key.measure == "width" else max(se_at_stop, spread_at_stop))


def _size_of_an_undrawn_total(
    analysis: StoredAnalysis, key: Key, figure: MonteCarloEstimate, n: float
) -> float:
    """How far from the others an outcome may lie that no replicate had, apart from those at rare stops.

    A normal outcome has no such gaps. For a discrete one it is taken as two standard errors or two widths,
    except for errors that took many values, whose influence values cover it. If every replicate was alike
    there is nothing to go by but the size of the values themselves.
    """
    quantity = analysis.quantities[key.quantity]
    if quantity.kind != "estimand":
        knows_stops = any(is_stop_at_a_look(Quantity.from_stored(other.quantity)) for other in analysis.exact)
        return 0.0 if knows_stops else n
    methods = {record.method for record in analysis.tables.exact}
    if methods and "enumeration" not in methods:
        return 0.0
    estimates = np.unique(quantity.read("estimate").astype(np.float32))  # alike but for rounding is alike
    if len(estimates) == 1:
        return float(max(abs(estimates[0]), abs(figure.value), 1.0))
    if key.measure in ("width", "model_se"):
        return 2 * figure.value
    if len(estimates) >= WELL_SAMPLED:
        return 0.0
    return 2 * float(np.nan_to_num(quantity.figure("model_se").value))
