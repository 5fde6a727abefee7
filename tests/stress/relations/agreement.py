"""Engines agree with each other and with quadrature, and exact figures with an enumeration."""

import itertools
from dataclasses import replace

import numpy as np

from stress.generator.outcomes import EFFECT
from stress.generator.studies import study_of
from stress.internals import FirstTrial
from stress.reference.enumeration import operating_characteristics
from stress.reference.quadrature import marginals
from stress.workspace import NothingToCompare, require

ERRORS = 6  # Monte Carlo standard errors of the posterior mean
LEAST_ESS = 400  # of a converged fit, in the tails too


def _fit_effect(design, workspace, columns):
    """What `fit` says of the effect under the design's engine, or None if that did not converge."""
    fitted = workspace.fit(study_of(design), columns, design.engine)
    if fitted["planned", "converged", "value"] != 1:
        return None
    return {measure: value for (_, quantity, measure), value in fitted.items() if quantity == "effect"}


def _for_one_fit(design):
    """The design with a posterior mean to compare, and with data that a file can hold."""
    form = "listed" if design.covariate_form == "vector" else design.covariate_form
    return replace(
        design, estimator="mean", second_analysis=False, looks=0, repeated=False, covariate_form=form
    )


def engines(design, workspace):
    design = _for_one_fit(design)
    columns = FirstTrial(study_of(design)).columns
    fits = {
        engine: _fit_effect(replace(design, engine=engine), workspace, columns)
        for engine in ("auto", "importance", "nuts")
    }
    pairs = list(itertools.combinations([engine for engine, fit in fits.items() if fit], 2))
    if not pairs:
        raise NothingToCompare("fewer than two engines converged")
    for pair in pairs:
        first, second = (fits[engine] for engine in pair)
        error = np.hypot(first.get("mcse", 0), second.get("mcse", 0))
        message = f"{pair[0]} gives {first}, and {pair[1]} gives {second}"
        require(abs(first["estimate"] - second["estimate"]) <= ERRORS * error + 0.01 * first["se"], message)
        require(abs(first["se"] / second["se"] - 1) <= ERRORS / np.sqrt(LEAST_ESS), message)


def quadrature(design, workspace):
    """The mean, the SD, and the probability below each end of the interval."""
    design = _for_one_fit(design)
    study = study_of(design)
    trial = FirstTrial(study)
    fit = _fit_effect(design, workspace, trial.columns)
    if fit is None:
        raise NothingToCompare("the fit did not converge")
    model = study["analyses"]["planned"]["model"]
    fine, coarse = marginals(model, trial.data("planned"), "effect", design.effect_unit)
    grid_error = abs(fine.mean - coarse.mean) + abs(fine.sd - coarse.sd)
    if not grid_error < 0.01 * fine.sd:
        raise NothingToCompare("the quadrature did not settle")

    is_sampled = fit.get("mcse", 0) > 0
    message = f"`fit` gives {fit}, and quadrature a mean of {fine.mean} and an SD of {fine.sd}"
    allowed = 5 * grid_error + (0.01 if is_sampled else 1e-4) * fine.sd
    require(abs(fit["estimate"] - fine.mean) <= allowed + ERRORS * fit.get("mcse", 0), message)
    sd_error = fine.sd / np.sqrt(LEAST_ESS) if is_sampled else 0
    require(abs(fit["se"] - fine.sd) <= allowed + ERRORS * sd_error, message)
    tail = (1 - design.level) / 2
    tail_error = np.sqrt(tail * (1 - tail) / LEAST_ESS) if is_sampled else 0
    for end, probability in (("low", tail), ("high", 1 - tail)):
        below = fine.below(fit[end])
        allowed = 0.002 + 3 * abs(below - coarse.below(fit[end])) + ERRORS * tail_error
        require(abs(below - probability) <= allowed, f"{message}, with {below} below `{end}`")


def enumeration(design, workspace):
    results = workspace.run(study_of(design))
    summary = results.summary.query("subset == 'all'").set_index(["scenario", "quantity", "measure"])
    compared = 0
    for scenario, tau in zip(results.manifest.scenarios, [EFFECT, 0], strict=False):
        for (quantity, measure), expected in operating_characteristics(design, tau).items():
            row = summary.loc[scenario.label, quantity, measure]
            unit = design.effect_unit ** {"bias": 1, "mse": 2}.get(measure, 0)
            message = f"{quantity} {measure} in {scenario.label} is {expected * unit} by enumeration, against"
            if measure == "rate":
                error = np.sqrt(max(expected * (1 - expected), 0) / design.replicates)
                allowed = 5 * error + 3 / design.replicates  # the second term is for rates near 0 or 1
                require(abs(row["value"] - expected) <= allowed, f"{message} {row['value']} simulated")
            if not np.isnan(row["exact"]):
                compared += 1
                require(
                    abs(row["exact"] / unit - expected) <= 1e-6 * (1 + expected), f"{message} {row['exact']}"
                )
    if not compared:
        raise NothingToCompare("the run gave no exact value")
