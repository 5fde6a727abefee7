"""The second run of a sampled study in a live session, after the SD of a prior was changed."""

import statistics
import tempfile
from collections.abc import Callable, Iterator

from timing import compared, cpu_seconds, show

import calibrant

REPLICATES, EDITS = 100, 3
TARGET_SECONDS = 3
COVARIATES = ("x1", "x2", "x3")
STUDY = {
    "seed": 2,
    "replicates": REPLICATES,
    "scenarios": {"n": 200},
    "generate": {
        "arm": "allocate(1, 1)",
        **dict.fromkeys(COVARIATES, "normal(0, 1)"),
        "y": "bernoulli(expit(-0.5 + 0.5*arm + 0.8*x1 - 0.4*x2))",
    },
    "estimands": {"effect": 0.5},
    "decisions": {"success": "P(effect > 0) > 0.975"},
}


def as_lines(sd: float) -> dict:
    priors = {"a": "normal(0, 2.5)", "effect": f"normal(0, {sd})", "b": "normal(0, 2.5, size=3)"}
    return {"model": priors | {"y": "bernoulli(expit(a + effect*arm + total(b*[x1, x2, x3])))"}}


def as_function(sd: float) -> dict:
    def logistic(data: dict) -> object:
        import pymc as pm

        with pm.Model() as model:
            columns = {name: pm.Data(name, data[name]) for name in ("arm", *COVARIATES)}
            eta = pm.Normal("a", 0, 2.5) + pm.Normal("effect", 0, sd) * columns["arm"]
            slopes = pm.Normal("b", 0, 2.5, shape=len(COVARIATES))
            eta += sum(slopes[position] * columns[name] for position, name in enumerate(COVARIATES))
            pm.Bernoulli("y", logit_p=eta, observed=pm.Data("outcome", data["y"]))
        return model

    return {"pymc": logistic}


def second_run(analysis: Callable[[float], dict]) -> float:
    """The median CPU seconds of a run after an edit, with its checks and its appendix."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for edit in range(1 + EDITS):
            study = STUDY | {"analyses": {"main": analysis(2.1 + edit / 10)}}
            began = cpu_seconds()
            calibrant.run(study, folder, refit=True, workers=1, progress=False)
            times.append(cpu_seconds() - began)
    return statistics.median(times[1:])


def measure() -> Iterator[dict]:
    for label, analysis in {"`model:` lines": as_lines, "a PyMC function": as_function}.items():
        path = f"{REPLICATES} logistic fits after a prior is edited, as {label}"
        yield compared(path, "three seconds", second_run(analysis), TARGET_SECONDS, 1)


if __name__ == "__main__":
    show(measure())
