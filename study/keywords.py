"""The `Study` that users see: its keys as keyword arguments, which `help()` and an editor explain."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from . import schema
from .load import StudyLike
from .load import load as load_study

type Expression = str | float | Sequence[str | float]
type Lines = Mapping[str, Expression]
type Keys = Mapping[str, Any]


class Study(schema.Study):
    """A simulation study: how trials are generated, what is true in them, and how they are analysed.

    Each keyword is the key of the same name in a study file, and docs/study-file.md is the full reference. An
    expression is text, such as "normal(tau*arm, 1)". Malformed input raises `InputError` here, and the rest
    is checked by `calibrant.check` or `calibrant.run`.

    >>> def generate(values, rng):
    ...     return {"y": rng.normal(values["mu"], 1, size=30)}
    >>> def sample_mean(data):
    ...     return {"mean": {"estimate": data.y.mean(), "se": data.y.sem()}}
    >>> study = Study(
    ...     seed=1,
    ...     scenarios={"mu": [0, 0.5]},
    ...     generate=generate,
    ...     estimands={"mean": "mu"},
    ...     analyses={"sample mean": sample_mean},
    ...     decisions={"success": "low(mean) > 0"},
    ... )

    Parameters
    ----------
    seed
        Decides every random number. Everything but `fit` needs one.
    replicates
        Trials per scenario, by default 1000; or a target, as {"mcse": 0.01, "at_most": 10000}.
    scenarios
        The levels of each value, as {"n": 100, "tau": [0, 0.5], "errors": ["normal", "skewed"]}. Every
        combination is a scenario, and a list of such grids joins them. A generator needs no `n`.
    generate
        A function `(values, rng)` that returns a DataFrame of any length, or the pair `(data, truths)`.
        `values` holds the scenario's values and the parameters. Or an expression for each column, as
        {"arm": "allocate(1, 1)", "y": "normal(tau*arm, 1)"}.
    estimands
        The true value of each thing that is estimated: an expression, a dict with "truth", "definition" and
        "units", or {} if the generator returns it. A name may be that of a model's variable, such as
        "1|g_sigma" or "beta[1]".
    analyses
        Each analysis by name. It may be a function of a DataFrame that returns a `pm.Model`, a `bambi.Model`,
        a DataTree of draws, or estimates as {"effect": {"estimate": ..., "se": ...}}. A function that takes
        `seed` or `rng` as well is given one for each fit. For settings give a dict, such as
        {"function": f, "engine": "nuts", "estimands": ["effect"]}, or {"model": {...}} in the study language.
    decisions
        Conditions whose rates are reported, as {"success": "P(effect > 0) > 0.975"}. They may read `P()`,
        `estimate()`, `se()`, `low()` and `high()`. Put a name such as `1|g_sigma` in backticks.
    outputs
        Numbers with no truth that are taken where each trial ends, as {"events": "count(died)"}.
    subsets
        Conditions that pick the replicates among which every figure is given again.
    require
        Limits that the design must meet, as {"quantity": "success", "measure": "rate", "at_most": 0.025}.
    combine
        Contrasts and averages of figures across scenarios.
    parameters
        Expressions that are evaluated once per trial, as {"u": "normal(0, 1, size=8)"}.
    missing
        For a column, the condition under which analyses see a blank.
    cohort
        A data file that supplies columns. Its rows are resampled if the scenario has an `n`.
    columns
        Columns that are derived from those of a data file.
    blank
        A data file's codes for a blank, in every column or by column.
    fits
        Regressions that are fitted once to the cohort, as {"risk": "death ~ age + sex"}.
    priors
        Priors that are fitted once to historical data, and read as `prior(NAME)`.
    weighting
        The treatment, and the candidate propensity models to compare.
    looks
        Interim analyses and their stopping rules, as {"at": [50, 100], "success": "P(effect > 0) > 0.99"}.
    end
        When the trial ends, as {"at": 360, "counting": "died"}. By default that is at `n` participants.
    timing
        When participants enter, and when each of their values becomes known.
    state
        The starting values of what looks may update, such as the shares of an adaptive allocation.
    level
        Of every interval, by default 0.95.
    random_numbers
        Whether scenarios are "independent", the default, or share "common" random numbers.
    preflight
        Whether a failed pre-flight check should "stop" the run, the default, or only "warn".
    title
        Of the appendix.
    text
        Your own paragraphs for the appendix, under "objective", "scenarios", "priors" and "discussion".
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        replicates: int | Keys | None = None,
        scenarios: Keys | Sequence[Keys] | None = None,
        generate: Callable[..., Any] | Lines | str | None = None,
        estimands: Mapping[str, Expression | Keys] | None = None,
        analyses: Mapping[str, Callable[..., Any] | Keys | str] | None = None,
        decisions: Lines | None = None,
        outputs: Lines | None = None,
        subsets: Lines | None = None,
        require: Keys | Sequence[Keys] | None = None,
        combine: Mapping[str, Keys] | None = None,
        parameters: Lines | None = None,
        missing: Lines | None = None,
        cohort: str | PathLike[str] | None = None,
        columns: Lines | None = None,
        blank: Expression | Lines | None = None,
        fits: Mapping[str, str] | None = None,
        priors: Mapping[str, Keys] | None = None,
        weighting: Keys | None = None,
        looks: Keys | Sequence[Keys] | None = None,
        end: Keys | Sequence[Keys] | None = None,
        timing: Keys | None = None,
        state: Lines | None = None,
        level: float | None = None,
        random_numbers: Literal["independent", "common"] | None = None,
        preflight: Literal["stop", "warn"] | None = None,
        title: str | None = None,
        text: Mapping[str, str] | None = None,
    ) -> None:
        keywords = {key: value for key, value in locals().items() if key in schema.Study.model_fields}
        self.__setstate__(load_study(keywords).__getstate__())


def load(study: StudyLike) -> Study:
    """Return the study in a file or a dict, once its keys, types and expressions are well formed."""
    loaded = Study.__new__(Study)
    loaded.__setstate__(load_study(study).__getstate__())
    return loaded
