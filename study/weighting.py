"""What a propensity candidate is, and the names of the quantities that it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from .censoring import CensoringModel
from .errors import mistake
from .formulas import Design
from .language.expression import (
    Call,
    Name,
    Node,
)
from .language.functions import Array
from .rules import Term
from .schema import Candidate, Match, Weighting
from .weighted_estimands import Mean

type Kind = Literal["oracle", "fitted", "limit", "stated"]

ORACLE = "oracle"
FLAGGED, UNFLAGGED = "flagged: ", "not flagged: "  # each flag's subsets, in which estimates are summarised
PER_TERM = ("smd", "mean_treated", "mean_control", "ks", "variance_ratio")
PER_TREATMENT = ("max_smd", "n_treated", "n_control", "ess_treated", "ess_control", "min_score", "max_score",
                 "extreme_scores", "outside_support", "score_error")  # fmt: skip
OF_THE_WEIGHTS = ("max_smd", "max_weight", "mean_weight", "weight_q95", "weight_q99", "truncated")
PER_PARTICIPANT = ("score", "true_score")
# The quantities that a candidate stores only if it has one of these keys, and what the others' flags read.
OF_THE_SELECTION = {
    "trimmed": (("trim",), 0.0),
    "unmatched": (("match",), 0.0),
    "target_kept": (("trim", "match"), 1.0),
    "without_outcome": (("censoring",), 0.0),
}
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

    @property
    def score_nodes(self) -> list[Node]:
        """What the score and the numerator read."""
        given = [self.logit] if self.logit else []
        return [*given, *(self.design or {}).values(), *(self.numerator or {}).values()]


class Learner(Protocol):
    """A classifier that gives the scores in place of the logistic regression."""

    def probabilities(self, features: Array, treated: Array, scored: Array, seed: int) -> tuple[Array, bool]:
        """Fit `treated` on `features`. Return the scores of the rows `scored`, and whether it converged."""
        ...


@dataclass(frozen=True)
class CandidateSpec:
    """All that decides one candidate's weights, diagnostics and estimates.

    `steps` has a model for each treatment, and `rows` selects those who are analysed. `means` holds the
    weighted means of each estimand's definition. `outcome` is the design of a doubly robust estimate, and
    `stream` names the random numbers of the folds and the learner.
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
    entropy: bool = False
    learner: Learner | None = None
    folds: int | None = None
    trim: tuple[float, float] | str | None = None
    match: Match | None = None
    strata: int | None = None
    censoring: CensoringModel | None = None
    outcome: Design | None = None
    stream: tuple[str | int, ...] = field(default=(), repr=False)

    @property
    def treats_alike_rows_alike(self) -> bool:
        """Whether participants with the same covariates and treatment always get the same weight."""
        return not (self.learner or self.folds or self.match or self.censoring)

    @property
    def score_nodes(self) -> list[Node]:
        """What the models behind the weights read, apart from what they predict."""
        nodes = [node for step in self.steps for node in step.score_nodes]
        if self.censoring and self.censoring.design:
            nodes += self.censoring.design.values()
        return nodes

    @property
    def nodes(self) -> list[Node]:
        """What the weights and the balance read from the data, apart from who has an outcome."""
        nodes = self.score_nodes
        for step in self.steps:
            nodes += [Name(step.treatment), *step.balance.values()]
        return nodes

    @property
    def truths(self) -> list[Node]:
        """The true logits, which real data lack."""
        return [step.truth for step in self.steps if step.truth]

    @property
    def all_means(self) -> list[Mean]:
        """The means of every estimand."""
        return [mean for of_estimand in self.means.values() for mean in of_estimand.values()]

    @property
    def outcomes(self) -> list[Node]:
        """What the means average."""
        return [mean.outcome for mean in self.all_means]

    @property
    def estimate_nodes(self) -> list[Node]:
        """What the estimates read, and nobody who is analysed may lack. A censored outcome may be blank."""
        subgroups = [node for mean in self.all_means for node in mean.among]
        return [*(() if self.censoring else self.outcomes), *subgroups, *(self.outcome or {}).values()]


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


def selection_quantities(candidate: Candidate | CandidateSpec) -> list[str]:
    """The quantities that count whom this candidate leaves out."""
    return [name for name, (keys, _) in OF_THE_SELECTION.items() if any(getattr(candidate, k) for k in keys)]
