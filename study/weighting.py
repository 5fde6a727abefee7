"""What a propensity candidate is, and the names of the quantities that it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .errors import mistake
from .formulas import Design
from .language.expression import (
    Call,
    Name,
    Node,
)
from .rules import Term
from .schema import Weighting
from .weighted_estimands import Mean

type Kind = Literal["oracle", "fitted", "limit", "stated"]

ORACLE = "oracle"
FLAGGED, UNFLAGGED = "flagged: ", "not flagged: "  # each flag's subsets, in which estimates are summarised
PER_TERM = ("smd", "mean_treated", "mean_control", "ks", "variance_ratio")
PER_TREATMENT = ("max_smd", "n_treated", "n_control", "ess_treated", "ess_control", "min_score", "max_score",
                 "extreme_scores", "outside_support", "score_error")  # fmt: skip
OF_THE_WEIGHTS = ("max_smd", "max_weight", "mean_weight", "weight_q95", "weight_q99", "truncated")
PER_PARTICIPANT = ("score", "true_score")
BUILT_IN = {*PER_TERM, *PER_TREATMENT, *OF_THE_WEIGHTS, *PER_PARTICIPANT, "weight"}


@dataclass(frozen=True)
class TreatmentModel:
    """One treatment. Its score is the `logit` that is given, or else is fitted on `design`.

    `truth` is the true logit, and `suffix` tells this treatment's quantities from another's.
    """

    treatment: str
    suffix: str
    balance: Design
    truth: Node | None
    design: Design | None = None
    logit: Node | None = None
    numerator: Design | None = None


@dataclass(frozen=True)
class CandidateSpec:
    """All that decides one candidate's weights, diagnostics and estimates.

    `steps` has a model for each treatment, and `rows` selects those who are analysed. `means` holds the
    weighted means of each estimand's definition.
    """

    name: str
    kind: Kind
    settings: Weighting
    rows: Node | None
    steps: tuple[TreatmentModel, ...]
    truncate: tuple[float, float] | None = None
    fixed_se: bool = False
    means: Mapping[str, Mapping[Call, Mean]] = field(default_factory=dict)
    diagnostics: Mapping[str, Node] = field(default_factory=dict)
    flags: Mapping[str, Node] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        """What the weights and the balance read from the data."""
        nodes: list[Node] = []
        for step in self.steps:
            nodes += [Name(step.treatment), *([step.logit] if step.logit else [])]
            for columns in (step.balance, step.design, step.numerator):
                nodes += (columns or {}).values()
        return nodes

    @property
    def truths(self) -> list[Node]:
        """The true logits, which real data lack."""
        return [step.truth for step in self.steps if step.truth]

    @property
    def outcomes(self) -> list[Node]:
        """What the estimates read besides."""
        means = [mean for of_estimand in self.means.values() for mean in of_estimand.values()]
        return [node for mean in means for node in (mean.outcome, *mean.among)]


@dataclass(frozen=True)
class Reported(Term):
    """A flag or a diagnostic that a decision or a subset reads. It comes with the weights."""

    @property
    def function(self) -> str:
        return "weighting"


def formula_for(formulas: str | Mapping[str, str], treatment: str, treatments: list[str]) -> str:
    """One treatment's formula. A single formula serves every treatment."""
    if isinstance(formulas, str):
        return formulas
    if formulas.keys() != set(treatments):
        raise mistake(
            "the formulas do not match the treatments", f"give one for each of: {', '.join(treatments)}"
        )
    return formulas[treatment]
