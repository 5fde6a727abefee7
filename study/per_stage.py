"""The values in a rule that depend on its stage, written out as numbers before it is checked."""

from dataclasses import dataclass

from .counting import Counting, Target
from .language.expression import Node, Number, names, substitute
from .language.shapes import Scope
from .schema import Analysis, Study


@dataclass(frozen=True)
class StageValues:
    """`counts` holds the counts of each entry of the analysis's `looks`, and `ends` its ways to end."""

    study: Study
    analysis: Analysis
    scope: Scope
    counting: Counting
    counts: list[list[float]]
    ends: tuple[Target, ...]
    n: int

    def varies(self, *nodes: Node) -> bool:
        """Whether any of these expressions differs from one look to the next."""
        return self._has_look and "look" in names(*nodes)

    def at_look(self, node: Node, position: int) -> Node:
        """Return the expression at the look with this position, counted from 0."""
        return substitute(node, {"look": Number(position)}) if self._has_look else node

    def at_the_end(self, node: Node) -> Node:
        """Return a decision, a subset or an output, which reads `look` as the number of looks planned."""
        return self.at_look(node, sum(map(len, self.counts)))

    @property
    def _has_look(self) -> bool:
        """Whether the study leaves the name `look` free."""
        return "look" not in self.scope.names and "look" not in (self.analysis.model or ())
