"""Expressions and distributions of the study language as LaTeX mathematics.

Whatever a user wrote stands escaped inside `\\mathrm{...}` or `\\text{...}`, and nowhere else.
"""

import re

from .distributions import DISTRIBUTIONS, RANDOM, components
from .expression import (
    COMPARISONS,
    MATRIX,
    PRECEDENCE,
    Call,
    Name,
    Node,
    Number,
    Text,
    element,
    is_call,
    unchained,
)

ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
GREEK = ("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda", "mu", "nu",
         "xi", "pi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega")  # fmt: skip
_CONDITIONS = (*COMPARISONS, "and", "or", "not")
_INFIX = {"<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne", "*": r"\cdot", "%": r"\;\mathrm{mod}\;",
          "and": r"\;\text{and}\;", "or": r"\;\text{or}\;"}  # fmt: skip
_FUNCTIONS = {"P": "Pr", "minimum": "min", "maximum": "max", "smallest": "min", "largest": "max", "se": "SE",
              "low": "lower", "high": "upper", "ar1": "AR1", "exchangeable": "Exchangeable"}  # fmt: skip
_SYMBOLS = {
    "normal_cdf": r"\Phi",
    "normal_quantile": r"{\Phi}^{-1}",
    "z": "Z",
    "logrank": r"{Z}_{\text{log-rank}}",
    "obrien_fleming": r"{b}_{\text{O’Brien-Fleming}}",
    "pocock": r"{b}_{\text{Pocock}}",
}
_TAKE_CONDITIONS = ("P", "any", "all", "count")


def latex(node: Node) -> str:
    """Typeset an expression whose value is a number. A condition in it is shown as an indicator."""
    return _number(node, 0)


def condition(node: Node, within: int = 0) -> str:
    """Typeset an expression that is true or false."""
    if not is_call(node, *_CONDITIONS):
        return _number(node, within)
    level = PRECEDENCE[node.function]
    side = _number if node.function in COMPARISONS else condition
    if node.chained:
        operands, operators = unchained(node)
        shown = _number(operands[0], PRECEDENCE["<"] + 1)
        for sign, operand in zip(operators, operands[1:], strict=True):
            shown += f" {_INFIX.get(sign, sign)} {_number(operand, PRECEDENCE['<'] + 1)}"
    elif node.function == "not":
        shown = r"\text{not}\;" + condition(node.args[0], level + 2)
    else:
        operator = _INFIX.get(node.function, node.function)
        shown = f"{side(node.args[0], level)} {operator} {side(node.args[1], level + 1)}"
    return _bracket(shown) if level < within else shown


def line(name: str, node: Node) -> str:
    """Typeset a line of `parameters`, `generate` or `model`, but for its likelihood keywords."""
    if not is_call(node, *RANDOM, "prior"):
        return f"{symbol(name)} = {latex(node)}"
    size, observed = node.keyword("size"), node.keyword("observed")
    shown = latex(observed) if observed else symbol(name)
    if size:
        last = Number(size.value - 1) if isinstance(size, Number) else Call("-", (size, Number(1)))
        between = "" if last == Number(1) else r"\ldots, "
        shown = f"{_subscript(shown, '0')}, {between}{_subscript(shown, latex(last))}"
    return rf"{shown} \sim {_distribution(node)}"


def symbol(name: str) -> str:
    """Typeset a name: `tau` is a Greek letter, `x1` has a subscript, and a word is upright."""
    if not (short := re.fullmatch(rf"({'|'.join(GREEK)}|[A-Za-z])([0-9]*)", name)):
        return rf"\mathrm{{{escape(name)}}}"
    letter = short[1] if len(short[1]) == 1 else "\\" + short[1]
    return f"{letter}_{{{short[2]}}}" if short[2] else letter


def escape(words: str) -> str:
    """Return text in a form that LaTeX prints as it stands."""
    return words.translate(str.maketrans(ESCAPES))


def _number(node: Node, within: int) -> str:
    match node:
        case Number(value):
            digits, _, power = f"{value:.12g}".partition("e")
            shown = rf"{digits} \times 10^{{{int(power)}}}" if power else digits
            return _bracket(shown) if (value < 0 or power) and within > PRECEDENCE["+"] else shown
        case Text(value):
            return rf"\text{{“{escape(value)}”}}"
        case Name(name):
            return symbol(name)
    if node.function in _CONDITIONS:
        return r"\mathbf{1}" + _bracket(condition(node), "[]")
    if node.function not in PRECEDENCE or node.function == "//":
        shown = _function(node)
        return _bracket(shown) if node.function == "where" and within else shown
    level, first, last = PRECEDENCE[node.function], node.args[0], node.args[-1]
    match node.function:
        case "index":
            return _subscript(_number(first, level), latex(last))
        case "**":
            shown = f"{{{_number(first, level + 1)}}}^{{{latex(last)}}}"
        case "/":
            shown = rf"\frac{{{latex(first)}}}{{{latex(last)}}}"
        case "neg":
            level, shown = PRECEDENCE["+"], "-" + _number(first, PRECEDENCE["*"])
        case operator:
            leading = isinstance(first, Number) or is_call(first, "neg")
            left = _number(first, 0 if leading and operator == "*" and within <= PRECEDENCE["+"] else level)
            shown = f"{left} {_INFIX.get(operator, operator)} {_operand(last, level, operator)}"
    return _bracket(shown) if level < within else shown


