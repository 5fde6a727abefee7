import random

import numpy as np
import pytest

from calibrant.study.errors import InputError
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import Call, Name, Number, Text, parse, text
from calibrant.study.language.shapes import Scope, ValueShape

NAN = np.nan


def column(*values):
    return np.array(values, dtype=object if isinstance(values[0], str) else None).reshape(1, -1, 1)


def value(source, mask=None, **values):
    return evaluate(parse(source), values, mask).ravel()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("2*x^2 + 1", 19),
        ("-x^2", -9),
        ("-2^2", -4),
        ("2^-1", 0.5),
        ("2^3^2", 512),
        ("2**-1*4", 2),
        ("True + True", 2),
        ("(x > 1) + (x > 2)", 2),
        ("lambda * 2", 1),
        ("x − 1 - 1", 1),
        ("12 / x / 2", 2),
        ("7 // 2 + -7 % x", 5),
        ("1 < x < 2", 0),
        ("1 < x <= 3 != 4", 1),
        ("not x == 4 and x > 5", 0),
        ("x > 1 or x > 5 and x > 6", 1),
        ("[10, 20, 30][x - 1]", 30),
        ("-[1, 2][1]^2", -4),
        ("total(cumulative([1, 2, x]))", 10),
        ("1e-1 + .4 + 5.", 5.5),
        ("expit(logit(0.2))", 0.2),
        ("`lambda`", 0.5),
    ],
)
def test_precedence_and_spelling(source, expected):
    assert value(source, **{"x": column(3.0), "lambda": column(0.5)}) == pytest.approx([expected])


def test_boolean_and_integer_arrays_count_as_float64():
    assert value("a + a", a=column(True)) == [2]
    assert value("a ^ -a", a=column(2)) == [0.25]


def test_arithmetic_agrees_with_python():
    rng = random.Random(1)
    for _ in range(500):
        words = []
        for _ in range(rng.randint(2, 5)):
            words += [rng.choice(["", "", "-"]) + rng.choice(["1.5", "2.0", "3.0"])]
            words += [rng.choice(["+", "-", "*", "/", "<", "==", ">=", "**" if "**" not in words else "//"])]
        source = " ".join(words[:-1])
        assert value(source) == pytest.approx([float(eval(source))]), source


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("a & b", "write `and`"),
        ("a = 1", "`==`"),
        ("2x", "may be missing"),
        ("normal(1,000)", "thousands"),
        ("beta(0,025)", "decimal point"),
        ("20% + delta", "0.2"),
        ("bernoulli(20%)", "0.2"),
        ("a ≥ 1", ">="),
        ("exp(x", "expected `)`"),
        ("f(a=1, a=2)", "once"),
        ("f(a=1, 2)", "come first"),
        ("__import__('os').system('true')", "backticks"),
        ("1e999", "a number"),
        ("", "a number"),
        pytest.param("(" * 5000 + "1" + ")" * 5000, "limits", id="brackets"),
        pytest.param("f(" * 5000 + "1" + ")" * 5000, "limits", id="calls"),
        pytest.param("+".join("x" * 500_000), "limits", id="sum"),
    ],
)
def test_refusals_say_what_to_write(source, hint):
    with pytest.raises(InputError) as caught:
        parse(source)
    assert hint in caught.value.problems[0].hint


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a and b", [0, 0, 0, 0, 1, NAN, 0, NAN, NAN]),
        ("a or b", [0, 1, NAN, 1, 1, 1, NAN, 1, NAN]),
        ("all([a, b])", [0, 0, 0, 0, 1, NAN, 0, NAN, NAN]),
        ("any([a, b])", [0, 1, NAN, 1, 1, 1, NAN, 1, NAN]),
        ("not b", [1, 0, NAN] * 3),
        ("b > 0.5", [0, 1, NAN] * 3),
        ("b != 1", [1, 0, NAN] * 3),
        ("missing(b)", [0, 0, 1] * 3),
        ("where(a, b, 7)", [7, 7, 7, 0, 1, NAN, NAN, NAN, NAN]),
        ("[5, 6][b]", [5, 6, NAN] * 3),
    ],
)
def test_unknown_follows_three_valued_logic(source, expected):
    a, b = column(*np.repeat([0, 1, NAN], 3)), column(*np.tile([0, 1, NAN], 3))
    np.testing.assert_array_equal(value(source, a=a, b=b), expected)


