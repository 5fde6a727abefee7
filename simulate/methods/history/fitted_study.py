"""A study whose histories are fitted, each once, with their mixtures in place of `prior(NAME)`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache

from ....results.manifest import UNFINISHED, read_manifest
from ....study.errors import InputError, placed
from ....study.fitted_prior import Component, FittedPrior, as_distribution
from ....study.histories import history_written_out, with_priors_written_out
from ....study.language.expression import Call
from ....study.load import load
from ....study.schema import History, Study
from ...plan import fingerprint
from .mixture import fitted_prior
from .posterior import history_posterior, plan_history

# Valid in every family. It stands for a mixture while the study is checked, and is never fitted.
STAND_IN = (Component(weight=0.5, parameters=(1, 2)), Component(weight=0.5, parameters=(2, 1)))

_fitted_in_this_process: LRUCache[str, FittedPrior] = LRUCache(32)


def with_histories[Planned](
    study: Study, plan: Callable[[Study], Planned], folder: Path | None = None
) -> tuple[Study, Planned]:
    """Return the study with its priors fitted, and what `plan` makes of it once they are written out.

    A fit takes seconds, so the whole study is first checked with stand-ins. A history is not fitted again if
    the study already holds its mixture, or if the run in `folder` does.
    """
    with study.source.locating():
        if not study.priors:
            return study, plan(with_priors_written_out(study, {}))
        if not all(history.fitted for history in study.priors.values()):
            _check_with_stand_ins(study, plan)
        stored = _stored_in(folder) if folder else []
        histories: dict[str, History] = {}
        mixtures: dict[str, Call] = {}
        for name, history in study.priors.items():
            fitted = _fit_once(name, history_written_out(name, history, mixtures), stored)
            histories[name] = history.model_copy(update={"fitted": fitted})
            mixtures[name] = as_distribution(history.family, fitted.components)
        study = study.model_copy(update={"priors": histories})
        return study, plan(with_priors_written_out(study, mixtures))


def _check_with_stand_ins(study: Study, plan: Callable[[Study], object]) -> None:
    """Raise the mistakes of the study, and then those of its histories."""
    stand_ins = {name: as_distribution(history.family, STAND_IN) for name, history in study.priors.items()}
    plan(with_priors_written_out(study, stand_ins))
    earlier: dict[str, Call] = {}
    for name, history in study.priors.items():
        plan_history(name, history_written_out(name, history, earlier))
        earlier[name] = stand_ins[name]


def _fit_once(name: str, history: History, stored: list[FittedPrior]) -> FittedPrior:
    """The mixture that the folder, the study or this process already has for a history; else a new fit."""
    stated = fingerprint(history.model_dump(mode="json", exclude={"fitted"}, exclude_defaults=True))
    for fitted in (*stored, history.fitted):
        if fitted and fitted == _sealed(fitted, stated):
            return fitted
    if stated not in _fitted_in_this_process:
        with placed("priors", name):
            fitted = fitted_prior(history, history_posterior(name, history))
        _fitted_in_this_process[stated] = _sealed(fitted, stated)
    return _fitted_in_this_process[stated]


def _sealed(fitted: FittedPrior, history: str) -> FittedPrior:
    """The record with a fingerprint of its history and its own numbers, which any edit breaks."""
    numbers = fitted.model_dump(mode="json", exclude={"fingerprint"})
    return fitted.model_copy(update={"fingerprint": fingerprint([history, numbers])})


def _stored_in(folder: Path) -> list[FittedPrior]:
    """The mixtures of the run in a folder, finished or not."""
    name = UNFINISHED if (folder / UNFINISHED).exists() else "manifest.json"
    with suppress(InputError):  # a new folder has no manifest, and the store reports one that is damaged
        histories = load(read_manifest(folder, name).study).priors.values()
        return [history.fitted for history in histories if history.fitted]
    return []
