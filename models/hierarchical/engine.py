"""The hierarchical engine: each distinct data set is fitted once, and its answers are kept.

A fit's random numbers are named by its data, and not by its replicate. So its draws, and every answer made
from them, are the same whether they are made afresh or found among those kept.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from cachetools import LRUCache

from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.language.expression import Node, calls, names, text
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.rules import SUMMARIES
from ..batch import Batch
from ..compiled.target import ProgramTarget
from ..compiled.verify import check_density
from ..engine import FitInfo, Seeds
from ..importance import ERROR_RUNS, WeightedFit
from ..posterior import Description, Draws
from .labels import exchangeable_labels, is_by_element
from .marginal import Layout, Marginal
from .sampling import Size, sample_posterior
from .structure import Hierarchy

# The draws of the shared parameters where none, one or more of them are reported, and the draws in all where
# an
# effect is. They make a mean, an interval's end and a probability as accurate as NUTS's default 4,000 do.
POINTS, DRAWS_OF_EFFECTS = (256, 512, 1024), 2048
FEW_SHARED = (
    3  # Sobol points gain less in more dimensions, so even one reported parameter then takes the most
)
MOST_KEPT = 20_000  # data sets; each takes some 2 kB
MOST_KEPT_ANSWERS = 16  # for one data set, since a question that reads a true value never comes twice

type Answer = tuple[Array, ...]  # each with the elements of a vector along its last axis


@dataclass
class _Record:
    """All that is kept of one data set's fit. `trouble` is why NUTS must take over, if it must."""

    trouble: FitProblem | None
    diagnostics: dict[str, float]
    has_draws: bool
    answers: dict[Hashable, Array] = field(default_factory=dict)


@dataclass
class _DataSet:
    """A data set of the batch at hand, with its groups in the standard order. `fit` is made when needed.

    `trial` is the first replicate that has it.
    """

    slots: dict[str, Array]
    trial: Batch
    digest: str
    fit: WeightedFit | FitProblem | None = None


@dataclass(frozen=True)
class _Replicate:
    """A replicate's data set and its record. `ranks` gives its groups' places in the standard order."""

    data_set: _DataSet
    record: _Record
    ranks: Array | None


class HierarchicalEngine:
    """`effort` multiplies the number of draws. A fit that fails a check is reported as not converged."""

    def __init__(self, resolved: ResolvedAnalysis, hierarchy: Hierarchy, effort: int = 1) -> None:
        assert resolved.program
        self.program = resolved.program
        self._target, self._is_verified = ProgramTarget(self.program), False
        self._records: LRUCache[str, _Record] = LRUCache(MOST_KEPT)
        vectors = frozenset(name for name in hierarchy.effects if self.program.priors[name].size)
        self.labels = exchangeable_labels(self._target.slots, vectors)

        asked = [term.argument for term in resolved.terms.values() if term.function in ("P", *SUMMARIES)]
        reads = [self.program.parameters_in(resolved.expression(x)) for x in (*asked, *resolved.estimands)]
        self._layout = Layout.of(self.program, hierarchy, [name for read in reads for name in sorted(read)])
        self._size = _size(self._layout, reads, effort)

    def fit(self, batch: Batch, seeds: Seeds) -> tuple["HierarchicalPosterior", FitInfo]:
        info = FitInfo(diagnostics={name: np.full(len(batch), np.nan) for name in ("pareto_k", "ess")})
        data_sets: dict[str, _DataSet] = {}
        replicates = {}
        for position in range(len(batch)):
            data_set, ranks = self._standardised(batch, position)
            data_set = data_sets.setdefault(data_set.digest, data_set)
            record = self._record(data_set)
            if record.trouble:
                info.unconverged[position] = record.trouble
            if record.has_draws:
                replicates[position] = _Replicate(data_set, record, ranks)
            for name, value in record.diagnostics.items():
                info.diagnostics[name][position] = value
        return HierarchicalPosterior(self, batch, replicates), info

    def sample(self, data_set: _DataSet) -> WeightedFit | FitProblem:
        """The draws of a data set, or why there are none."""
        if data_set.fit is None:
            loaded = self._target.load_slots(data_set.slots)
            if not self._is_verified:
                check_density(loaded)
                self._is_verified = True
            with np.errstate(all="ignore"):
                marginal = Marginal(self._layout, loaded, data_set.trial)
                rng = Seeds((data_set.digest, self._size.points)).generator()
                data_set.fit = sample_posterior(marginal, self._size, rng)
        return data_set.fit

    def _standardised(self, batch: Batch, position: int) -> tuple[_DataSet, Array | None]:
        slots, ranks = self._target.slots.data(batch, position), None
        if self.labels:
            slots, ranks = self.labels.standardised(slots)
        digest = hashlib.blake2b(repr([value.shape for value in slots.values()]).encode(), digest_size=16)
        for value in slots.values():
            digest.update(value.tobytes())
        return _DataSet(slots, batch.take(slice(position, position + 1)), digest.hexdigest()), ranks

    def _record(self, data_set: _DataSet) -> _Record:
        if data_set.digest not in self._records:
            fit = self.sample(data_set)
            self._records[data_set.digest] = (
                _Record(fit, {}, has_draws=False)
                if isinstance(fit, FitProblem)
                else _Record(fit.trouble, fit.diagnostics, has_draws=True)
            )
        return self._records[data_set.digest]