def _operand(node: Node, level: int, operator: str) -> str:
    """Typeset a right operand. A fraction after a product sign needs no brackets."""
    return _number(node, level if is_call(node, "/") and operator == "*" else level + 1)


def _function(call: Call) -> str:
    if call.function in (*RANDOM, "prior"):
        return _distribution(call)
    args = [(condition if call.function in _TAKE_CONDITIONS else latex)(arg) for arg in call.args]
    match call.function, args:
        case "list", _:
            return _bracket(", ".join(args))
        case function, _ if function == MATRIX:
            return _bracket(r",\, ".join(args))
        case "sqrt", [inner]:
            return rf"\sqrt{{{inner}}}"
        case "abs", [inner]:
            return _bracket(inner, "||")
        case "floor", [inner]:
            return rf"\left\lfloor {inner} \right\rfloor"
        case "//", [above, below]:
            return rf"\left\lfloor \frac{{{above}}}{{{below}}} \right\rfloor"
        case "where", [_, _, _]:
            return rf"\begin{{cases}} {_cases(call)} \end{{cases}}"
        case "P", [inner]:
            return r"\mathrm{Pr}" + _bracket(rf"{inner} \mid \text{{data}}")
        case "E", [inner]:
            return _population_mean(call, inner)
        case function, _ if function in _SYMBOLS:
            return _SYMBOLS[function] + _bracket(r",\, ".join(args + _keywords(call)))
    return _applied(_FUNCTIONS.get(call.function, call.function), args + _keywords(call))


def _cases(node: Node) -> str:
    if is_call(node, "where") and len(node.args) == 3:
        test, then, otherwise = node.args
        return rf"{latex(then)} & \text{{if}}\; {condition(test)} \\ {_cases(otherwise)}"
    return rf"{latex(node)} & \text{{otherwise}}"


def _population_mean(call: Call, inner: str) -> str:
    given, over = call.keyword("given"), call.keyword("over")
    settings = _keywords(call.without("given", "over"))
    after = [_applied("do", settings)] if settings else []
    after += [condition(given)] if given else []
    operator = _subscript(r"\mathrm{E}", latex(over)) if over else r"\mathrm{E}"
    return operator + _bracket(rf"{inner} \mid {', '.join(after)}" if after else inner, "[]")


def _distribution(call: Call) -> str:
    if call.function == "allocate":
        return _applied("Blocks", [" : ".join(map(latex, call.args)), *_keywords(call)])
    if call.function == "accrue":
        return _accrual(call)
    if call.function == "prior":
        return _applied("Prior", [latex(name) for name in call.args])
    if call.function == "mixture":
        weights = call.args[0]
        parts = [
            rf"{_number(element(weights, position), PRECEDENCE['*'])} \, {_component(part)}"
            for position, part in enumerate(components(call))
        ]
        shown = " + ".join(parts)
    else:
        row = DISTRIBUTIONS[call.function]
        strata = [rf"\text{{strata}}\; {latex(node)}" for key, node in call.keywords if key == "strata"]
        shown = _applied(row.label, [*map(_parameter, row.parameters, call.args), *strata])
    lower, upper = call.keyword("lower"), call.keyword("upper")
    if lower or upper:
        ends = (latex(lower) if lower else r"-\infty", latex(upper) if upper else r"\infty")
        brackets = ("[" if lower else "(") + ("]" if upper else ")")
        shown += r"\;\text{truncated to}\;" + _bracket(", ".join(ends), brackets)
    return shown


def _component(part: Call) -> str:
    """Typeset a component of a mixture, in brackets if it is a mixture itself."""
    return _bracket(_distribution(part)) if part.function == "mixture" else _distribution(part)


def _accrual(call: Call) -> str:
    """Typeset entry times, which are ordered uniform times or the arrivals of a Poisson process."""
    period, cuts = call.keyword("over"), call.keyword("cuts")
    if period:
        return r"\text{ordered}\;" + _applied("Uniform", ["0", latex(period)])
    parameters = [_parameter("rate", rate) for rate in call.args]
    if cuts:
        parameters.append(_parameter("cuts", cuts))
    return r"\text{Poisson process}" + _bracket(r",\, ".join(parameters))


def _parameter(name: str, value: Node) -> str:
    """Typeset a parameter, naming a spread, shape, rate or scale, since conventions differ on those."""
    named = name in ("sd", "scale", "rate", "rates", "cuts", "shape", "df", "corr", "size")
    if not named or value == Name(name):
        return latex(value)
    words = {"sd": "SD", "corr": "correlation"}.get(name, name)
    return rf"\text{{{words}}}\; {latex(value)}"


def _keywords(call: Call) -> list[str]:
    return [
        rf"\text{{among}}\; {condition(value)}" if key == "among" else f"{symbol(key)} = {latex(value)}"
        for key, value in call.keywords
    ]


def _applied(name: str, args: list[str]) -> str:
    return rf"\mathrm{{{escape(name)}}}" + _bracket(r",\, ".join(args))


def _subscript(base: str, index: str) -> str:
    return f"{{{base}}}_{{{index}}}"


def _bracket(inner: str, pair: str = "()") -> str:
    if pair == "||" or r"\frac" in inner or r"\begin{cases}" in inner:
        return rf"\left{pair[0]} {inner} \right{pair[1]}"
    return pair[0] + inner + pair[1]
