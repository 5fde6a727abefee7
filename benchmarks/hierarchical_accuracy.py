"""The hierarchical engine and a default NUTS fit, against the exact posterior or very long chains.

Each row gives the fits accepted, then root mean square errors, the engine's before NUTS's: of the mean and of
the interval's ends in posterior SDs, and of a probability. No fit is refined. NUTS gets the form that the
audit gives it, and the long chains have 100,000 draws, whose own error is part of those figures.
Give parts of names to run only those models.
"""

import sys
from dataclasses import replace

import numpy as np
from hierarchical_models import CASES, Case, exact_posterior

from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight.audit import by_nuts
from calibrant.simulate.preflight.courses import with_settings
from calibrant.simulate.trial.loop import fit_stage
from calibrant.study.schema import Sampler

DATA_SETS = 6
LONG = Sampler(draws=25_000, target_accept=0.95)


def figures(fits, case: Case) -> dict[str, np.ndarray]:
    """Each estimand's mean, SD, interval and probability, as `(figure, data set, element)`."""
    (probability,) = (values.value for values in fits.terms.values())
    return {
        name: np.array(
            [
                part.estimate,
                part.se,
                part.low,
                part.high,
                probability if name == case.above[0] else part.se * np.nan,
            ]
        )
        for name, part in fits.estimates.items()
    }


def errors(fitted: dict, exact: dict, accepted: np.ndarray) -> list[float]:
    """The root mean square errors of the mean, the ends and the probability. Each estimand counts alike."""
    squares = []
    for name, right in exact.items():
        mean, _, low, high, probability = ((fitted[name] - right)[:, accepted] ** 2) / np.array(
            [*[right[1, accepted] ** 2] * 4, np.ones_like(right[1, accepted])]
        )
        squares.append([mean.mean(), (low.mean() + high.mean()) / 2, probability.mean()])
    return np.sqrt(np.nanmean(squares, axis=0)).tolist()


def measure(name: str, case: Case) -> str:
    _, (plan,) = make_plans(case.study())
    analysis, trials = replace(plan.analyses["model"], escalates=False), first_replicates(plan, DATA_SETS)
    assert analysis.engine == "hierarchical"
    stage = analysis.resolved.stages[-1]
    ours, (default, _) = fit_stage(plan, analysis, stage, trials), by_nuts(plan, analysis, stage, trials)
    if case.grid:
        posteriors = [exact_posterior(case, trials.data(position)) for position in range(DATA_SETS)]
        exact = {key: np.stack([posterior[key] for posterior in posteriors], 1) for key in posteriors[0]}
    else:
        exact = figures(by_nuts(plan, with_settings(analysis, sampler=LONG), stage, trials)[0], case)
    pairs = zip(
        *(errors(figures(fits, case), exact, ours.converged) for fits in (ours, default)), strict=True
    )
    cells = [name, "exact" if case.grid else "long chains", f"{ours.converged.sum()} of {DATA_SETS}"]
    cells += [f"{engine:.4f}, {sampler:.4f}" for engine, sampler in pairs]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for name, case in CASES.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            print(measure(name, case), flush=True)
