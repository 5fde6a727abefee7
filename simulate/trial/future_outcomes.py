"""Outcomes from a likelihood, given the follow-up so far."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, Number, is_call, names, rewrite, text
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.language.piecewise import cumulative_rate, time_at
from ...study.program import Likelihood
from ..data.draw import draw_line
from ..data.streams import Noise

SO_FAR = "follow-up so far"
# A vague prior can draw a hazard of nearly 0. Its event is put here, so that sums and squares stay finite.
LATEST_TIME = 1e150


def with_fitted_summaries(distribution: Call, fitted: Batch) -> tuple[Call, dict[str, Array]]:
    """Return a distribution in which a summary such as `mean(x)` is a name, and the values of those names.

    Each keeps the value that the posterior was fitted with.
    """
    summaries: dict[str, Array] = {}

    def as_fitted(node: Node) -> Node | None:
        if not is_call(node, *OVER_PARTICIPANTS) or not names(node) <= fitted.values.keys():
            return None
        summaries[text(node)] = fitted.per_replicate(node)[:, None]
        return Name(text(node))

    rewritten = rewrite(distribution, as_fitted)
    assert isinstance(rewritten, Call)
    return rewritten, summaries


def draw_outcome(
    likelihood: Likelihood,
    distribution: Call,
    values: Mapping[str, Array],
    noise: Noise,
    shape: tuple[int, int],
    so_far: Array | None = None,
) -> Array:
    """Draw from a likelihood's distribution. An event time T is drawn given T > s, the follow-up `so_far`.

    With cumulative hazard H and a standard exponential E, that is T = H⁻¹(H(s) + E). Where H has no simple
    inverse, the distribution is truncated below at s. A last piecewise hazard of 0 makes T infinite for those
    who are cured.
    """

    def draw(call: Call) -> Array:
        sized = replace(call, keywords=(*call.keywords, ("size", Number(likelihood.axes.size or 1))))
        with np.errstate(divide="ignore", over="ignore"):
            return draw_line(likelihood.name, sized, values, noise, *shape)

    if so_far is None:
        return draw(distribution)
    family = None if distribution.keywords else distribution.function
    if family == "exponential":
        time = so_far + draw(distribution)
    elif family == "piecewise_exponential":
        rates, cuts = (evaluate(argument, values) for argument in distribution.args)
        hazard_to_come = draw(Call("exponential", (Number(1),)))
        return time_at(rates, cuts, cumulative_rate(rates, cuts, so_far) + hazard_to_come)
    elif family == "weibull":
        power, scale = (evaluate(argument, values) for argument in distribution.args)
        with np.errstate(over="ignore"):
            hazard = (so_far / scale) ** power + draw(Call("exponential", (Number(1),)))
            time = scale * hazard ** (1 / power)
    else:
        values, stated = {**values, SO_FAR: so_far}, distribution.keyword("lower")
        lower = Call("maximum", (Name(SO_FAR), stated)) if stated else Name(SO_FAR)
        time = draw(
            replace(distribution, keywords=(*distribution.without("lower").keywords, ("lower", lower)))
        )
    return np.asarray(np.minimum(time, LATEST_TIME))
