"""The keys of a study file, and the type of each."""

from .analysis import DEFAULT_SAMPLER, Analysis, Convergence, History, Sampler, SamplerSettings
from .design import End, Look, Steps, Stop, Timing
from .study import Combination, Estimand, Precision, Requirement, Study, json_schema
from .values import Section
from .weighting import Candidate, Match, Weighting

__all__ = [
    "DEFAULT_SAMPLER",
    "Analysis",
    "Candidate",
    "Combination",
    "Convergence",
    "End",
    "Estimand",
    "History",
    "Look",
    "Match",
    "Precision",
    "Requirement",
    "Sampler",
    "SamplerSettings",
    "Section",
    "Steps",
    "Stop",
    "Study",
    "Timing",
    "Weighting",
    "json_schema",
]
