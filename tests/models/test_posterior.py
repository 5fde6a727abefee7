"""The summaries of weighted draws."""

import numpy as np
import pytest

from calibrant.models.batch import Batch
from calibrant.models.posterior import Draws
from calibrant.study.language.expression import parse


@pytest.mark.parametrize(
    ("expression", "has_mean"),
    [("x", True), ("exp(x / 2)", True), ("exp(x**2)", False), ("exp(x**4)", False)],
)
def test_a_weighted_mean_is_unreliable_where_it_does_not_exist(expression, has_mean):
    # Standard normal x, drawn from a wider normal. In the last case one draw outweighs all the others.
    x = 1.1 * np.random.default_rng(1).standard_normal((1, 4000, 1))
    weights = np.exp(((x / 1.1) ** 2 - x**2) / 2)[..., 0]
    batch = Batch(np.arange(1), 1, {}, frozenset(), np.ones((1, 1, 1), bool))
    summary = Draws(batch, {"x": x}, weights / weights.sum()).describe(parse(expression), [0.5])
    assert summary.unreliable.item() != has_mean
