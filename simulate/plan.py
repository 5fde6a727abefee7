"""A scenario ready to simulate, with a method for each analysis. It is picklable, and all that a worker
needs.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..models.batch import Batch
from ..models.conjugate.recognise import ConjugateModel
from ..models.engine import Seeds
from ..models.usercode import UserCode
from ..results.columns import Columns
from ..results.fits import Fits
from ..results.manifest import ScoreSource
from ..results.records import Tables
from ..study.analysis import ResolvedAnalysis
from ..study.language.expression import Node
from ..study.language.functions import Array
from ..study.resolve import ResolvedScenario
from ..study.schema import Study
from ..study.stages import Stage
from .supplied import Supplied


@dataclass(frozen=True, kw_only=True)
class Traits:
    """All that the rest of a run may know of a method, so that nothing has to ask which kind it is."""

    kind: str  # as the manifest names it
    estimator: str  # likewise
    large_n: int  # participants in the pre-flight's one very large trial
    libraries: tuple[str, ...] = ()  # beyond NumPy and SciPy, those whose versions can change its rows
    section: tuple[str, ...] = ("analyses",)  # where the study file states it
    code: UserCode | None = None  # the user's function, which runs in a child process
    has_posterior: bool = False
    conjugate: ConjugateModel | None = None  # how its model is conjugate, whichever engine fits it
    closed_form: bool = False  # its posteriors are worked out from `conjugate`
    compiled: bool = False  # it works on a compiled PyMC model
    needs_audit: bool = False  # it must agree with NUTS before it is used
    deterministic: bool = False  # the same data give the same estimates on any machine
    weighted: bool = False  # it estimates population means by weighting
    scores: ScoreSource | None = None  # where its propensity scores come from, if it has any
    may_be_confounded: bool = False  # even a large trial can give its estimate the wrong sign
    reusable: bool = True  # its stored fits can be judged by changed decisions
    examines_data: bool = True  # its rows hold column means, against which failures are examined
    complete: bool = False  # its fits come with every term, predictions and summaries of the data included
    judging: tuple[Any, ...] = ()  # settings that change its rows but not its fits


@dataclass(frozen=True)
class Request:
    """What one stage of a trial asks of a method: the analysis's estimands, and the terms of the stage's
    rules.
    """

    plan: "ScenarioPlan"
    analysis: "AnalysisPlan"
    stage: Stage

    @property
    def seeds(self) -> Seeds:
        return self.plan.fit_seeds(self.analysis).child(self.stage.at)


@dataclass(frozen=True)
class Details:
    """What a method adds to the report on one real data set: named `figures`, and columns for each row."""

    figures: dict[str, float] = field(default_factory=dict)
    per_row: Columns = field(default_factory=dict)


class Method(ABC):
    """A kind of analysis: a batch of data sets in, their fits out."""

    @abstractmethod
    def traits(self, engine: str) -> Traits:
        """What the method is like under this engine."""

    @abstractmethod
    def fit(self, data: Batch, request: Request) -> Fits:
        """Fit each data set, whose mask marks who is analysed. No fit may depend on another in the batch."""

    def reads(self, analysis: "AnalysisPlan") -> list[Node]:
        """The expressions that must have no blanks among those analysed."""
        program = analysis.resolved.program
        return [node for likelihood in program.likelihoods for node in likelihood.nodes] if program else []

    def manifest_tables(self, plan: "ScenarioPlan", analysis: "AnalysisPlan") -> Tables:
        """What the method knows of the scenario without simulating it."""
        return Tables()

    def details(self, data: Batch) -> Details:
        """More about its fit to one real data set."""
        return Details()


@dataclass(frozen=True)
class AnalysisPlan:
    """One analysis in one scenario, with its method, the engine that does the work, and the reason for that
    engine.

    `fingerprints` names each thing that decides the fits, apart from the data. Unless it `escalates`, a
    fit gets neither more draws nor another engine.
    """

    resolved: ResolvedAnalysis
    method: Method
    engine: str
    why: str
    fingerprints: Mapping[str, str]
    escalates: bool = True
    refits_futures: bool = False  # reweighting failed its audit, so `predictive` fits every future afresh
    is_real: bool = False  # it analyses one real trial, whose predictions take many more futures
    candidate: "AnalysisPlan | None" = None  # the one that `weighting:` names, which is fitted first

    @property
    def name(self) -> str:
        return self.resolved.name

    def settled_as(self, audited: "AnalysisPlan") -> "AnalysisPlan":
        """The analysis with all that the audits settled for another plan of it."""
        return replace(self, engine=audited.engine, why=audited.why, refits_futures=audited.refits_futures)

    @cached_property
    def traits(self) -> Traits:
        traits = self.method.traits(self.engine)
        if self.candidate is None:
            return traits
        of_candidate = self.candidate.traits
        return replace(
            traits,
            large_n=min(traits.large_n, of_candidate.large_n),
            deterministic=traits.deterministic and of_candidate.deterministic,
            may_be_confounded=of_candidate.may_be_confounded,
            reusable=False,
        )

    @cached_property
    def model_key(self) -> str:
        """The same for analyses that can share an engine."""
        resolved = self.resolved
        return fingerprint(
            [dict(self.fingerprints), repr(resolved.program), repr(resolved.estimands), [*resolved.terms]]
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
    def rows(self) -> int:
        """About how many rows a trial has. A generator may return more than `n`, which may count clusters."""
        return max(self.resolved.n, self.supplied.generated_rows)

    @property
    def constants(self) -> Mapping[str, Array]:
        """The values that are the same in every trial."""
        return self.resolved.scope.constants

    def unstopped(self, analysis: AnalysisPlan) -> dict[str, Array]:
        """The constants, and each of the analysis's stopping rules as not having held."""
        stops = (rule.name for look in analysis.resolved.looks for rule in look.stops)
        return {**self.constants, **dict.fromkeys(stops, np.zeros((1, 1, 1)))}

    @property
    def data_seeds(self) -> Seeds:
        shared = self.study.random_numbers == "common"
        return Seeds((self.study.seed or 0, "data", "" if shared else self.resolved.scenario.identity))

    def fit_seeds(self, analysis: AnalysisPlan) -> Seeds:
        return Seeds((self.study.seed or 0, "fit", self.resolved.scenario.identity, analysis.name))

    def key(self, analysis: AnalysisPlan) -> str:
        """What an analysis's stored rows are filed under. Rows from another model can never share it."""
        return fingerprint([self.resolved.scenario.identity, analysis.name, dict(analysis.fingerprints)])

    def rules(self, analysis: AnalysisPlan) -> str:
        """A fingerprint of all that decides a trial's course, then one of all that needs no new fit to
        change.
        """
        judging = [repr([*analysis.resolved.rules]), self.label, *analysis.traits.judging]
        return fingerprint(self._course(analysis), 6) + fingerprint(judging, 6)

    def _course(self, analysis: AnalysisPlan) -> list[Any]:
        resolved = analysis.resolved
        if resolved.spec.follows:
            leader = self.analyses[resolved.spec.follows]
            return [self.key(leader), self._course(leader), leader.resolved.spec.time_limit]
        predicts = any(term.function == "predictive" for term in resolved.terms.values())
        looks = [(look.label, look.counting, look.updates, look.stops) for look in resolved.looks]
        predicted = repr([resolved.decisions, resolved.spec.predict_with]) if predicts else ""
        return [repr(looks), repr(resolved.stages[-1].ends), predicted]


def fingerprint(value: Any, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]
