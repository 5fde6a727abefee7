"""A formula such as `x1 + x2 + x1:x2`, as columns in the study language.

formulaic does the algebra of terms, but sees only placeholders: it would run any Python in a term.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from calibrant.study.errors import mistake, suggest
from calibrant.study.expression import (
    PRECEDENCE,
    Call,
    Name,
    Node,
    Number,
    Text,
    is_call,
    joined,
    parse,
    substitute,
    walk,
)
from calibrant.study.functions import FUNCTIONS
from calibrant.study.shapes import Scope, only_keywords

type Design = dict[str, Node]  # each column by its label
type Levels = Callable[[Node, bool], Sequence[float | str] | None]  # of text, or of anything if forced

INTERCEPT = "1"
MOST_COLUMNS = 300
OF_THE_SAMPLE = ("center", "scale", "poly", "bs")  # their columns depend on the whole data set
_OUTERMOST = ("I", "C", *OF_THE_SAMPLE)
_PLAIN = [x for x, its in FUNCTIONS.items() if its.over != "participants" and x not in (*PRECEDENCE, "list")]
_START = re.compile(r"`[^`]+`|[^\W\d][\w.]*")
_POWER = re.compile(r"\s*(\^|\*\*)\s*-?[\d.]+")


def design(formula: str, scope: Scope, levels: Levels, for_fit: bool) -> Design:
    """The columns of a formula. One `for_fit` has an intercept, and a reference level for each category."""
    terms = terms_of(formula)
    columns: Design = {}
    for term in terms:
        parts, categories = [], 0
        for written in term:
            has_margin = any(set(other) == set(term) - {written} for other in terms)
            found, is_category = _factor(written, scope, levels, for_fit, has_margin)
            parts.append(list(found.items())[for_fit and is_category and has_margin :])
            categories += is_category and not has_margin
        products = list(itertools.islice(itertools.product(*parts), MOST_COLUMNS + 2))
        spans_intercept = for_fit and () in terms and 0 < categories == len(term)
        for product in products[spans_intercept:]:
            label = ":".join(label for label, _ in product) or INTERCEPT
            columns[label] = joined("*", [node for _, node in product]) if product else Number(1)
        if len(columns) > MOST_COLUMNS:
            raise mistake(f"the formula has more than {MOST_COLUMNS} columns", "is an identifier among them?")
    if not for_fit:
        columns.pop(INTERCEPT, None)
    if not columns:
        raise mistake("the formula has no term", "write terms such as x1 + x2 + x1:x2")
    return columns


@lru_cache(maxsize=256)
def terms_of(formula: str) -> tuple[tuple[str, ...], ...]:
    """Each term as its factors, as they are written. The intercept has none."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    algebra, factors = _with_placeholders(formula)
    if "~" in algebra:
        raise mistake("a formula here has no left side", "write only the terms after the `~`")
    if stray := re.search(r"\*\*|[^\sf\d+\-*:()]|(?<![f\d])(\d\d+|[2-9])", algebra):
        hint = "join terms with +, : and *, and put arithmetic inside I(...), as in I((x - 1)^2)"
        raise mistake(f"unexpected `{stray.group()}` in the formula `{formula}`", hint)
    if re.search(r"(f\d+)\s*[:*]\s*\1\b", algebra):
        raise mistake(f"`{formula}` crosses a term with itself, which adds nothing", "write a square as x^2")
    if algebra.count("*") > 12:
        raise mistake(f"the formula has more than {MOST_COLUMNS} columns", "cross fewer terms")
    try:
        terms = [[factor.expr for factor in term.factors] for term in Formula(algebra)]
    except (FormulaicError, RecursionError):
        raise mistake(f"`{formula}` is not a formula", "write terms such as x1 + x2 + x1:x2") from None
    return tuple(tuple(factors[int(x[1:])] for x in term if x.startswith("f")) for term in terms)


def formula_nodes(formula: str) -> list[Node]:
    """The expression of each factor of a formula."""
    return [parse(written) for term in terms_of(formula) for written in term]


def linear(columns: Design, coefficients: Iterable[float]) -> Node:
    """The linear predictor with these coefficients."""
    pairs = zip(coefficients, columns.values(), strict=True)
    return joined("+", [Call("*", (Number(float(f"{b:.13g}")), node)) for b, node in pairs])


