"""Questions about the best or worst of several arms, recognised in a condition and set up for `ranking`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from ...study.language.expression import Call, Name, Node, is_call, names, rewrite
from ...study.language.functions import Array
from .families import Normal
from .linear import KnownScale, LinearForm
from .marginals import Mixture
from .ranking import Arms
from .unknown import UnknownScale

type Extreme = Literal["largest", "smallest"]
type Question = Callable[[Arms, Array], Array]  # about some arms, and the replicates that they belong to

WINNER = "#winner"  # the position of the extreme arm; no name in a study can begin with #
POSITIONS = "#positions"  # the vector 0, 1, ... of all the arms
# The share of a difference's variance by which correlated arms may depart from independent ones. A chance
# changes by less than that share, which is a tenth of the promised 1e-6.
MOST_DEPENDENCE = 1e-7

_POSITION_OF: dict[str, Extreme] = {"argmax": "largest", "argmin": "smallest"}
_VALUE_OF: dict[str, Extreme] = {"largest": "largest", "smallest": "smallest"}


@dataclass(frozen=True)
class Contest:
    """The elements of `vector` that `among` marks, or all of them."""

    vector: Node
    among: Node | None


@dataclass(frozen=True)
class AboutWinner:
    """A condition whose `logic` reads the parameters only through which arm is the `extreme` one."""

    contest: Contest
    extreme: Extreme
    logic: Node


def about_winner(condition: Node, parameters: set[str]) -> AboutWinner | None:
    """Rewrite a condition in terms of `WINNER`, or give None if it reads the parameters in any other way.

    `argmax(v)` is the winner itself, `v == largest(v)` becomes `WINNER == POSITIONS`, and
    `v[k] == largest(v)` becomes `WINNER == k`. Ties have no probability under a continuous posterior.
    """
    asked: set[tuple[Contest, Extreme]] = set()

    def with_winner(node: Node) -> Node | None:
        if not (isinstance(node, Call) and names(node) & parameters):
            return node
        if node.function in _POSITION_OF:
            asked.add((_contest_of(node), _POSITION_OF[node.function]))
            return Name(WINNER)
        if node.function not in ("==", "!="):
            return None
        for side, extreme in (node.args, node.args[::-1]):
            if is_call(extreme, *_VALUE_OF) and (position := _position_in(extreme.args[0], side)):
                asked.add((_contest_of(extreme), _VALUE_OF[extreme.function]))
                return Call(node.function, (Name(WINNER), position))
        return None

    logic = rewrite(condition, with_winner)
    if len(asked) != 1:
        return None
    contest, extreme = asked.pop()
    return None if names(logic, contest.among) & parameters else AboutWinner(contest, extreme, logic)


def spread_of(node: Node, parameters: set[str]) -> Contest | None:
    """Give the contest of `largest(v) - smallest(v)`, and None for any other expression."""
    match node:
        case Call("-", (Call("largest") as largest, Call("smallest") as smallest)):
            contest = _contest_of(largest)
            if contest == _contest_of(smallest) and not names(contest.among) & parameters:
                return contest
    return None


def _contest_of(call: Call) -> Contest:
    return Contest(call.args[0], call.keyword("among"))


def _position_in(vector: Node, part: Node) -> Node | None:
    """Give the positions in a vector that an expression stands for, if it is the vector or indexes it."""
    if part == vector:
        return Name(POSITIONS)
    return part.args[1] if is_call(part, "index") and part.args[0] == vector else None


def without_common_term(elements: Sequence[Node | None]) -> Sequence[Node | None]:
    """Drop what is subtracted from every element, such as a control's rate. No difference changes."""
    differences = [element for element in elements if is_call(element, "-")]
    if len(differences) == len(elements) and len({element.args[1] for element in differences}) == 1:
        return [element.args[0] for element in differences]
    return elements


def rate_arms(posteriors: Sequence[Mixture], members: Array) -> Arms | None:
    """Stack beta or gamma posteriors of one family. A narrower mixture gets components of no weight."""
    if len({posterior.family for posterior in posteriors}) != 1:
        return None
    breadth = max(posterior.breadth for posterior in posteriors)
    weights = np.zeros((len(posteriors), len(posteriors[0]), breadth))
    parameters = np.ones((2, *weights.shape))
    for arm, posterior in enumerate(posteriors):
        weights[arm, :, : posterior.breadth] = posterior.weights
        parameters[:, arm, :, : posterior.breadth] = posterior.parameters
    return Arms(posteriors[0].family, weights, tuple(parameters), members)


def over_normal_arms(
    linear: KnownScale | UnknownScale, forms: Sequence[LinearForm], members: Array, size: int, ask: Question
) -> Array:
    """Give `ask(arms, rows)` as `(replicate, size)`, and NaN where the forms do not act as independent arms.

    Normal arms may be independent only given the unknown SD, or the components of mixture priors. The answer
    is then the weighted mean of those under each.
    """
    weights = forms[0].posterior.weights
    rows, components = np.nonzero(weights > 0)

    def variance_of_difference(first: int, second: int) -> Array:
        difference = linear.marginal(forms[first].coefficients - forms[second].coefficients, np.zeros(1))
        return np.asarray(difference.parameters[1][rows, components] ** 2)

    variances, is_independent = _independent_variances(variance_of_difference, members[:, rows])
    is_wanted = ~np.isin(rows, rows[~is_independent])
    rows, components, variances = rows[is_wanted], components[is_wanted], variances[:, is_wanted, None]
    means = np.array([form.posterior.parameters[0][rows, components, None] for form in forms])
    arms = Arms(Normal, np.ones(means.shape), (means, np.sqrt(variances)), members[:, rows])

    totals, total_weights = np.zeros((len(weights), size)), np.zeros((len(weights), 1))
    np.add.at(totals, rows, ask(arms, rows) * weights[rows, components, None])
    np.add.at(total_weights, rows, weights[rows, components, None])
    return np.where(total_weights > 0, totals / total_weights, np.nan)


def _independent_variances(
    variance_of_difference: Callable[[int, int], Array], members: Array
) -> tuple[Array, Array]:
    """Give the variances of independent arms whose differences have the variances V_ij, and where they exist.

    Ranks and spread depend on the differences alone, so a shared control cancels. Independent arms of
    variances v give V_ij = v_i + v_j. Among m > 2 arms that is solved by

        v_i = (sum_j V_ij - sum_{j<k} V_jk / (m - 1)) / (m - 2),

    and between two by half of V each. The solution is then checked against every V_ij, which is worked out
    again so that the pairs need not all be held at once.
    """
    pairs, sums = list(combinations(range(len(members)), 2)), np.zeros(members.shape)
    for first, second in pairs:
        takes_part = members[first] & members[second]
        sums[[first, second]] += np.where(takes_part, variance_of_difference(first, second), 0.0)
    m = members.sum(0)
    variances = np.where(m > 2, (sums - sums.sum(0) / 2 / (m - 1)) / (m - 2), sums / 2)
    variances = np.where(members & (m > 1), variances, 1.0)

    exist = (variances > 0).all(0)
    for first, second in pairs:
        observed = variance_of_difference(first, second)
        agrees = np.abs(variances[first] + variances[second] - observed) <= MOST_DEPENDENCE * observed
        exist &= agrees | ~(members[first] & members[second])
    return variances, exist