def _size(layout: Layout, reads: list[set[str]], effort: int) -> Size:
    """The draws for questions that read these parameters. With no question, they are for predictions."""
    effects = layout.hierarchy.effects
    of_shared = [read for read in reads if read.isdisjoint(effects)]
    reported = sum(len(layout.places[name]) for name in set().union(*of_shared))
    points = POINTS[min(reported, len(POINTS) - 1)] if reads else POINTS[-1]
    if reported and len(layout.shared) > FEW_SHARED:
        points = POINTS[-1]
    is_of_shared_alone = bool(reads) and len(of_shared) == len(reads)
    return Size(points * effort, copies=1 if is_of_shared_alone else DRAWS_OF_EFFECTS // points)


@dataclass(frozen=True)
class HierarchicalPosterior:
    """The posteriors of a batch. Those positions that `replicates` lacks have no draws, and are blank."""

    engine: HierarchicalEngine
    batch: Batch
    replicates: Mapping[int, _Replicate]
    _made: dict[tuple[int, bool], Draws] = field(default_factory=dict, init=False, repr=False)

    @property
    def parts(self) -> Iterator[tuple[Array, Draws]]:
        """Each replicate's position and draws, in the form of `Stacked.parts`."""
        for position in self.replicates:
            yield np.array([position]), self._draws(position, in_own_order=True)

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        def answer(draws: Draws) -> Answer:
            summary = draws.describe(node, levels)
            return summary.mean, summary.sd, summary.error, summary.unreliable, *summary.quantiles

        mean, sd, error, unreliable, *quantiles = self._answers(node, tuple(levels), answer, 4 + len(levels))
        return Description(mean, sd, np.stack(quantiles), error, unreliable)

    def probability(self, condition: Node) -> tuple[Array, Array]:
        probability, error = self._answers(condition, None, lambda draws: draws.probability(condition), 2)
        return probability, error

    def _answers(self, node: Node, levels: Hashable, answer: Callable[[Draws], Answer], parts: int) -> Array:
        """The parts of each replicate's answer to one question, as `(part, replicate, vector)`.

        An answer is kept under all that it depends on besides the data set. If the expression treats all
        groups alike, it is worked out in the standard order and then put in the replicate's own.
        """
        labels, question = self.engine.labels, (text(node), levels)
        read = sorted(names(node) - self.engine.program.priors.keys())
        values = [self.batch.values[name] for name in read]
        reads_rows = not self.batch.columns.isdisjoint(read) or calls(node, *OVER_PARTICIPANTS)
        can_be_kept = not reads_rows and all(value.dtype != object for value in values)
        reads_groups = labels is not None and not names(node).isdisjoint(labels.effects)
        is_symmetric = reads_groups and can_be_kept and self._treats_groups_alike(node, values)

        answers = {}
        for position, replicate in self.replicates.items():
            in_own_order = reads_groups and not is_symmetric and replicate.ranks is not None
            kept = replicate.record.answers if can_be_kept else {}
            key = (
                question,
                np.asarray(replicate.ranks).tobytes() if in_own_order else None,
                *(value[position % len(value)].astype(float).tobytes() for value in values if can_be_kept),
            )
            if key not in kept:
                if len(kept) >= MOST_KEPT_ANSWERS:
                    del kept[next(iter(kept))]
                kept[key] = np.concatenate(answer(self._draws(position, in_own_order)))
            is_reordered = is_symmetric and replicate.ranks is not None
            answers[position] = kept[key][:, replicate.ranks] if is_reordered else kept[key]

        width = max((figures.shape[1] for figures in answers.values()), default=1)
        joined = np.full((parts, len(self.batch), width), np.nan)
        for position, figures in answers.items():
            joined[:, position] = figures
        return joined

    def _treats_groups_alike(self, node: Node, values: list[Array]) -> bool:
        """Whether an expression goes element by element, and has no vector in it but the groups' effects."""
        program, labels = self.engine.program, self.engine.labels
        assert labels
        others = program.parameters_in(node) - labels.effects
        return (
            is_by_element(node)
            and not any(program.priors[name].size for name in others)
            and all(value.shape[-1] == 1 for value in values)
        )

    def _draws(self, position: int, in_own_order: bool) -> Draws:
        """One replicate's draws, with the groups in its own order or else in the standard one."""
        if (position, in_own_order) not in self._made:
            replicate, labels = self.replicates[position], self.engine.labels
            fit = self.engine.sample(replicate.data_set)
            assert isinstance(fit, WeightedFit)
            parameters = {name: value[None] for name, value in fit.parameters.items()}
            if in_own_order and labels and replicate.ranks is not None:
                parameters |= {name: parameters[name][..., replicate.ranks] for name in labels.effects}
            data = self.batch.take(slice(position, position + 1))
            self._made[position, in_own_order] = Draws(data, parameters, fit.weights[None], ERROR_RUNS)
        return self._made[position, in_own_order]
