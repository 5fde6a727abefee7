"""A scikit-learn classifier, or the user's own, as the model of a propensity score."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..study.errors import mistake, placed, suggest
from ..study.language.functions import Array
from .usercode import UserCode, seed_globals, user_code


@dataclass(frozen=True)
class Classifier:
    """A class of scikit-learn, or the user's `code` that returns a classifier, with its keyword arguments."""

    options: Mapping[str, Any]
    kind: type | None = None
    code: UserCode | None = None

    def probabilities(self, features: Array, treated: Array, scored: Array, seed: int) -> tuple[Array, bool]:
        """Fit `treated` on `features`. Return the scores of the rows `scored`, and whether it converged."""
        from sklearn import config_context
        from sklearn.exceptions import ConvergenceWarning

        with (
            warnings.catch_warnings(record=True) as raised,
            config_context(assume_finite=self.code is None, skip_parameter_validation=self.code is None),
        ):
            warnings.simplefilter("always", ConvergenceWarning)
            classifier = self._new(seed)
            classifier.fit(features, treated)
            chances = np.asarray(classifier.predict_proba(scored), float)
        if chances.shape != (len(scored), 2):
            raise TypeError("`predict_proba` must give a row for each participant, and a column for each arm")
        return chances[:, 1], not any(issubclass(warning.category, ConvergenceWarning) for warning in raised)

    def _new(self, seed: int) -> Any:
        """An unfitted classifier, in which every `random_state` that the study leaves open is `seed`."""
        from sklearn.base import clone

        if self.kind:
            is_open = self._takes_a_seed and self.options.get("random_state") is None
            return self.kind(**{**self.options, **({"random_state": seed} if is_open else {})})
        assert self.code
        seed_globals(seed)
        classifier = clone(self.code.function(**self.options), safe=False)
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict_proba")):
            raise TypeError(f"`{self.code.name}` must return a classifier with `fit` and `predict_proba`")
        settings = classifier.get_params() if hasattr(classifier, "get_params") else {}
        unseeded = [key for key, value in settings.items() if key.endswith("random_state") and value is None]
        return classifier.set_params(**dict.fromkeys(unseeded, seed)) if unseeded else classifier

    @cached_property
    def _takes_a_seed(self) -> bool:
        assert self.kind
        return "random_state" in inspect.signature(self.kind).parameters


def classifier_for(
    learner: str | Callable[..., Any] | UserCode,
    options: Mapping[str, Any],
    folder: Path,
    where: tuple[str, ...],
) -> Classifier:
    """The classifier that the candidate at `where` names. A wrong name or option is refused at its key."""
    options = {key: _as_python(value) for key, value in options.items()}
    with placed(*where, "learner"):
        if not isinstance(learner, str) or ".py:" in learner:
            code = user_code(learner, folder)
            try:
                inspect.signature(code.function).bind(**options)
            except TypeError as error:
                hint = "it is called with the candidate's `options`, and returns an unfitted classifier"
                raise mistake(f"`{code.name}` cannot be called ({error})", hint) from None
            return Classifier(options, code=code)
        kinds = _classifiers()
        if learner not in kinds:
            raise mistake(f"`{learner}` is not a classifier of scikit-learn", suggest(learner, kinds))
        kind, parameters = kinds[learner], inspect.signature(kinds[learner]).parameters
        if any(parameter.default is parameter.empty for parameter in parameters.values()):
            hint = "build it in a function, and write `learner: file.py:function`"
            raise mistake(f"`{learner}` is made of other classifiers", hint)
        for key in sorted(options.keys() - parameters.keys()):
            raise mistake(
                f"`{learner}` has no option `{key}`", suggest(key, parameters), (*where, "options", key)
            )
        classifier = kind(**options)
        try:
            classifier._validate_params()
        except ValueError as error:
            raise mistake(str(error), "correct the option", (*where, "options")) from None
        if not hasattr(classifier, "predict_proba"):
            hint = "choose a classifier, and options, that give `predict_proba`"
            raise mistake(f"`{learner}` gives no probabilities", hint)
        return Classifier(options, kind=kind)


def _as_python(value: Any) -> Any:
    """An option as Python spells it. A study keeps `null` and keys as text, as in `class_weight: {0: 2}`."""
    if isinstance(value, dict):
        return {int(key) if key.isdecimal() else key: _as_python(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_as_python(part) for part in value]
    return None if value in ("null", "None") else value


@cache
def _classifiers() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators(type_filter="classifier"))
