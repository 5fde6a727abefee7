"""A scenario, fully resolved and picklable: all that a worker needs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from calibrant.models.conjugate.recognise import ConjugateModel
from calibrant.models.engine import Seeds
from calibrant.models.usercode import UserCode
from calibrant.simulate.data.supplied import Supplied
from calibrant.study.analysis import ResolvedAnalysis
from calibrant.study.language.functions import Array
from calibrant.study.resolve import ResolvedScenario
from calibrant.study.schema import Study
from calibrant.study.weighting import CandidateSpec

type Kind = Literal["model", "pymc", "python", "oracle", "fitted", "limit", "stated"]

JUDGING = {"flags", "diagnostics"}  # the keys of `weighting` that change no weight


@dataclass(frozen=True)
class AnalysisPlan:
    """One analysis in one scenario, with the engine that fits it and the reason for that engine.

    `fingerprints` names each thing that decides the fits, apart from the data. Unless it `escalates`, a
    fit gets neither more draws nor another engine.
    """

    resolved: ResolvedAnalysis
    kind: Kind
    engine: str
    why: str
    fingerprints: Mapping[str, str]
    form: ConjugateModel | None = None
    code: UserCode | None = None
    escalates: bool = True
    scheme: CandidateSpec | None = None

    @property
    def name(self) -> str:
        return self.resolved.name

    @property
    def candidate(self) -> CandidateSpec:
        """How a cell that is a propensity candidate weights."""
        assert self.scheme
        return self.scheme

    @cached_property
    def model_key(self) -> str:
        """The same for cells that can share an engine."""
        planned = self.resolved
        return fingerprint(
            [dict(self.fingerprints), repr(planned.program), repr(planned.estimands), [*planned.terms]]
        )


@dataclass(frozen=True)
class ScenarioPlan:
    """`truths` holds those that are the same in every replicate, each with shape `(vector,)`."""

    study: Study
    resolved: ResolvedScenario
    analyses: Mapping[str, AnalysisPlan]
    supplied: Supplied = field(default_factory=Supplied)
    truths: Mapping[str, Array] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.resolved.scenario.label

    @property
    def data_seeds(self) -> Seeds:
        shared = self.study.random_numbers == "common"
        return Seeds((self.study.seed or 0, "data", "" if shared else self.resolved.scenario.identity))

    def fit_seeds(self, cell: AnalysisPlan) -> Seeds:
        return Seeds((self.study.seed or 0, "fit", self.resolved.scenario.identity, cell.name))

    def key(self, cell: AnalysisPlan) -> str:
        """What a cell's stored rows are filed under. Rows from another model can never share it."""
        return fingerprint([self.resolved.scenario.identity, cell.name, dict(cell.fingerprints)])

    def rules(self, cell: AnalysisPlan) -> str:
        """A fingerprint of the looks, then one of all else in a row that needs no new fit to change."""
        planned = cell.resolved
        predicts = any(term.function == "predictive" for term in planned.terms.values())
        course = [repr(planned.looks), repr(planned.decisions) if predicts else ""]
        judging = [cell.scheme.settings.model_dump(mode="json", include=JUDGING)] if cell.scheme else []
        return fingerprint(course, 6) + fingerprint([repr([*planned.rules]), self.label, *judging], 6)


def fingerprint(value: Any, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]
