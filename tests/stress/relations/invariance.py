"""The answer does not depend on how a study is spelt, or on the unit of its outcome.

Both spellings run on common random numbers, so they see the same trials and are compared trial by trial.
"""

import random
from dataclasses import replace

import numpy as np

from stress.generator import rewriting
from stress.generator.populations import UNITS
from stress.generator.studies import study_of
from stress.internals import FirstTrial
from stress.workspace import NothingToCompare, require

ROUNDING = 2e-5  # in posterior SDs: the conjugate engine's quantiles are exact to 1e-6 in probability
# A sampled answer has its own error. This many times the error of the mean covers a median's too.
ERRORS = 9
SAMPLED_SD_ERROR = 0.25  # relative; a converged fit has an effective sample size of at least 400
POWER_OF_UNIT = {"mse": 2} | dict.fromkeys(
    ["truth", "mean", "median", "bias", "empirical_se", "model_se", "rmse", "median_absolute_error", "width"],
    1,
)


def _positions(design):
    return random.Random(design.seed).sample(range(10_000), 4)


def literal_as_scenario_value(design, workspace):
    study = study_of(replace(design, common_numbers=True))
    _compare_runs(
        workspace, study, rewriting.with_named_literals(study, _positions(design), "scenarios", "moved")
    )


def split_line(design, workspace):
    study = study_of(replace(design, common_numbers=True))
    _compare_runs(workspace, study, rewriting.with_split_lines(study, _positions(design)))


def other_names(design, workspace):
    """Drawn lines keep their names in a run. In a fit to given data, every name changes."""
    study = study_of(replace(design, common_numbers=True))
    names = rewriting.new_names(study, design.seed, drawn_too=False)
    _compare_runs(workspace, study, rewriting.renamed(study, names), names=names)

    if design.structure == "course":  # its data file needs a cut-off and a state
        return
    columns = FirstTrial(study).columns
    if any(column.shape[1] > 1 for column in columns.values()):
        return
    names = rewriting.new_names(study, design.seed, drawn_too=True)
    renamed_columns = {names[name]: column for name, column in columns.items()}
    first = workspace.fit(study, columns)
    second = workspace.fit(rewriting.renamed(study, names), renamed_columns, "renamed")
    for (analysis, quantity, measure), estimate in first.items():
        if _has_own_random_numbers(study, analysis):
            continue
        if measure == "estimate" and first[analysis, "converged", "value"] == 1:
            new_name = rewriting.respelt(quantity, names)
            error = np.hypot(
                first.get((analysis, quantity, "mcse"), 0), second.get((analysis, new_name, "mcse"), 0)
            )
            other = second[analysis, new_name, measure]
            require(
                abs(estimate - other) <= ROUNDING * first[analysis, quantity, "se"] + ERRORS * error,
                f"`fit` estimates {quantity} as {estimate}, and as {other} under other names",
            )


def other_unit(design, workspace):
    design = replace(design, common_numbers=True)
    rescaled = replace(design, unit=1.0 if design.unit != 1 else UNITS[design.seed % len(UNITS)])
    factor = rescaled.effect_unit / design.effect_unit
    _compare_runs(workspace, study_of(design), study_of(rescaled), factor=factor)


def _compare_runs(workspace, study, variant, names=None, factor=1.0):
    """`names` maps the study's names to the variant's, whose estimands are `factor` times as large."""
    first, second = workspace.run(study), workspace.run(variant, "variant")
    original_names = {new: old for old, new in (names or {}).items()}
    # Futures and integrated truths have random numbers of their own, which a new spelling may change.
    truths = first.table("truths")
    is_sampled = "predictive" in str(study) or bool((truths["method"] == "integrated").any())
    compared = 0
    for cell, other_cell in zip(first.manifest.cells, second.manifest.cells, strict=True):
        if _has_own_random_numbers(study, cell.analysis):
            is_sampled = True
            continue
        rows = first.rows(cell.scenario, cell.analysis)
        others = second.rows(other_cell.scenario, other_cell.analysis)
        others = others.rename(columns=lambda name: rewriting.respelt(name, original_names))
        has_error = any((table.filter(regex=r"\.error$") > 0).any(axis=None) for table in (rows, others))
        is_sampled = is_sampled or has_error
        compared += _compare_rows(rows, others, factor, is_sampled)
    _compare_summaries(first, second, study, original_names, factor, is_sampled)
    if not compared:
        raise NothingToCompare("no trial was fitted under both spellings")


