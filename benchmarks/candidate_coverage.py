"""The bias, standard error and coverage of each kind of propensity candidate, as a Markdown table.

Each candidate's score is right unless its name says otherwise. The effect on the treated varies with `x1`,
but not where a candidate trims or has a caliper, so that leaving people out does not change the truth.
"""

import tempfile

import calibrant

REPLICATES = 2000
TERMS = "x1 + x2 + x3"
BOOSTED = {
    "learner": "GradientBoostingClassifier",
    "options": {"n_estimators": 20, "max_depth": 1, "learning_rate": 0.3},
    "folds": 2,
}
FOR_EVERYONE = {
    "entropy": {"method": "entropy"},
    "doubly robust": {"outcome": TERMS},
    "doubly robust, wrong score": {"fit": "x2", "outcome": TERMS},
    "doubly robust, wrong regression": {"outcome": "x2"},
    "1:1 matching": {"match": {}},
    "1:1 matching, `se: fixed`": {"match": {}, "se": "fixed"},
    "5 strata": {"strata": 5},
    "10 strata": {"strata": 10},
    "logistic in 5 folds": {"folds": 5},
    "boosted": BOOSTED,
    "boosted and doubly robust": BOOSTED | {"outcome": TERMS},
}
FOR_SOME = {
    "1:2 matching in a caliper": {"match": {"ratio": 2, "caliper": 0.2}},
    "trimmed": {"trim": [0.1, 0.9]},
}
CENSORED = {
    "censoring": {"censoring": "x1 + a"},
    "censoring and doubly robust": {"censoring": "x1 + a", "outcome": TERMS},
}


def study(candidates: dict, effect: str, censored: bool) -> dict:
    generate = {
        "x1": "normal(0, 1)",
        "x2": "normal(0, 1)",
        "x3": "bernoulli(0.4)",
        "a": "bernoulli(expit(-1.2 + 0.5*x1 + 0.4*x2 - 0.4*x3))",
        "y": f"normal(a*({effect}) + 1.5*x1 - x2 + x3, 1)",
        "lost": "bernoulli(expit(-1 + 0.6*x1 - 0.7*a))",
    }
    return {
        "seed": 1,
        "scenarios": {"n": 1000},
        "generate": generate,
        "missing": {"y": "lost"} if censored else {},
        "estimands": {"effect": {"definition": "E(y, a=1, given=a) - E(y, a=0, given=a)"}},
        "weighting": {
            "treatment": "a",
            "target": "att",
            "candidates": {name: {"fit": TERMS} | candidate for name, candidate in candidates.items()},
        },
    }


def show(candidates: dict, effect: str, censored: bool = False) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = {"replicates": REPLICATES, "workers": 1, "report": False, "progress": False}
        summary = calibrant.run(study(candidates, effect, censored), folder, **options).summary
    figures = summary.query("quantity == 'effect' and subset == 'all'").set_index(["analysis", "measure"])
    for name in candidates:
        cells = [
            figures["value"][name, measure] for measure in ("bias", "empirical_se", "model_se", "coverage")
        ]
        print(f"| {name} | {' | '.join(f'{cell:.3f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    show(FOR_EVERYONE, "1 + x1")
    show(FOR_SOME, "1")
    show(CENSORED, "1 + x1", censored=True)
