"""A formula such as `x1 + x2 + x1:x2`, as columns in the study language.

formulaic does the algebra of terms, but sees only placeholders: it would run any Python in a term.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from .errors import mistake, suggest
from .language.expression import (
    PRECEDENCE,
    Call,
    Name,
    Node,
    Number,
    Text,
    is_call,
    joined,
    parse,
    rewrite,
    substitute,
    text,
    walk,
)
from .language.functions import FUNCTIONS, OVER_PARTICIPANTS
from .language.shapes import Scope, only_keywords

type Design = dict[str, Node]  # each column by its label
type Levels = Callable[[Node, bool], Sequence[float | str] | None]  # of text, or of anything if forced

INTERCEPT = "1"
MOST_COLUMNS = 300
OF_THE_SAMPLE = ("center", "scale", "poly", "bs")  # their columns depend on the whole data set
_OUTERMOST = ("I", "C", *OF_THE_SAMPLE)
_PLAIN = [name for name in FUNCTIONS if name not in (*OVER_PARTICIPANTS, *PRECEDENCE, "list")]
_START = re.compile(r"`[^`]+`|[^\W\d][\w.]*")
_POWER = re.compile(r"\s*(\^|\*\*)\s*-?[\d.]+")
_TOKEN = re.compile(r""" "[^"]*" | '[^']*' | [\w.]+ | \*\* | [^\s`] """, re.VERBOSE)


@dataclass(frozen=True)
class _Factor:
    """One factor of a term. A category has an indicator for each level, and the first is its reference."""

    written: str
    columns: Design
    is_category: bool


def design(formula: str, scope: Scope, levels: Levels, for_fit: bool) -> Design:
    """The columns of a formula.

    A design `for_fit` has the formula's intercept, and no indicator that follows from earlier terms. One for
    balance has no intercept, and keeps every level.
    """
    terms = terms_of(formula)
    columns: Design = {}
    earlier_terms: list[list[_Factor]] = []
    for term in terms:
        factors = [
            _factor(written, scope, levels, for_fit, _has_margin(term, written, terms)) for written in term
        ]
        for label, node in _term_columns(factors, earlier_terms if for_fit else []):
            if columns.setdefault(label, node) != node:
                raise mistake(f"two columns of the formula are both called `{label}`", "rename one of them")
            if len(columns) > MOST_COLUMNS:
                cause = f"the formula has more than {MOST_COLUMNS} columns"
                raise mistake(cause, "is an identifier among them?")
        earlier_terms.append(factors)
    if not for_fit:
        columns.pop(INTERCEPT, None)
    if not columns:
        raise mistake("the formula has no term", "write terms such as x1 + x2 + x1:x2")
    return columns


def _term_columns(factors: list[_Factor], earlier_terms: list[list[_Factor]]) -> Iterator[tuple[str, Node]]:
    """The products of one column of each factor, without those that the earlier terms make redundant.

    This is reference coding, for any formula. Let S be the categories in which a product is not at the
    reference level. It is the one column that brings in their interaction at those levels, times the term's
    numeric factors. An earlier term has brought that in already if it has the same numeric factors and all
    the categories of S. So `a + a:b` keeps the cells in which b is not at its reference, and `0 + a + b`
    keeps every level of a, and all but the first of b.
    """
    numeric = {factor.written for factor in factors if not factor.is_category}
    spanned = [
        {factor.written for factor in earlier if factor.is_category}
        for earlier in earlier_terms
        if {factor.written for factor in earlier if not factor.is_category} == numeric
    ]
    for labels in itertools.product(*(factor.columns for factor in factors)):
        chosen = list(zip(factors, labels, strict=True))
        off_reference = {
            factor.written
            for factor, label in chosen
            if factor.is_category and label != next(iter(factor.columns))
        }
        if any(off_reference <= categories for categories in spanned):
            continue
        if chosen:
            yield ":".join(labels), joined("*", [factor.columns[label] for factor, label in chosen])
        else:
            yield INTERCEPT, Number(1)


def _has_margin(term: tuple[str, ...], factor: str, terms: Iterable[tuple[str, ...]]) -> bool:
    """Whether the formula also has the term without this factor. A main effect's margin is the intercept."""
    return any(set(other) == set(term) - {factor} for other in terms)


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


def factors_of(formula: str) -> dict[Node, str]:
    """What a formula calls a factor with `C(...)`: each expression, and its term as it is written."""
    nodes = {written: parse(written) for term in terms_of(formula) for written in term}
    return {node.args[0]: written for written, node in nodes.items() if is_call(node, "C") and node.args}


