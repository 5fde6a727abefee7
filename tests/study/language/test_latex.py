import random

import pytest

from calibrant.reports.formula import formula
from calibrant.study.language.distributions import DISTRIBUTIONS
from calibrant.study.language.expression import Call, Name, Number, parse
from calibrant.study.language.functions import FUNCTIONS
from calibrant.study.language.latex import condition, latex, line, symbol


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("a + b*x1", r"a + b \cdot x_{1}"),
        ("(a + b) * c", r"(a + b) \cdot c"),
        ("a - (b - c)", "a - (b - c)"),
        ("a - (b + c)", "a - (b + c)"),
        ("a * -b", r"a \cdot (-b)"),
        ("a - -2", "a - (-2)"),
        ("-(a + b)", "-(a + b)"),
        ("-a^2", "-{a}^{2}"),
        ("(-a)^2", "{(-a)}^{2}"),
        ("(-2)^a", "{(-2)}^{a}"),
        ("(a^b)^c", "{({a}^{b})}^{c}"),
        ("(a/b)^2", r"{\left( \frac{a}{b} \right)}^{2}"),
        ("(a + b) / (1 - tau)", r"\frac{a + b}{1 - \tau}"),
        ("a * (b % c)", r"a \cdot (b \;\mathrm{mod}\; c)"),
        ("1e-7^2", r"{(1 \times 10^{-7})}^{2}"),
        ("u[site]", r"{u}_{\mathrm{site}}"),
        ("2 * (x > 0)", r"2 \cdot \mathbf{1}[x > 0]"),
        ("E(y, a=1, given=a)", r"\mathrm{E}[y \mid \mathrm{do}(a = 1), a]"),
        (
            "where(a == 1, p1, p0)",
            r"\begin{cases} p_{1} & \text{if}\; a = 1 \\ p_{0} & \text{otherwise} \end{cases}",
        ),
    ],
)
def test_expressions_keep_their_meaning(written, expected):
    assert latex(parse(written)) == expected


def test_conditions_are_bracketed_by_precedence():
    shown = formula(condition(parse("(a > 0 or b > 0) and not c == 1"))).letters
    assert shown == "(a>0orb>0)andnot(c=1)"


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("y", "normal(0, 2)", "y∼Normal(0,SD2)"),
        ("h", "gamma(1, 2)", "h∼Gamma(shape1,rate2)"),
        ("z", "normal(0, 1, size=5)", "z0,…,z4∼Normal(0,SD1)"),
        ("p", "mixture([0.9, 0.1], [beta(4, 16), beta(1, 1)])", "p∼0.9Beta(4,16)+0.1Beta(1,1)"),
        ("s", "normal(0, 1, lower=0)", "s∼Normal(0,SD1)truncated to[0,∞)"),
        ("history", "binomial(107, p0, observed=23)", "23∼Binomial(107,p0)"),
        ("sigma", "4", "σ=4"),
    ],
)
def test_lines(name, written, expected):
    assert formula(line(name, parse(written))).letters == expected


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_every_distribution_is_typeset(name):
    args = tuple(Number(101 + position) for position in range(len(DISTRIBUTIONS[name].parameters)))
    shown = formula(line("y", Call(name, args))).letters
    assert DISTRIBUTIONS[name].label in shown
    assert all(f"{arg.value}" in shown for arg in args)


@pytest.mark.parametrize(
    "name", [r"a_b", r"\input{x}", "}{ $x^2$ & <b> 100% #~|", "体重", r"\text{0}", "x\\"]
)
def test_any_name_stays_text(name):
    assert formula(symbol(name) + r" + \text{more}").letters == name + "+more"


def test_random_trees_convert_and_keep_every_name():
    rng = random.Random(1)

    def tree(depth, used):
        if not depth:
            used.append(f"name{len(used)}x")
            return Name(used[-1])
        function = rng.choice(list(FUNCTIONS))
        return Call(
            function, tuple(tree(rng.randrange(depth), used) for _ in range(FUNCTIONS[function].arity or 2))
        )

    for _ in range(300):
        shown = formula(latex(tree(4, used := []))).letters
        assert all(shown.count(name) == 1 for name in used)
        assert "\\" not in shown