def _with_placeholders(formula: str) -> tuple[str, list[str]]:
    """The formula with f0, f1, ... for its factors: a name, its brackets and a power."""
    algebra, position = "", 0
    factors: dict[Node, str] = {}
    while start := _START.search(formula, position):
        end, depth = start.end(), 0
        while end < len(formula) and (depth or formula[end] in "(["):
            depth += (formula[end] in "([") - (formula[end] in ")]")
            end += 1
        end = power.end() if (power := _POWER.match(formula, end)) else end
        written = formula[start.start() : end]
        factors.setdefault(key := parse(written), written)
        algebra += f"{formula[position : start.start()]} f{list(factors).index(key)} "
        position = end
    return algebra + formula[position:], list(factors.values())


def _factor(
    written: str, scope: Scope, levels: Levels, for_fit: bool, has_margin: bool
) -> tuple[Design, bool]:
    """A factor's columns, and whether they are the levels of a category."""
    node = parse(written)
    outer = node if is_call(node, *_OUTERMOST) else Call("I", (node,))
    if not outer.args:
        raise mistake(f"`{written}` names no column", f"write {outer.function}(x)")
    inner, label = outer.args[0], node.id if isinstance(node, Name) else written
    for call in walk(inner):
        if isinstance(call, Call) and call.function not in (*_PLAIN, *PRECEDENCE, "list"):
            hint = suggest(call.function, [*_OUTERMOST, *_PLAIN])
            if call.function in _OUTERMOST:
                hint = f"`{call.function}` can only enclose a whole factor"
            raise mistake(f"`{call.function}` is not allowed in a formula", hint)
    if not (axes := scope.axes(inner)).rows:
        raise mistake(f"`{written}` does not vary by participant", "a term reads a data column")
    if axes.size is not None and outer.function == "I":
        return {x: Call("index", (inner, Number(i))) for i, x in enumerate(axes.labels(label))}, False
    scope.single(inner, f"`{written}`", rows=True)
    if outer.function in OF_THE_SAMPLE and not for_fit:
        raise mistake(f"`{written}` is not a term to balance", "list plain terms, such as x + x^2")
    if outer.function in ("poly", "bs"):
        return {f"{label}[{i}]": each for i, each in enumerate(_curve(outer, scope, has_margin), 1)}, False
    if outer.keywords or len(outer.args) > 1:
        raise mistake(f"`{written}` has too many arguments", f"write {outer.function}(x)")
    if outer.function in OF_THE_SAMPLE:  # a column's scale changes no fitted probability
        return {label: substitute(parse("x - mean(x)"), {"x": inner})}, False
    if (found := levels(inner, outer.function == "C")) is None:
        return {label: inner}, False
    return _indicators(label, inner, found), True


def _indicators(label: str, node: Node, levels: Sequence[float | str]) -> Design:
    if len(levels) > MOST_COLUMNS:
        raise mistake(f"`{label}` has more than {MOST_COLUMNS} levels", "only a category can be used so")
    columns: Design = {}
    for level in levels:
        spelt, value = (level, Text(level)) if isinstance(level, str) else (f"{level:.12g}", Number(level))
        columns[f"{label}[{spelt}]"] = Call("==", (node, value))
    if levels and not isinstance(levels[0], str):  # 0/0 blanks a level too rare to have been foreseen
        last = next(reversed(columns))
        columns[last] = Call("/", (columns[last], joined("+", list(columns.values()))))
    return columns


def _curve(call: Call, scope: Scope, has_margin: bool) -> list[Node]:
    """Columns that span the same curves as R's `poly(x, degree)` or cubic `bs(x, df)`.

    A knot's column faces the nearer end, so that it separates a tail of one arm with no rounding error. To
    face left it needs the constant that a margin gives.
    """
    keyword = "degree" if call.function == "poly" else "df"
    only_keywords(call, [keyword])
    if len(call.children) != 2:
        raise mistake(f"`{call.function}` takes a column and its `{keyword}`", f"write {call.function}(x, 4)")
    count = scope.whole(call.children[1], f"`{keyword}`", 12)
    if call.function == "poly":
        spelt = [f"(x - mean(x))^{k} - mean((x - mean(x))^{k})" for k in range(1, count + 1)]
    elif count < 3:
        raise mistake("a cubic spline has at least 3 degrees of freedom", "write bs(x, df=4)")
    else:
        spelt = [f"(x - min(x))^{k}" for k in (1, 2, 3)]
        for level in (k / (count - 2) for k in range(1, count - 2)):
            side = "minimum" if has_margin and level <= 0.5 else "maximum"
            spelt.append(f"{side}(x - quantile(x, {level}), 0)^3")
    return [substitute(parse(each), {"x": call.args[0]}) for each in spelt]
