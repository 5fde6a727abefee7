"""Trials drawn from a user's own PyMC model, for simulation-based calibration.

Only the user's function knows how columns enter its model. So an observation is traced to the column that
equals it, and the model is built again on the drawn outcomes to see that nothing else in it has moved.
Equal draws do not show that: a censoring limit that is read from the outcome moves with it, and gives the
same draw again. The two models must also give the drawn parameters and outcomes the same joint density.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ....models.batch import Batch
from ....models.user_build import build
from ....models.user_data import as_columns
from ....models.usercode import UserCode, describe_exception
from ....study.errors import mistake
from ....study.language.functions import Array
from .prior_trials import MOST_TRIES, TRUE


def pymc_trial(code: UserCode, estimands: Sequence[str], trial: Batch, seed: int) -> dict[str, Array]:
    """A trial's outcome columns drawn anew, and as `true NAME` the parameters and estimands behind them."""
    columns = as_columns(trial, 0)
    first = _draw(code, estimands, columns, seed)
    expected = [*first.true.values(), *first.outcomes, *first.outcomes]
    sources = [[name for name, x in columns.items() if np.array_equal(x, seen)] for seen in first.observed]
    for names in product(*sources):
        drawn = {name: _as_column(x, trial) for name, x in zip(names, first.outcomes, strict=True)}
        again = _draw(code, estimands, as_columns(replace(trial, values={**trial.values, **drawn}), 0), seed)
        repeated = [*again.true.values(), *again.outcomes, *again.observed]
        draws_agree = len(repeated) == len(expected) and all(map(np.array_equal, repeated, expected))
        if draws_agree and np.isclose(again.log_density, first.log_density, rtol=1e-10, equal_nan=True):
            return drawn | {TRUE + name: x.reshape(1, 1, -1).astype(float) for name, x in first.true.items()}
    raise mistake(
        "each `observed=` must be a column as it stands, which nothing else in the model reads, "
        "not even a limit of censoring or truncation"
    )


@dataclass(frozen=True)
class _Drawn:
    """For each observed variable, `outcomes` has a draw and `observed` the data that the model holds.

    `log_density` is the model's joint density of the drawn parameters and outcomes.
    """

    true: dict[str, Array]
    outcomes: list[Array]
    observed: list[Array]
    log_density: float


def _draw(code: UserCode, estimands: Sequence[str], columns: dict[str, Array], seed: int) -> _Drawn:
    """A transform such as `ordered` cuts a prior short, so a draw that it cannot give is made again."""
    import pymc as pm

    try:
        built = build(code, columns)
        model = built.model
        true = {name: built.variable(name) for name in [*(x.name for x in model.free_RVs), *estimands]}
        observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
        possible = pm.math.all([_possible(model, variable) for variable in model.free_RVs])
        outputs = [possible, *true.values(), *model.observed_RVs, *observed, *model.basic_RVs]
        function = pm.compile([], outputs, random_seed=seed, mode="FAST_COMPILE")
        with np.errstate(all="ignore"):
            drawn = next(
                (values for is_possible, *values in (function() for _ in range(MOST_TRIES)) if is_possible),
                None,
            )
            every = len(model.basic_RVs)
            log_density = _joint_log_density(model, drawn[-every:]) if drawn else np.nan
    except (Exception, SystemExit) as error:
        raise mistake(
            f"the model generates no data: {str(describe_exception(error)).splitlines()[0]}"
        ) from None
    if model.potentials or not observed:
        raise mistake("a model with a `pm.Potential`, or with nothing observed, generates no data")
    if drawn is None:
        raise mistake(f"none of {MOST_TRIES:,} draws from the priors lies within their transforms")
    values = drawn[:-every]
    count = len(observed)
    parameters = dict(zip(true, values, strict=False))
    return _Drawn(parameters, values[len(true) : -count], values[-count:], log_density)


def _joint_log_density(model: Any, draws: Sequence[Array]) -> float:
    """The model's log density, with no transforms, at a draw of each of its random variables."""
    import pymc as pm
    from pymc.logprob.basic import conditional_logp

    values = {variable: variable.type() for variable in model.basic_RVs}
    total = sum(term.sum() for term in conditional_logp(values).values())
    function = pm.compile([*values.values()], total, mode="FAST_COMPILE", on_unused_input="ignore")
    return float(function(*draws))


def _possible(model: Any, variable: Any) -> Any:
    import pytensor.tensor as pt

    if (transform := model.rvs_to_transforms[variable]) is None:
        return pt.constant(True)
    inputs = variable.owner.inputs
    return pt.allclose(transform.backward(transform.forward(variable, *inputs), *inputs), variable)


def _as_column(outcome: Array, trial: Batch) -> Array:
    """The analysed participants' outcomes as a column of the whole trial."""
    column = np.full((1, trial.n, outcome.shape[1] if outcome.ndim > 1 else 1), np.nan)
    column[trial.mask[..., 0]] = outcome.reshape(-1, column.shape[-1])
    return column
