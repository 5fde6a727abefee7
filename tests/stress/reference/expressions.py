"""The study language, as far as the generator uses it, evaluated by NumPy or by PyTensor.

The last two axes of a value are the participant and the vector. Any axes before them run over points.
"""

import ast
import operator
from dataclasses import dataclass

import numpy as np

from stress.generator.rewriting import DRAWS, parse

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Gt: operator.gt,
    ast.Eq: operator.eq,
}


@dataclass(frozen=True)
class Law:
    """A distribution with evaluated arguments. Those of a mixture are its weights and a list of laws."""

    name: str
    arguments: list
    keywords: dict

    @property
    def size(self):
        return int(self.keywords["size"].item()) if "size" in self.keywords else 1


def evaluate(text, values, library, expit):
    """The value of a line, or its `Law`. `library` is `numpy` or `pytensor.tensor`."""
    functions = {
        "exp": library.exp,
        "abs": library.abs,
        "where": library.where,
        "expit": expit,
        "total": lambda vector: vector.sum(axis=-1, keepdims=True),
    }

    def value(node):
        match node:
            case ast.Constant(constant):
                return np.full((1, 1), float(constant))
            case ast.Name(name):
                return values[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return OPERATORS[type(sign)](value(left), value(right))
            case ast.Subscript(vector, position):
                return value(vector)[..., 0, :][..., value(position)[:, 0].astype(int)][..., None]
            case ast.List(items):
                elements = [value(item) for item in items]
                if isinstance(elements[0], Law):
                    return elements
                module = np if all(isinstance(element, np.ndarray) for element in elements) else library
                return module.concatenate(module.broadcast_arrays(*elements), axis=-1)
            case ast.Call(ast.Name(name), arguments, keywords) if name in DRAWS:
                return Law(name, [value(x) for x in arguments], {x.arg: value(x.value) for x in keywords})
            case ast.Call(ast.Name(name), arguments):
                return functions[name](*map(value, arguments))
        raise NotImplementedError(ast.unparse(node))

    return value(parse(text).body)


def piecewise_log_likelihood(law, x, library):
    """The log hazard at `x` if it is an event, less each piece's rate times the time spent in that piece."""
    rates, cuts = law.arguments[0], law.keywords["cuts"][0]
    starts, stops = np.array([0, *cuts]), np.array([*cuts, np.inf])
    exposure = np.clip(x - starts, 0, stops - starts)
    has_event = (starts < x) & (x <= stops) & (law.keywords.get("event", 1) == 1)
    terms = library.where(has_event, library.log(rates), 0) - rates * exposure
    return terms.sum(axis=-1, keepdims=True)


def support(law):
    """The ends of a prior's support."""
    if law.name == "mixture":
        return support(law.arguments[1][0])
    if law.name == "uniform":
        return tuple(end.item() for end in law.arguments)
    low = -np.inf if law.name in ("normal", "student_t") else 0.0
    high = 1.0 if law.name == "beta" else np.inf
    return tuple(
        np.asarray(law.keywords.get(key, end)).item() for key, end in [("lower", low), ("upper", high)]
    )
