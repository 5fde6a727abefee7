"""Inverse-probability weighting as a method: one candidate's scores weight each data set."""

from dataclasses import dataclass

import numpy as np

from ....models.batch import Batch
from ....models.learner import Classifier
from ....results.fits import Fits
from ....results.records import Tables
from ....study.language.expression import Node
from ....study.weighting import CandidateSpec
from ...plan import AnalysisPlan, Details, Method, Request, ScenarioPlan, Traits
from .fitting import candidate_details, fit_candidate
from .population_limits import population_tables

JUDGING = {"flags", "diagnostics"}  # the keys of `weighting` that change no weight
LARGE_N = 100_000  # participants in the pre-flight's one very large trial
LARGE_N_OF_LEARNER = 5_000  # a learner's cost can grow with the square of the size, or faster


@dataclass(frozen=True)
class PropensityWeighting(Method):
    """Weighting by the scores of the oracle, or of one of the study's candidates."""

    candidate: CandidateSpec

    def traits(self, engine: str) -> Traits:
        learner = self.candidate.learner
        return Traits(
            kind=self.candidate.kind,
            estimator="weighted",
            large_n=LARGE_N_OF_LEARNER if learner else LARGE_N,
            code=learner.code if isinstance(learner, Classifier) else None,
            libraries=("scikit-learn", "formulaic"),
            section=("weighting", "candidates"),
            deterministic=learner is None,
            weighted=True,
            scores=self.candidate.kind,
            may_be_confounded=self.candidate.kind != "oracle",
            reusable=False,
            examines_data=False,
            judging=(self.candidate.settings.model_dump(mode="json", include=JUDGING),),
        )

    def fit(self, data: Batch, request: Request) -> Fits:
        fits = fit_candidate(request.plan.study, self.candidate, data, request.stage.terms)
        fits.engine = np.full(len(fits), request.analysis.engine, object)
        return fits

    def reads(self, analysis: AnalysisPlan) -> list[Node]:
        return [*self.candidate.nodes, *self.candidate.estimate_nodes]

    def manifest_tables(self, plan: ScenarioPlan, analysis: AnalysisPlan) -> Tables:
        return population_tables(plan, self.candidate)

    def details(self, data: Batch) -> Details:
        return candidate_details(self.candidate, data)
