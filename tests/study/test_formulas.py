"""Formulas against formulaic's own matrices, and what a formula may not hold."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy.special import expit

from calibrant.models.propensity import fit_logistic
from calibrant.simulate.methods.propensity.cohort import levels_in
from calibrant.study.errors import InputError
from calibrant.study.files.datafile import as_values
from calibrant.study.formulas import design, terms_of
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.shapes import Scope, ValueShape

RNG = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {
        "x": RNG.gamma(3, size=200),
        "z": RNG.normal(size=200),
        "k": RNG.integers(3, size=200) * 1.0,
        "g": RNG.choice(["b", "a", "c"], 200),
    }
)


def columns(formula, for_fit=True):
    values = as_values(FRAME)
    scope = Scope(dict.fromkeys(values, ValueShape(rows=True)))
    found = design(formula, scope, lambda node, forced: levels_in(values, node, forced), for_fit)
    return pd.DataFrame(
        {x: np.broadcast_to(evaluate(node, values).ravel(), 200) for x, node in found.items()}
    )


@pytest.mark.parametrize(
    "formula",
    ["x * z", "x + g", "g * x", "g:x", "g:C(k)", "g * C(k)", "g + g:C(k)", "0 + g", "(x + z):g - 1", "1",
     "x * z - z", "log(x) + I(x*z > 0)", "poly(x, 3)", "poly(x, degree=2):z", "bs(x, df=6)", "bs(x, df=4):z",
     "scale(x):center(z)", "bs(x, df=5) - 1", "bs(x, df=5) * z", "g + g:bs(x, df=5)"],
)  # fmt: skip
def test_a_design_spans_what_formulaic_gives(formula):
    ours, theirs = columns(formula).to_numpy(), model_matrix(formula, FRAME).to_numpy(float)
    rank = np.linalg.matrix_rank
    assert ours.shape[1] == rank(ours) == rank(theirs) == rank(np.c_[ours, theirs], rtol=1e-10)


@pytest.mark.parametrize("side", [1, -1])
def test_a_spline_separates_all_of_a_tail_of_controls_however_near_the_knot(side):
    x = np.sort(FRAME["z"].to_numpy())
    x[49] = x[50] - 1e-4
    treated = np.r_[np.zeros(50), np.arange(1, 151) % 2][None]
    found = design("bs(x, df=6)", Scope({"x": ValueShape(rows=True)}), lambda *_: None, True)
    basis = [evaluate(node, {"x": side * x.reshape(1, -1, 1)})[..., 0] for node in found.values()]
    fit = fit_logistic(basis, treated, np.ones(treated.shape))
    rest = [x[None, 50:] ** k for k in range(4)]
    rest += [np.maximum(x[None, 50:] - knot, 0) ** 3 for knot in np.quantile(x, [0.5, 0.75])]
    expected = np.r_[np.zeros(50), expit(fit_logistic(rest, treated[:, 50:], np.ones((1, 150))).logit[0])]
    assert fit.converged[0] and expit(fit.logit[0]) == pytest.approx(expected, abs=1e-7)


def test_a_power_is_a_power_and_balance_keeps_every_level():
    found = columns("x^2 + log(x)**2 + g + x:z", for_fit=False)
    assert list(found) == ["x^2", "log(x)**2", "g[a]", "g[b]", "g[c]", "x:z"]
    assert found["x^2"].to_numpy() == pytest.approx(FRAME["x"] ** 2)
    assert found["log(x)**2"].to_numpy() == pytest.approx(np.log(FRAME["x"]) ** 2)


def test_factors_are_told_apart_by_their_meaning_not_their_spelling():
    assert terms_of('I(g == "a b") + I(g == "ab") + `x y` + xy') == (
        (), ('I(g == "a b")',), ('I(g == "ab")',), ("`x y`",), ("xy",)
    )  # fmt: skip
    assert terms_of("x + x^2 + z - x**2 - `z`") == ((), ("x",))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + print(x)", "`print` is not allowed"),
        ("I(open(x))", "`open` is not allowed"),
        ("np.log(x)", r"unexpected `\.`"),
        ("{x + z}", "unexpected `{`"),
        ("I(x - mean(x))", "`mean` is not allowed"),
        ("log(scale(x))", "can only enclose"),
        ("(x - 1)^2", r"inside I\("),
        ("2*x", "unexpected `2`"),
        ("x/z", "unexpected `/`"),
        ("x*x", "with itself"),
        ("a ~ x", "no left side"),
        ("x +", "not a formula"),
        ("x z", "not a formula"),
        ("xx", "did you mean|choose from"),
        ("bs(x)", "takes a column"),
        ("C(x):C(z)", "more than 300"),
    ],
)
def test_a_term_outside_the_list_is_refused(formula, message):
    with pytest.raises(InputError, match=message):
        columns(formula)
