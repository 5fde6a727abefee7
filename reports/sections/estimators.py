"""The estimators, tests, bounds and predictions that a study uses, and what its design leaves out."""

from collections.abc import Iterator

from ...study.language.expression import Call, calls
from ..document import Block, Bullets, Math, Rich, Strong, only_if
from ..view import View
from .visits import repeated_measures


def estimators(view: View) -> Iterator[Block]:
    """Describe each method that one of the study's models or rules calls for."""
    items: list[Rich] = []
    if any(spec.maximises_likelihood for spec in view.study.analyses.values()):
        items.append(
            [
                Strong("Maximum likelihood. "),
                "The model's likelihood is maximised without its priors. Standard errors come from the "
                "observed information and the delta method. "
                "Intervals are Wald's: on the log "
                "scale for a positive estimand, on the logit scale for one between 0 and 1, and otherwise on "
                "its own. A linear normal model with an unknown SD gets least squares and Student's t. A fit "
                "with no optimum, or one on a bound, counts as failed.",
            ]
        )
    items += repeated_measures(view)
    if _calls(view, "cox"):
        items.append(
            [Strong("Cox regression. "), "The partial likelihood treats tied times by Efron's method."]
        )
    if _calls(view, "z"):
        words = " is the normal score of the test of an estimand against 0, with the sign of its estimate."
        items.append([Strong("Test statistic. "), Math("z"), words])
    if _calls(view, "logrank"):
        items.append(
            [
                Strong("Log-rank test. "),
                "The statistic is ",
                Math(r"(O - E) / \sqrt{V}"),
                ", from the observed and expected events of group 1 and their hypergeometric variance, each "
                "summed over any strata. It is negative when that group has fewer events than expected.",
            ]
        )
    items += _bounds(view)
    items += _predictions(view)
    if items:
        yield Bullets(items)


def limits_of_the_design(view: View) -> Iterator[str]:
    """Say what the simulation of a clock, of looks and of a state takes for granted."""
    if view.schedules.has_clock:
        yield (
            "Dates and durations rest on the accrual that the scenarios state. A look is taken to have every "
            "value on the day it is due, and to take effect at once."
        )
    if view.schedules.has_clock and view.schedules.has_looks and view.estimands:
        yield "No estimate or interval is adjusted for the looks, unless the analysis itself does that."
    if view.study.state:
        yield (
            "Every update is taken to be carried out as written. Changes over time in who enters, and what "
            "people might learn from an adaptation, are simulated only if the scenarios include them."
        )


def _calls(view: View, function: str) -> list[Call]:
    """Return the calls of a function in any model or rule."""
    analyses = view.study.analyses.values()
    sections = [*view.study.rule_sections(*analyses), *(spec.model or {} for spec in analyses)]
    return [call for lines in sections for node in lines.values() for call in calls(node, function)]


def _bounds(view: View) -> Iterator[Rich]:
    """Give the spending function of each kind of bound (Lan and DeMets, 1983)."""
    spending = {
        "obrien_fleming": ("O'Brien–Fleming", r"2 - 2 \Phi(z_{1 - \alpha / 2} / \sqrt{t})"),
        "pocock": ("Pocock", r"\alpha \, \mathrm{log}(1 + (e - 1) t)"),
    }
    for function, (name, spent) in spending.items():
        if _calls(view, function):
            yield [
                Strong(f"{name} bounds. "),
                "These are one-sided Lan–DeMets bounds, which by the information fraction ",
                Math("t"),
                " have spent ",
                Math(spent),
                ". The fractions are the planned ones, and only the looks that use a bound spend.",
            ]


def _predictions(view: View) -> Iterator[Rich]:
    """Say what a predictive probability is, and how it is found under a sampling engine."""
    predictions = _calls(view, "predictive")
    if not predictions:
        return
    at_the_current_size = any(call.keyword("n") == Call("count", ()) for call in predictions)
    yield [
        Strong("Predictive probability. "),
        "This is the posterior predictive probability of a decision at the final analysis, ignoring later "
        "looks.",
        only_if(
            view.schedules.has_clock,
            " Pending outcomes are filled in given their follow-up so far, and later participants enter at "
            "the rate seen so far.",
        ),
        only_if(at_the_current_size, " Where its n is the current count, nobody else is enrolled."),
        only_if(view.study.state, " The state is held as it is at the look."),
        only_if(
            view.tables.prediction_audits,
            " A sampling engine judges each future by reweighting the look's posterior draws. Before the run "
            "that is compared with fitting the same futures afresh, and if they disagree every future is "
            "refitted.",
        ),
    ]