def untruncated(column: Node) -> Node:
    """A column continued past its knot: `(x - 50)^3` for `maximum(x - 50, 0)^3` or `(x > 50)*(x - 50)^3`."""

    def continued(node: Node) -> Node | None:
        if is_call(node, "maximum", "minimum", "where"):
            branches = [branch for branch in node.args[-2:] if not isinstance(branch, Number)]
            return untruncated(branches[0]) if len(branches) == 1 else None
        if is_call(node, "*"):
            factors = [factor for factor in node.args if not is_call(factor, "<", "<=", ">", ">=")]
            return untruncated(factors[0]) if len(factors) == 1 else None
        return None

    return rewrite(column, continued)


def stored_spelling(quantity: str, stored: Collection[str]) -> str:
    """The stored name of a quantity such as `smd[ x**2 ]`; the name as it is, unless just one matches.

    Backticks, `**` for `^` and spaces around symbols make no difference. A space within a name does.
    """

    def tokens(name: str) -> list[str]:
        return ["^" if token == "**" else token for token in _TOKEN.findall(name)]

    if quantity in stored or "[" not in quantity:
        return quantity
    written = tokens(quantity)
    matches = [name for name in stored if tokens(name) == written]
    return matches[0] if len(matches) == 1 else quantity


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
            if formula[end] in "([":
                depth += 1
            elif formula[end] in ")]":
                depth -= 1
            end += 1
        if power := _POWER.match(formula, end):
            end = power.end()
        written = formula[start.start() : end]
        node = parse(written)
        factors.setdefault(node, written)
        algebra += f"{formula[position : start.start()]} f{list(factors).index(node)} "
        position = end
    return algebra + formula[position:], list(factors.values())


def _factor(written: str, scope: Scope, levels: Levels, for_fit: bool, has_margin: bool) -> _Factor:
    """The columns of one factor: a number, a vector's elements, a curve's basis or a category's levels."""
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
    axes = scope.axes(inner)
    if not axes.rows:
        raise mistake(f"`{written}` does not vary by participant", "a term reads a data column")
    if axes.size is not None and outer.function == "I":
        elements: Design = {x: Call("index", (inner, Number(i))) for i, x in enumerate(axes.labels(label))}
        return _Factor(written, elements, is_category=False)
    scope.single(inner, f"`{written}`", rows=True)
    if outer.function in OF_THE_SAMPLE and not for_fit:
        raise mistake(f"`{written}` is not a term to balance", "list plain terms, such as x + x^2")
    if outer.function in ("poly", "bs"):
        basis = {f"{label}[{i}]": column for i, column in enumerate(_curve(outer, scope, has_margin), 1)}
        return _Factor(written, basis, is_category=False)
    if outer.keywords or len(outer.args) > 1:
        raise mistake(f"`{written}` has too many arguments", f"write {outer.function}(x)")
    if outer.function in OF_THE_SAMPLE:  # a column's scale changes no fitted probability
        return _Factor(written, {label: substitute(parse("x - mean(x)"), {"x": inner})}, is_category=False)
    category_levels = levels(inner, outer.function == "C")
    if category_levels is None:
        return _Factor(written, {label: inner}, is_category=False)
    return _Factor(written, _indicators(label, inner, category_levels), is_category=True)


def _indicators(label: str, node: Node, levels: Sequence[float | str]) -> Design:
    """The indicator `node == level` of each level."""
    if len(levels) > MOST_COLUMNS:
        raise mistake(f"`{label}` has more than {MOST_COLUMNS} levels", "only a category can be used so")
    columns: Design = {}
    for level in levels:
        if isinstance(level, str):
            columns[f"{label}[{level}]"] = Call("==", (node, Text(level)))
            continue
        spelt = f"{level:.12g}"
        if f"{label}[{spelt}]" in columns:  # codes that differ only after the twelfth digit
            spelt = text(Number(level))
        columns[f"{label}[{spelt}]"] = Call("==", (node, Number(level)))
    if levels and not isinstance(levels[0], str):  # 0/0 blanks a level too rare to have been foreseen
        last = next(reversed(columns))
        columns[last] = Call("/", (columns[last], joined("+", list(columns.values()))))
    return columns


def _curve(call: Call, scope: Scope, has_margin: bool) -> list[Node]:
    """Columns that span the same curves as R's `poly(x, degree)` or cubic `bs(x, df)`.

    The spline's basis is x, x^2, x^3 and a truncated power (x - knot)^3 for each of df - 3 knots, at evenly
    spaced quantiles. A knot's column faces the nearer end, so that it separates a tail of one arm with no
    rounding error. To face left it needs the constant that a margin gives.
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
    return [substitute(parse(column), {"x": call.args[0]}) for column in spelt]
