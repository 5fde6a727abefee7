"""Seconds for a Goldilocks trial, and for a look that predicts under a sampler.

Every figure is CPU time on one core, and includes the pre-flight, storing and summarising.
"""

from pathlib import Path

import yaml
from timing import compared, example, our_run, show

BINARY_GOLDILOCKS = Path(__file__).parents[1] / "tests" / "studies" / "goldilocks.yaml"
PACKAGE_SECONDS = 0.32  # R's goldilocks package at 100 futures a look; it is not timed in this run
MOST_FITS_PER_LOOK = 5


def measure() -> list[dict]:
    survival = yaml.safe_load(example("goldilocks").read_text())
    del survival["analyses"]["fixed"]
    ours = our_run(survival, 500)[0]
    rows = [compared("Goldilocks, 300 patients, 8 looks", "goldilocks", ours, PACKAGE_SECONDS, 20)]

    sampled = yaml.safe_load(BINARY_GOLDILOCKS.read_text())
    sampled["analyses"]["plan"]["engine"] = "importance"
    del sampled["decisions"]["reversal"]
    one_look = {"at": 140, "futility": "predictive(success) < 0.05"}
    ordinary_fit = our_run(sampled | {"looks": []}, 2000)[0]
    predicting = our_run(sampled | {"looks": [one_look]}, 2000)[0]
    not_predicting = our_run(sampled | {"looks": [one_look | {"futility": "P(effect > 0) < 0.6"}]}, 2000)[0]
    path, prediction = "`predictive` by reweighting", predicting - not_predicting
    return [*rows, compared(path, "an ordinary fit", prediction, ordinary_fit, 1 / MOST_FITS_PER_LOOK)]


if __name__ == "__main__":
    show(measure())