def _has_own_random_numbers(study, analysis):
    """Whether it is a candidate that is held at a simulated limit, or whose rows are shuffled into folds."""
    candidate = study.get("weighting", {}).get("candidates", {}).get(analysis, {})
    return not candidate.keys().isdisjoint(["refit", "folds", "learner"])


def _compare_rows(rows, others, factor, is_sampled):
    """Compare the estimates of each trial that ended alike, and return how many there are."""
    alike = (rows["status"] == "ok") & (others["status"] == "ok")
    statuses = f"{list(rows['status'])} against {list(others['status'])}: {set(others['reason'])}"
    require(((rows["status"] == "failed") == (others["status"] == "failed")).all(), f"fits fail: {statuses}")
    if "sample_size" in rows:
        alike &= rows["sample_size"] == others["sample_size"]
    require(is_sampled or (rows["status"] == others["status"]).all(), f"the statuses differ: {statuses}")
    rows, others = rows[alike], others[alike]
    for column in rows.filter(regex=r"\.estimate$"):
        name = column.removesuffix(".estimate")
        sd = rows[f"{name}.se"]
        error = np.hypot(
            rows.get(f"{name}.error", 0 * sd), others.get(f"{name}.error", 0 * sd) / factor
        ).fillna(0)
        allowed = {
            "estimate": ROUNDING * sd + ERRORS * error,
            "se": np.where(error > 0, SAMPLED_SD_ERROR, ROUNDING) * sd + ERRORS * error,
        }
        for part, tolerance in allowed.items():
            ours, theirs = rows[f"{name}.{part}"], others[f"{name}.{part}"] / factor
            wrong = ((ours - theirs).abs() > tolerance) | (ours.isna() != theirs.isna())
            require(
                not wrong.any(), f"{name}.{part}: {ours[wrong].to_dict()} against {theirs[wrong].to_dict()}"
            )
    return len(rows)


def _figures(results, original_names):
    positions = {scenario.label: position for position, scenario in enumerate(results.manifest.scenarios)}
    figures = {}
    for row in results.summary[
        ["scenario", "analysis", "quantity", "measure", "subset", "value", "exact"]
    ].itertuples():
        quantity, subset = (rewriting.respelt(text, original_names) for text in (row.quantity, row.subset))
        figures[positions[row.scenario], row.analysis, quantity, row.measure, subset] = row
    return figures


def _compare_summaries(first, second, study, original_names, factor, is_sampled):
    """Exact figures always agree. Simulated ones do too, unless a fit or a truth has random error."""
    ours, theirs = _figures(first, {}), _figures(second, original_names)
    require(
        is_sampled or ours.keys() == theirs.keys(), f"only one has {sorted(ours.keys() ^ theirs.keys())[:5]}"
    )
    widths = [row.value for key, row in ours.items() if key[2:] == ("effect", "width", "all")]
    for key in sorted(ours.keys() & theirs.keys()):
        _, _, quantity, measure, _ = key
        if measure == "population":
            continue
        power = POWER_OF_UNIT.get(measure, 0) if quantity.split("[")[0] in study["estimands"] else 0
        for column in ["exact"] if is_sampled else ["exact", "value"]:
            expected, value = getattr(ours[key], column), getattr(theirs[key], column) / factor**power
            tolerance = 1e-4 * (abs(expected) + np.nanmax([0, *widths]) ** power)
            require(
                not abs(value - expected) > tolerance, f"the {column} of {key} is {expected} against {value}"
            )
    if not is_sampled:
        verdicts = [list(results.requirements["verdict"]) for results in (first, second)]
        same_basis = first.requirements["exact"].isna().equals(second.requirements["exact"].isna())
        require(verdicts[0] == verdicts[1] or not same_basis, f"the verdicts differ: {verdicts}")
