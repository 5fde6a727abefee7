"""Where each true value falls in its posterior, in trials that are drawn from the prior.

If the posterior is right, the probability that it gives to values below the true one is uniform from 0 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....models.batch import Batch
from ....results.columns import Columns
from ....results.fits import Fits, concatenate
from ....study.language.expression import Call, Name, Number, text
from ....study.language.functions import Array
from ....study.language.shapes import ValueShape
from ....study.rules import Rule, Term
from ...methods.fitting import fit_whole
from ...plan import ScenarioPlan
from .prior_trials import TRUE
from .redrawing import Redrawn

THINNED = 99  # a sampled posterior is ranked as this many independent draws would rank it
# A vague gamma prior gives draws so small that arithmetic on them underflows. Those from 0 to this are tied.
UNDERFLOW = 1e-300
LOWER, UPPER = "lower end of ", "upper end of "  # of the values that are tied with a true one


@dataclass(frozen=True)
class Ranks:
    """Some replicates, how their fits went, and by label the figures of each quantity.

    `probabilities` are those of lying below the `truths`. They and the `ranks` are NaN where a fit failed.
    """

    replicates: Array
    fits: Fits
    truths: Columns
    probabilities: Columns
    ranks: Columns

    @classmethod
    def joined(cls, parts: Sequence["Ranks"]) -> "Ranks":
        """The replicates of all the parts, in their own order."""
        parts = sorted(parts, key=lambda part: part.replicates[0])
        labels = parts[0].ranks
        return cls(
            np.concatenate([part.replicates for part in parts]),
            concatenate([part.fits for part in parts]),
            {label: np.concatenate([part.truths[label] for part in parts]) for label in labels},
            {label: np.concatenate([part.probabilities[label] for part in parts]) for label in labels},
            {label: np.concatenate([part.ranks[label] for part in parts]) for label in labels},
        )

    def columns(self) -> Columns:
        """The columns of `sbc-ranks.csv`."""
        of_fits = self.fits.columns({})
        columns = {"replicate": self.replicates}
        columns |= {name: of_fits[name] for name in ("failed", "converged", "reason")}
        for label in self.ranks:
            columns[f"{label}.truth"] = self.truths[label]
            columns[f"{label}.probability"] = self.probabilities[label]
            columns[f"{label}.rank"] = self.ranks[label]
        return columns


def rank_truths(plan: ScenarioPlan, redrawn: Redrawn) -> Ranks:
    """Fit the trials, and rank the true value of each element of each quantity."""
    trials, quantities = _with_ties(redrawn), redrawn.quantities
    terms_below = {name: _against_truth(name, "<", LOWER, shape) for name, shape in quantities.items()}
    terms_up_to = {name: _against_truth(name, "<=", UPPER, shape) for name, shape in quantities.items()}
    terms = {text(term.node): term for name in quantities for term in (terms_below[name], terms_up_to[name])}
    fits = fit_whole(plan, redrawn.analysis, trials, [Rule("ranks", Number(1), terms, ValueShape())])

    seeds = plan.fit_seeds(redrawn.analysis).child("ranks")
    truths, probabilities, ranks = {}, {}, {}
    for name, shape in quantities.items():
        true = trials.per_replicate(Name(TRUE + name))
        below, error = _probability(fits, terms_below[name])
        up_to, _ = _probability(fits, terms_up_to[name])
        below = np.where(np.isfinite(true), below, np.nan)  # a truth that has overflowed has no rank
        for element, label in enumerate(shape.labels(name)):
            generators = (seeds.generator(label, replicate) for replicate in trials.replicates)
            truths[label], probabilities[label] = true[:, element], below[:, element]
            ranks[label] = np.array(
                list(map(_rank, generators, below[:, element], up_to[:, element], error[:, element]))
            )
    outcomes = Fits(fits.failed, fits.converged, fits.problems)
    return Ranks(trials.replicates, outcomes, truths, probabilities, ranks)


def _with_ties(redrawn: Redrawn) -> Batch:
    """The trials with the two ends of the values tied with each truth, which differ only if it is tiny."""
    ends = {}
    for name in redrawn.quantities:
        true = redrawn.trials.values[TRUE + name]
        is_tiny = (true >= 0) & (true < UNDERFLOW)
        ends[LOWER + name] = np.where(is_tiny, 0.0, true)
        ends[UPPER + name] = np.where(is_tiny, UNDERFLOW, true)
    return replace(redrawn.trials, values={**redrawn.trials.values, **ends})


def _against_truth(name: str, comparison: str, end: str, shape: ValueShape) -> Term:
    """The term P(quantity < its true value), or with another comparison, at one `end` of its ties."""
    return Term(Call("P", (Call(comparison, (Name(name), Name(end + name))),)), shape)


def _probability(fits: Fits, term: Term) -> tuple[Array, Array]:
    """A term's value and its Monte Carlo error, as `(replicate, vector)`. It is blank if no fit gave it."""
    shape = (len(fits), len(term.columns))
    if term not in fits.terms:
        return np.full(shape, np.nan), np.full(shape, np.nan)
    values = fits.terms[term]
    error = 0.0 if values.error is None else values.error
    return np.broadcast_to(values.value, shape), np.broadcast_to(error, shape)


def _rank(rng: np.random.Generator, below: float, up_to: float, error: float) -> float:
    """The randomised probability integral transform, p = P(< truth) + U P(= truth), with U uniform.

    It is uniform under a right posterior, even one with ties. A sampled posterior cannot tell how far beyond
    its last draw a truth lies, so its rank is (B + V) / (L + 1), where B is binomial(L, p), V is uniform and
    L is `THINNED`. That is uniform if p is.
    """
    probability = np.clip(below + rng.random() * (up_to - below), 0, 1)
    if np.isnan(probability) or error == 0:
        return float(probability)
    return float(rng.binomial(THINNED, probability) + rng.random()) / (THINNED + 1)
