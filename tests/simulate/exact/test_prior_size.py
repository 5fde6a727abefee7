"""The effective sample size of priors with a shape at or near 1."""

import numpy as np
import pytest
from scipy import integrate, special


def size(made, name):
    sizes = {record.quantity: record.value for record in made.facts("priors")}
    return sizes.get(name)


@pytest.mark.parametrize("shape", [0.98, 1, 1.02])
def test_one_distribution_is_worth_what_its_update_adds(design, shape):
    for prior, expected in ((f"beta({shape}, 29)", 29 + shape), (f"beta(7, {shape})", 7 + shape)):
        assert size(design("binary", model={"p0": prior}), "p0") == pytest.approx(expected)
    assert size(design("binary", model={"p0": f"beta({shape}, {shape})"}), "p0") == pytest.approx(2 * shape)
    assert size(design("counts", model={"m": f"gamma({shape}, 6, size=2)"}), "m[0]") == pytest.approx(6)
    hazard = {"effect": f"gamma({shape}, 6)", "y": "exponential(effect)"}
    made = design("one arm", generate={"y": "exponential(tau)"}, model=hazard)
    assert size(made, "effect") == pytest.approx(shape)


def by_definition(weights, a, b):
    """Minus the second derivative of the log density of the log odds, over p(1 - p), averaged."""
    weights, a, b = map(np.array, (weights, a, b))

    def integrand(odds):
        p = special.expit(odds)
        logs = a * special.log_expit(odds) + b * special.log_expit(-odds) - special.betaln(a, b)
        shares, scores = special.softmax(logs, axis=0) * weights, a - (a + b) * p
        shares /= shares.sum()
        unit = p * special.expit(-odds)
        information = shares @ (a + b) * unit - shares[0] * shares[1] * (scores[0] - scores[1]) ** 2
        return information / unit * (weights @ np.exp(logs))

    return integrate.quad(integrand, -60, 30, points=[-10, -3, 0], limit=200)[0]


@pytest.mark.parametrize("shape", [0.99, 1, 1.01])
def test_a_mixture_does_not_jump_at_a_shape_of_1(design, shape):
    made = design("binary", model={"p0": f"mixture([0.4, 0.6], [beta({shape}, 14), beta(4, 30)])"})
    assert size(made, "p0") == pytest.approx(by_definition([0.4, 0.6], [shape, 4], [14, 30]), rel=1e-6)


def test_a_gamma_mixture_does_not_either(design):
    priors = (
        f"mixture([0.5, 0.5], [gamma({shape}, 4), gamma(9, 12)], size=2)" for shape in (0.999, 1, 1.001)
    )
    sizes = [size(design("counts", model={"m": prior}), "m[0]") for prior in priors]
    assert sizes == pytest.approx([sizes[1]] * 3, abs=0.01)


def test_a_ratio_that_does_not_exist_is_not_given(design):
    made = design("binary", model={"p0": "mixture([0.99, 0.01], [beta(0.95, 40), beta(0.9, 40)])"})
    assert size(made, "p0") is None
