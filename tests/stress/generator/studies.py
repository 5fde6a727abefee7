"""A design, written out as a study."""

from stress.generator.courses import write_course
from stress.generator.families import number
from stress.generator.features import FEATURES
from stress.generator.outcomes import EFFECT, location_and_scale, write_cells, write_regression
from stress.generator.rewriting import with_named_literals
from stress.generator.weighting import write_weighting

STRUCTURES = {"cells": write_cells, "regression": write_regression, "weighting": write_weighting}


def study_of(design):
    study = {
        "seed": design.seed,
        "replicates": design.replicates,
        "random_numbers": "common" if design.common_numbers else "independent",
        "scenarios": {"n": design.n},
        "parameters": {},
        "generate": {},
        "estimands": {"effect": {"truth": "tau"}},
        "analyses": {"planned": {"model": {}}},
    }
    _write_true_effect(design, study)
    if design.structure == "course":
        write_course(design, study)
    else:
        STRUCTURES[design.structure](design, study)
        for write in FEATURES:
            write(design, study)
    study = with_named_literals(study, design.from_scenarios, "scenarios", "given")
    study = with_named_literals(study, design.from_parameters, "parameters", "fixed")
    return {key: value for key, value in study.items() if value != {}}


def _write_true_effect(design, study):
    has_own_scale = design.structure in ("cells", "course")
    scale = design.effect_unit if has_own_scale else location_and_scale(design)[1]
    effect = float(number(EFFECT * scale))
    name = "typical" if design.design_prior else "tau"
    study["scenarios"][name] = [effect, 0] if design.two_scenarios else effect
    if design.design_prior:
        study["parameters"]["tau"] = f"uniform(typical, typical + {effect})"