def test_text_compares_with_text_alone():
    sex = column("F", "M", NAN)
    np.testing.assert_array_equal(value('sex == "F"', sex=sex), [1, 0, NAN])
    np.testing.assert_array_equal(value('sex != "F"', sex=sex), [0, 1, NAN])
    for source, cause in [("sex + 1", "calculates"), ("sex == 1", "number"), ('x == "yes"', "number"),
                          ('sex == "f"', "letter case")]:  # fmt: skip
        with pytest.raises(InputError, match=cause):
            value(source, sex=sex, x=column(0.0, 1.0, 1.0))


@pytest.mark.parametrize(
    ("source", "direct"),
    [
        ("mean(x)", np.mean),
        ("sum(x)", np.sum),
        ("min(x)", np.min),
        ("max(x)", np.max),
        ("count()", len),
        ("count(x > 0)", lambda x: (x > 0).sum()),
        ("quantile(x, 0.3)", lambda x: np.quantile(x, 0.3)),
        ("quantile(x, 1)", np.max),
        ("mean((x - mean(x))^2)", np.var),
    ],
)
def test_reductions_run_over_the_analysed_alone(source, direct):
    rng = np.random.default_rng(2)
    x, mask = rng.normal(size=(6, 15, 1)), rng.random((6, 15, 1)) < 0.6
    expected = [direct(each[kept]) for each, kept in zip(x, mask, strict=True)]
    assert value(source, mask, x=np.where(mask, x, NAN)) == pytest.approx(expected)
    for everyone in (None, np.ones((1, 1, 1), bool)):
        found = np.broadcast_to(value(source, everyone, x=x), 6)
        assert found == pytest.approx([direct(each) for each in x])


@pytest.mark.parametrize("source", ["mean(x)", "min(x)", "max(x)", "quantile(x, 0.5)"])
def test_a_summary_of_nobody_or_of_a_blank_is_unknown(source):
    assert np.isnan(value(source, column(False, False), x=column(1.0, 2.0)))
    assert np.isnan(value(source, x=column(1.0, 2.0, NAN)))


SCOPE = Scope(
    {"x": ValueShape(rows=True), "b": ValueShape(size=3), "u": ValueShape(size=2), "tau": ValueShape()}
)


@pytest.mark.parametrize(
    ("source", "axes"),
    [
        ("tau", ValueShape()),
        ("b * x", ValueShape(True, 3)),
        ("b[x]", ValueShape(True)),
        ("b[[0, 2]]", ValueShape(False, 2)),
        ("mean(b * x)", ValueShape(False, 3)),
        ("total(b * [x, x, 1])", ValueShape(True)),
        ("any(b > 0)", ValueShape()),
        ('x == "F"', ValueShape(True)),
    ],
)
def test_axes(source, axes):
    assert SCOPE.axes(parse(source)) == axes


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("b + u", "lengths 2 and 3"),
        ("mean(b)", "no participants"),
        ("x[0]", "not a vector"),
        ("b[3]", "from 0 to 2"),
        ("b[-1]", "from 0 to 2"),
        ("[b, b]", "list of vectors"),
        ("max(x, 1)", "maximum"),
        ("ifelse(x, 1, 2)", "where"),
        ("tau(1 - x)", r"tau\*"),
        ("x == 0 or 1", "each side in full"),
        ('x + "a"', "is text"),
        ("normal(0, 1)", "draws"),
        ("E(x)", "definition"),
        ("log(x, base=2)", "does not take"),
    ],
)
def test_ill_formed_expressions(source, message):
    with pytest.raises(InputError, match=message):
        SCOPE.axes(parse(source))


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        names = ["x", "a b", "and", "true", "größe", "smd[x1:x2]@a2"]
        return rng.choice([Number(2.0), Number(-0.5), Number(1e-7), Text('a"b'), *map(Name, names)])
    function = rng.choice("+ - * / // % ** < == and or index f list not neg".split())  # noqa: SIM905
    args = [random_tree(rng, depth - 1) for _ in range(1 if function in ("not", "neg") else 2)]
    if function == "neg" and isinstance(args[0], Number):
        return args[0]
    return Call(function, tuple(args), (("k", random_tree(rng, depth - 1)),) if function == "f" else ())


def test_a_printed_tree_parses_back():
    rng = random.Random(3)
    for _ in range(2000):
        tree = random_tree(rng, 4)
        assert parse(text(tree)) == tree, text(tree)


def test_any_text_gives_a_tree_or_an_input_error():
    rng = random.Random(4)
    words = [*"x1()[],=+-*/^%<`'\". ", "not ", " and ", "f(", "list", "smd[", "@", "==", "e", "0", "é", "\0"]
    parsed = 0
    for _ in range(20_000):
        source = "".join(rng.choices(words, k=rng.randint(1, 7)))
        try:
            tree = parse(source)
        except InputError:
            continue
        parsed += 1
        assert parse(text(tree)) == tree, source
    assert parsed > 500
