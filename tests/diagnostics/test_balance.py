"""Balance and weight summaries of plain arrays, against SciPy and NumPy on the rows written out."""

import numpy as np
import pytest
from scipy import stats

from calibrant.diagnostics.balance import Balance, quantiles

RNG = np.random.default_rng(1)
SHAPE = (6, 80)


@pytest.mark.parametrize(
    "x",
    [
        RNG.normal(size=SHAPE),
        RNG.normal(size=SHAPE).round() * RNG.choice([-1, 1], SHAPE),
        -1 - np.spacing(1.0) * RNG.integers(200, size=SHAPE),
        RNG.normal(size=(1, SHAPE[1])),
    ],
    ids=["distinct", "ties and both zeros", "last bits", "shared"],
)
def test_the_ks_distance_is_scipys(x):
    rng = np.random.default_rng(2)
    treated, counts = rng.integers(2, size=SHAPE) * 1.0, rng.integers(3, size=SHAPE)
    with np.errstate(all="ignore"):
        found = Balance({"x": x}, treated, counts * 1.0, "none", True).weighted(np.ones(SHAPE))["ks[x]"]
    for at, values in enumerate(np.broadcast_to(x, SHAPE)):
        arms = [values.repeat(counts[at] * (treated[at] == arm)) for arm in (0, 1)]
        assert found[at] == pytest.approx(stats.ks_2samp(*arms).statistic)


@pytest.mark.parametrize("most", [1, 5])
def test_quantiles_count_each_row_as_often_as_it_occurs(most):
    rng = np.random.default_rng(3)
    values, counts, levels = rng.normal(size=SHAPE), rng.integers(most + 1, size=SHAPE), [0, 0.3, 0.99, 1]
    expected = [np.quantile(x.repeat(times), levels) for x, times in zip(values, counts, strict=True)]
    assert pytest.approx(np.array(expected)) == quantiles(values, counts * 1.0, levels).T


def test_a_binary_term_that_no_control_has_gives_no_negative_variance_ratio():
    rng = np.random.default_rng(4)
    treated = np.tile([0.0, 1.0], (200, 20))
    x = treated * rng.integers(2, size=treated.shape)
    with np.errstate(all="ignore"):
        balance = Balance({"x": x}, treated, np.ones(x.shape), "control", True)
        found = balance.weighted(rng.uniform(1, 3, x.shape))
    assert (found["variance_ratio[x]"] == np.inf).all() and (found["smd[x]"] == np.inf).all()
