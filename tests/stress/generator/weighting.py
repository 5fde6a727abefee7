"""A study that compares propensity models."""

import math

from stress.generator.outcomes import location_and_scale, number, true_likelihood, write_covariates

GIVEN = {"ate": "", "att": ", given=arm", "atc": ", given=1 - arm", "overlap": ", given=chance*(1 - chance)"}
# The candidates that serve only some targets.
TARGETS = {"matched": ("att", "atc")} | dict.fromkeys(
    ["entropy", "stratified", "doubly_robust"], ("ate", "att", "atc")
)


def write_weighting(design, study):
    generate = study["generate"]
    generate["z"] = "normal(0, 1)"
    columns = ["z", *write_covariates(design, generate)]
    slope = 0.6 / math.sqrt(len(columns))
    terms = ["z", "x"] if "x" in generate else list(columns)
    logit = " + ".join(f"{number(slope)}*{column}" for column in columns)
    if design.groups > 1:
        generate["site"] = f"categorical([{', '.join([f'1/{design.groups}'] * design.groups)}])"
        logit += " + 0.3*(site % 2)"
        terms.append("C(site)")
    generate["chance"] = f"expit({logit} - 0.4)"
    generate["arm"] = "bernoulli(chance)"
    _, scale = location_and_scale(design)
    generate["y"] = true_likelihood(design, ["tau*arm", f"{number(scale / 2)}*z"])

    given = GIVEN[design.target]
    study["estimands"] = {"effect": {"definition": f"E(y, arm=1{given}) - E(y, arm=0{given})"}}
    if design.family == "normal":
        study["estimands"]["effect"]["truth"] = "tau"
    formula = " + ".join(terms)
    rival = {
        "omitted": {"fit": " + ".join(terms[1:]) or "1"},
        "spline": {"fit": " + ".join(["bs(z, df=4)", *terms[1:]])},
        "interaction": {"fit": f"z * {terms[-1]} + I(z^2)" if len(terms) > 1 else "poly(z, 2)"},
        "stabilised": {"fit": formula, "numerator": "1", "truncate": [0.02, 0.98]},
        "limit": {"fit": "z", "refit": False},
        "stated": {"probability": "expit(0.5*z - 0.4)"},
        "entropy": {"fit": formula, "method": "entropy"},
        "matched": {"fit": formula, "match": {"ratio": 1 + design.seed % 2, "caliper": 0.5}},
        "stratified": {"fit": formula, "strata": 3},
        "trimmed": {"fit": formula, "trim": [0.1, 0.9] if design.seed % 2 else "treated"},
        "doubly_robust": {"fit": formula, "outcome": "z"},
        "cross_fitted": {"fit": formula, "folds": 3},
        "learner": {"fit": formula, "learner": "GaussianNB"},
    }[design.candidate if design.target in TARGETS.get(design.candidate, GIVEN) else "omitted"]
    study["weighting"] = {
        "treatment": "arm",
        "target": design.target,
        "sd": design.smd_denominator,
        "balance": f"{formula} + I(z^2)",
        "candidates": {"full": {"fit": formula}, "rival": rival},
        "diagnostics": {"tiny": "count(score < 0.1)"},
        "flags": {"imbalance": "max_smd > 0.1", "lopsided": "abs(smd[z]) > 0.05"},
    }
    del study["analyses"]
