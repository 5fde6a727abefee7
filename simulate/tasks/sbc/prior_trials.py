"""Trials drawn from a model's own lines: parameters from its priors, outcomes from its likelihoods.

The study's trial supplies the covariates, the analysed rows and the censoring times. It knows nothing of
the parameters drawn here, so holding it fixed leaves prior times likelihood as their exact posterior.
"""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from ....models.batch import Batch
from ....models.engine import Seeds
from ....study.errors import mistake
from ....study.language.expression import Call, Name, Node, Number, calls, names
from ....study.language.functions import OVER_PARTICIPANTS, Array
from ....study.language.shapes import ValueShape
from ....study.program import Likelihood, Prior, Program
from ...data.draw import draw_line
from ...data.streams import Independent

MOST_TRIES = 2000
TRUE = "true "  # a trial holds the drawn value of a quantity under its name, with this before it


class PriorTrials:
    """`program` is the model to fit to these trials: it reads drawn data wherever it had observations.

    `columns` names those of the drawn data that vary by participant.
    """

    def __init__(self, program: Program, trials: Batch) -> None:
        """Raise an InputError, which names the line, if the model describes no way to generate data."""
        self._original = program
        self._made: dict[str, ValueShape] = {}
        likelihoods = []
        for line in program.likelihoods:
            if line.distribution.function == "cox":
                raise mistake(f"`{line.name}` has a partial likelihood, `cox`, which generates no data")
            weights = np.where(trials.mask, trials.evaluate(line.weight or Number(1)), 1)
            if not np.isin(weights, (0, 1)).all():
                raise mistake(f"`{line.name}` has a `weight=`, and a likelihood to a power generates no data")
            observed = line.observed if _column(line) else Name(f"drawn {line.name}")
            event = line.event and Name(f"drawn event of {line.name}")
            self._made |= dict.fromkeys(names(observed, event), line.axes)
            likelihoods.append(replace(line, observed=observed, event=event))
        self.program = replace(program, likelihoods=likelihoods, inputs={**program.inputs, **self._made})
        self.columns = {name for name, axes in self._made.items() if axes.rows}
        self._order = _drawing_order(program)

    def draw(self, trial: Batch, seeds: Seeds) -> tuple[dict[str, Array], dict[str, Array]]:
        """A trial's outcomes drawn anew, and the parameters behind them.

        The model gives no density to parameters at which a likelihood does not exist, such as a probability
        above 1 or cutpoints out of order, so those are drawn again.
        """
        # Rows that are not analysed may hold blanks. They borrow the first analysed row's values.
        rows = np.where(trial.mask[0, :, 0], np.arange(trial.n), trial.mask.argmax())
        known = {name: x[:, rows] if name in trial.columns else x for name, x in trial.values.items()}
        for attempt in range(MOST_TRIES):
            try:
                values = self._values(trial, dict(known), Independent(seeds.child(attempt)))
                return {x: values[x] for x in self._made}, {x: values[x] for x in self.program.priors}
            except ValueError as error:
                reason = str(error).splitlines()[0]
        raise mistake(f"none of {MOST_TRIES:,} draws from the priors could generate data: {reason}")

    def _values(self, trial: Batch, values: dict[str, Array], noise: Independent) -> dict[str, Array]:
        def drawn(name: str, distribution: Call, axes: ValueShape) -> Array:
            if axes.rows and not trial.mask.any():
                return np.full((1, trial.n, axes.size or 1), np.nan)
            size = (("size", Number(axes.size or 1)),)
            sized = Call(distribution.function, distribution.args, distribution.keywords + size)
            return draw_line(name, sized, values, noise, 1, trial.n if axes.rows else 1, trial.mask)

        for name, prior in self.program.priors.items():
            value = drawn(name, prior.distribution, ValueShape(size=prior.size))
            values[name] = np.sort(value) if self._sorts(prior, values) else value
        for position in self._order:
            old, new = self._original.likelihoods[position], self.program.likelihoods[position]
            outcome = drawn(f"likelihood {position}", new.distribution, new.axes)
            if old.event:
                assert isinstance(new.event, Name)
                limit = _censoring_times(trial, old.observed, old.event, old.axes)
                outcome, values[new.event.id] = np.minimum(outcome, limit), (outcome <= limit).astype(float)
            assert isinstance(new.observed, Name)
            values[new.observed.id] = outcome
        return values

    def _sorts(self, prior: Prior, values: Mapping[str, Array]) -> bool:
        """Cutpoints with one distribution: sorting them is the same as drawing until they are in order."""
        lines = (line.distribution for line in self.program.likelihoods)
        cutpoints = [call.args[1] for line in lines for call in calls(line, "ordered_logistic")]
        alike = all(values[name].shape[-1] == 1 for name in names(prior.distribution))
        return Name(prior.name) in cutpoints and alike and not calls(prior.distribution, "list")


def _column(line: Likelihood) -> str | None:
    """The data column that a likelihood describes, if it is one as it stands."""
    return line.observed.id if isinstance(line.observed, Name) and line.axes.rows else None


def _drawing_order(program: Program) -> list[int]:
    """The likelihoods, each after those whose outcomes it reads."""
    columns = {name for name, axes in program.inputs.items() if axes.rows}
    makers: dict[str, int] = {}
    for position, line in enumerate(program.likelihoods):
        if (column := _column(line)) and makers.setdefault(column, position) != position:
            raise mistake(f"`{column}` has two likelihoods, so neither alone generates it")
        for prior in program.priors.values():
            if read := names(prior.distribution) & names(line.observed) & columns:
                raise mistake(f"the prior `{prior.name}` reads the outcome `{min(read)}`")
        for summary in calls(line.distribution, *OVER_PARTICIPANTS):
            if read := names(summary) & names(line.observed):
                raise mistake(f"the likelihood `{line.name}` reads its own outcome `{min(read)}`")
    needs = {
        position: {makers[name] for name in names(line.distribution, line.weight) & makers.keys()}
        for position, line in enumerate(program.likelihoods)
    }
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        name = program.likelihoods[error.args[1][0]].name
        raise mistake(f"the likelihood `{name}` reads its own outcome, directly or through another") from None


def _censoring_times(trial: Batch, time: Node, event: Node, axes: ValueShape) -> Array:
    """Those that the study's trial shows. Whoever had an event there is followed to its longest time."""
    times = trial.evaluate(time)
    longest = np.where(trial.mask, times, -np.inf).max(1, keepdims=True) if axes.rows else np.inf
    return np.where(trial.evaluate(event) == 0, times, longest)
