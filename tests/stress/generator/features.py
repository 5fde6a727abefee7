"""What can be added to a study of any structure. Each function writes one feature into the study."""

import copy

from stress.generator.families import FAMILIES, number
from stress.generator.outcomes import with_keywords
from stress.generator.rewriting import is_drawn, parse, unparse

EARLY_THRESHOLD = 0.97
PREDICTIVE_LIMIT = 0.1
FUTILITY = {
    "below": "P(effect > 0) < 0.5",
    "at_most": "P(effect > 0) <= 0.5",
    "estimate": "estimate(effect) < 0",
    "predictive": f"predictive(success) < {PREDICTIVE_LIMIT}",
}
WITHOUT_A_POSTERIOR = {"success": "z(effect) > 1.9", "futility": "estimate(effect) < 0"}
# The priors that each structure needs, and its spelling in the likelihood.
CORRELATIONS = {
    "known": ({}, "[[1, 0.4, 0.4], [0.4, 1, 0.4], [0.4, 0.4, 1]]"),
    "ar1": ({"rho": "uniform(-1, 1)"}, "ar1(rho)"),
    "exchangeable": ({"rho": "beta(2, 2)"}, "exchangeable(rho)"),
    "unstructured": ({"corr": "lkj(2, size=3)"}, "corr"),
}


def _analysed(study):
    """The part of the study that takes `rows:`."""
    return study["weighting"] if "weighting" in study else study["analyses"]["planned"]


def _add_to_likelihood(study, **keywords):
    model = study["analyses"]["planned"]["model"]
    model["y"] = with_keywords(model["y"], **keywords)


def is_repeated(design):
    elementwise = design.family not in ("categorical", "ordered_logistic", "piecewise_exponential")
    alone = design.missing == "none" and not design.is_censored and design.futility != "predictive"
    return design.repeated and elementwise and alone and design.structure != "weighting"


def repeated_outcome(design, study):
    if is_repeated(design):
        study["generate"]["y"] = with_keywords(study["generate"]["y"], size=2)


def correlated_visits(design, study):
    """Three visits with a trend, of which some are blank, in place of one normal outcome."""
    if design.correlation == "none":
        return
    generate, analysis = study["generate"], study["analyses"]["planned"]
    model, trend = analysis["model"], f"[0, {number(design.unit / 2)}, {number(design.unit)}]"
    priors, correlation = CORRELATIONS[design.correlation]
    for lines, stated in ((generate, "exchangeable(0.4)"), (model, correlation)):
        mean, sd = map(unparse, parse(lines.pop("y")).body.args)
        lines |= priors if lines is model else {}
        lines["y"] = f"multi_normal({mean} + {trend}, {sd}, {stated})"
    generate["skipped"] = "bernoulli(0.15, size=3)"
    study["missing"] = {"y": "skipped" if design.seed % 2 else "cumulative(skipped) - skipped > 0"}


def censoring(design, study):
    if design.is_censored:
        generate = study["generate"]
        generate["onset"] = generate.pop("y")
        generate["follow_up"] = f"uniform({number(design.unit / 2)}, {number(4 * design.unit)})"
        generate["y"] = "minimum(onset, follow_up)"
        generate["seen"] = "onset <= follow_up"
        _add_to_likelihood(study, event="seen")


def likelihood_weights(design, study):
    if design.structure == "weighting" or design.weights == "none":
        return
    if design.weights == "column":
        study["generate"]["w"] = "0.5 * categorical([0.1, 0.3, 0.4, 0.2])"
    _add_to_likelihood(study, weight="w" if design.weights == "column" else 0.5)


def selected_rows(design, study):
    conditions = []
    if design.rows:
        study["generate"]["eligible"] = "bernoulli(0.85)"
        conditions.append("eligible == 1")
    if design.missing != "none":
        chance = "0.15"
        if design.missing == "by_outcome":
            has_unit = FAMILIES[design.family].scaling != "none"
            chance = f"0.1 + 0.15*(y > {number(0.6 * (design.unit if has_unit else 1))})"
        study["generate"]["lost"] = f"bernoulli({chance})"
        study["missing"] = {"y": "lost"}
        conditions.append("not missing(y)")
    if conditions:
        _analysed(study)["rows"] = " and ".join(conditions)


