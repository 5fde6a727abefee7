"""A data set with its groups in a standard order, so that those which differ only in their labels are one.

Groups are exchangeable if they have one prior and the model reads an effect only as `u[group]`. To renumber
the groups then renumbers their effects, and changes nothing else in the posterior.
"""

from dataclasses import dataclass

import numpy as np

from ...study.language.distributions import components
from ...study.language.expression import Call, Name, Node, Number, calls, is_call, names, rewrite
from ...study.language.functions import ACROSS_ELEMENTS, OVER_PARTICIPANTS, Array
from ...study.program import Program
from ..slots import Slots


def is_by_element(node: Node) -> bool:
    """Whether each element of an expression reads only the same element of the vectors in it."""
    return not calls(node, "index", "list", *ACROSS_ELEMENTS, *OVER_PARTICIPANTS)


@dataclass(frozen=True)
class Labels:
    """A model whose one likelihood picks among the `effects` by the slot `index`, and reads these `columns`.

    The groups are exchangeable in any data set in which each of the slots `numbers` is one number.
    """

    effects: frozenset[str]
    groups: int
    index: str
    columns: tuple[str, ...]
    numbers: tuple[str, ...]

    def standardised(self, data: dict[str, Array]) -> tuple[dict[str, Array], Array | None]:
        """The slots with the groups renumbered and the rows sorted, and the new number of each group.

        The groups are ranked by an arbitrary function of their own rows. Any order would be valid.
        """
        index = data[self.index]
        if any(data[name].shape[1] > 1 for name in (self.index, *self.numbers)):
            return data, None
        group = np.rint(index[:, 0]).astype(int)
        rows = np.hstack([data[name] for name in self.columns])
        keys = (rows * np.sqrt(np.arange(rows.shape[1]) + np.pi)).sum(axis=1)
        signatures = np.bincount(group, np.cos(keys), self.groups).round(9)
        ranks = signatures.argsort(kind="stable").argsort()
        order = np.lexsort((keys, ranks[group]))
        renumbered = {self.index: ranks[group[order], None].astype(float)}
        return data | {name: data[name][order] for name in self.columns} | renumbered, ranks


def exchangeable_labels(slots: Slots, vectors: frozenset[str]) -> Labels | None:
    """The model's labels, or None unless its `vectors` of effects are plainly exchangeable."""
    program = slots.program
    sizes = {program.priors[name].size for name in vectors}
    readers = [line for line in program.likelihoods if names(line.distribution) & vectors]
    if len(sizes) != 1 or len(readers) != 1 or not readers[0].axes.rows:
        return None
    line = readers[0]
    picks = [call for call in calls(line.distribution, "index") if names(call) & vectors]
    indices = {pick.args[1] for pick in picks}
    index = next(iter(indices), None)
    if len(indices) != 1 or not isinstance(index, Name) or not slots.varies(index.id):
        return None
    if any(names(_without(node, picks)) & {*vectors, index.id} for node in line.nodes):
        return None

    by_group = [pick.args[0] for pick in picks]
    by_group += [node for name in vectors for node in _arguments(program.priors[name].distribution)]
    others = names(*by_group) - vectors
    if index.id in others or not all(map(is_by_element, by_group)) or _has_vector(program, others):
        return None
    columns = [name for name in slots.names if slots.varies(name) and name in names(*line.nodes) - {index.id}]
    numbers = tuple(sorted(others - program.priors.keys()))
    return Labels(vectors, int(sizes.pop() or 1), index.id, tuple(columns), numbers)


def _without(node: Node, parts: list[Call]) -> Node:
    return rewrite(node, lambda part: Number(0) if part in parts else None)


def _arguments(prior: Call) -> list[Node]:
    """What a prior reads for each element. The weights of a mixture are the same for all."""
    if is_call(prior, "mixture"):
        return [node for part in components(prior) for node in _arguments(part)]
    return list(prior.children)


def _has_vector(program: Program, read: set[str]) -> bool:
    return any(program.priors[name].size for name in read & program.priors.keys())