def fit_settings(design, study):
    study["level"] = design.level
    if design.reml:
        _analysed(study).update(estimator="maximum_likelihood")
    elif design.structure != "weighting":
        _analysed(study).update(estimator=design.estimator, engine=design.engine)


def second_analysis(design, study):
    """The same model with the other point estimate, and its own decision."""
    if design.second_analysis and design.structure != "weighting":
        other = copy.deepcopy(study["analyses"]["planned"])
        other["estimator"] = "median" if design.estimator == "mean" else "mean"
        other["decisions"] = {"success": "P(effect > 0) > 0.8"}
        study["analyses"]["other"] = other


def decisions(design, study):
    study["scenarios"]["threshold"] = design.threshold
    success = "P(effect > 0) > threshold"
    if design.structure == "weighting" or design.reml:
        success = "estimate(effect) > 2 * threshold * se(effect)"
    study["decisions"] = {"success": success}
    if design.more_decisions:
        study["decisions"]["large"] = f"success and estimate(effect) > {number(0.3137 * design.effect_unit)}"
        study["decisions"]["clear"] = "low(effect) > 0 or high(effect) < 0"
        if "p" in study["estimands"]:
            study["decisions"]["go"] = f"P(p > {number(0.3 * design.effect_unit)}) > 0.8"
            study["decisions"]["any_go"] = "any(go)"


def looks(design, study):
    if not design.looks or design.structure == "weighting":
        return
    stops = {"success": f"P(effect > 0) > {EARLY_THRESHOLD}"}
    if design.futility != "none":
        stops["futility"] = FUTILITY[design.futility]
    if design.reml:
        stops = {name: WITHOUT_A_POSTERIOR[name] for name in stops}
    if design.explicit_stops or design.more_decisions:
        endings = {"success": "conclude", "futility": "abandon"}
        stops = {name: {"if": condition, "then": endings[name]} for name, condition in stops.items()}
    sizes = [f"{look}*n/{design.looks + 1}" for look in range(1, design.looks + 1)]
    study["looks"] = [{"at": sizes, **stops}]
    if design.is_censored:
        study["timing"] = {"delay": {"y": 0, "seen": 0}}


def clock(design, study):
    """Participants accrue, and the outcome comes later: as an event if it is a censored time."""
    if design.accrual == "none" or design.structure == "weighting":
        return
    generate, late = study["generate"], ("y", "seen", "onset", "follow_up", "lost", "skipped")
    at_entry = [name for name, line in generate.items() if is_drawn(parse(line)) and name not in late]
    study["timing"] = {"entry": "entry", "at_entry": at_entry}
    if design.is_censored and design.family != "normal" and design.missing == "none":
        study["timing"]["events"] = {"y": "seen"}
    else:
        study["timing"]["delay"] = {name: number(design.unit) for name in ("y", "seen") if name in generate}
    if design.correlation != "none":
        study["timing"]["delay"]["y"] = f"[{', '.join(number(visit * design.unit) for visit in (0.5, 1, 2))}]"
    generate["entry"] = f"accrue({number(design.n / (8 * design.unit))})"
    if design.looks and design.counting == "outcomes":
        study["looks"][0]["counting"] = "seen" if "events" in study["timing"] else "y"


def summaries(design, study):
    if design.subsets:
        study["subsets"] = {"winners": "success", "never": "count() < 0"}
    if design.requirements:
        study["require"] = [
            {"quantity": "success", "measure": "rate", "at_most": 0.4},
            {"quantity": "effect", "measure": "coverage", "at_least": 0.6, "where": "n > 0"},
        ]
    if design.combine and design.two_scenarios and not design.design_prior:
        study["combine"] = {"gain": {"contrast": "(tau > 0) - (tau == 0)"}, "overall": {"average": "1"}}


# In the order in which they are applied. A new key of the study file is one more function here.
FEATURES = [
    repeated_outcome,
    correlated_visits,
    censoring,
    likelihood_weights,
    selected_rows,
    fit_settings,
    second_analysis,
    decisions,
    looks,
    clock,
    summaries,
]
