"""A question about a posterior, reduced to functions of a few variables whose posteriors are known.

Three rewrites lead there. `on_one_subject` turns a condition such as `abs(p[1] - p[0]) < margin` into
comparisons of one expression with thresholds, so that its probability follows from that expression's CDF.
`template` replaces each part that is linear in normal parameters by one variable, whose posterior is known.
`elements` then writes a vector out as one scalar expression for each of its elements.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...study.language.evaluate import interpret
from ...study.language.expression import Call, Name, Node, Number, Text, calls, names, rewrite, walk
from ...study.language.functions import OVER_PARTICIPANTS
from .affine import is_linear
from .recognise import ConjugateModel

# No expression made of these is constant over a stretch, unless it is constant everywhere.
SMOOTH = ("+", "-", "*", "/", "**", "neg", "exp", "log", "sqrt", "expit", "logit")
SUBJECT = "#subject"  # no name in a study can begin with #
ORDERINGS = ("<", "<=", ">", ">=")


@dataclass(frozen=True)
class Condition:
    """`logic` reads the parameters through `subject` alone, and changes only at the `thresholds`."""

    subject: Node
    thresholds: tuple[Node, ...]
    logic: Node

    @cached_property
    def holds_below(self) -> bool | None:
        """For a single comparison, whether it holds below its threshold."""
        match self.logic:
            case Call(function, sides) if function in ORDERINGS and Name(SUBJECT) in sides:
                is_less_than = function in ("<", "<=")
                return is_less_than if sides[0] == Name(SUBJECT) else not is_less_than
        return None


def on_one_subject(condition: Node, parameters: set[str]) -> Condition | None:
    """Rewrite a condition as comparisons of one expression with constants, or give None.

    `a < b` with parameters on both sides becomes `a - b < 0`, and `abs(a) < c` has the thresholds c and -c.
    """
    subjects: set[Node] = set()
    thresholds: list[Node] = []

    def comparison(node: Node) -> Node | None:
        """A comparison with `SUBJECT` on one side. None makes `rewrite` descend, as into `and` and `or`."""
        if not (isinstance(node, Call) and names(node) & parameters):
            return node
        if node.function not in ORDERINGS:
            return None if node.function in ("and", "or", "not") else node
        sides = list(node.args)
        if all(names(side) & parameters for side in sides):
            sides = [Call("-", node.args), Number(0)]
        position = 0 if names(sides[0]) & parameters else 1
        subject, threshold = sides[position], sides[1 - position]
        sides[position] = Name(SUBJECT)
        thresholds.append(threshold)
        if isinstance(subject, Call) and subject.function == "abs":
            subject, sides[position] = subject.args[0], Call("abs", (Name(SUBJECT),))
            thresholds.append(Call("neg", (threshold,)))
        subjects.add(subject)
        return Call(node.function, tuple(sides))

    logic = rewrite(condition, comparison)
    if len(subjects) != 1 or names(logic) & parameters:
        return None
    return Condition(subjects.pop(), tuple(thresholds), logic)


@dataclass
class Template:
    """`node` names the largest parts of an expression that are constant, or linear in normal parameters."""

    node: Node
    constants: dict[str, Node] = field(default_factory=dict)
    linear: dict[str, Node] = field(default_factory=dict)


def template(node: Node, model: ConjugateModel, parameters: set[str]) -> Template | None:
    """Name the largest constant and linear parts of an expression.

    Give None if it runs over participants with a parameter, other than linearly.
    """
    reduced = Template(node)
    named: dict[Node, Name] = {}

    def name_of(part: Node) -> Node | None:
        read = names(part) & parameters
        if isinstance(part, Number):
            return part
        if read and not (read <= model.normal.keys() and is_linear(part, model.normal)):
            return None
        name = named.setdefault(part, Name(f"#{len(named)}"))
        (reduced.linear if read else reduced.constants)[name.id] = part
        return name

    reduced.node = rewrite(node, name_of)
    return None if calls(reduced.node, *OVER_PARTICIPANTS) else reduced


def elements(node: Node, constants: dict[str, tuple[float, ...]], sizes: dict[str, int]) -> list[Node | None]:
    """Each element of a template's node, in numbers and variables such as `p[0]`.

    An element is None if it is not made of `SMOOTH` functions alone.
    """

    def leaf(part: Number | Text | Name) -> list[Node | None]:
        if not isinstance(part, Name):
            return [part]
        if part.id in constants:
            return [Number(value) for value in constants[part.id]]
        return [Name(f"{part.id}[{element}]") for element in range(sizes[part.id])]

    def apply(call: Call, args: list[list[Node | None]]) -> list[Node | None]:
        vector = args[0]
        match call.function:
            case "list":
                return [arg[0] for arg in args]
            case "index":
                by_position: dict[Node | None, Node | None] = {Number(i): v for i, v in enumerate(vector)}
                return [by_position.get(position) for position in args[1]]
            case "total" if len(vector) == 2:
                return [_element("+", vector)]
            case "total" | "any" | "all":
                return [None]
        size = max(map(len, args))
        return [_element(call.function, [arg[i % len(arg)] for arg in args]) for i in range(size)]

    return interpret(node, leaf, apply)


def _element(function: str, args: list[Node | None]) -> Node | None:
    """One function of scalars. None if it is not `SMOOTH`, or if an argument is None or a blank."""
    known = tuple(arg for arg in args if arg is not None)
    if any(isinstance(arg, Number) and np.isnan(arg.value) for arg in known):
        return None
    if function == "where" and isinstance(args[0], Number):
        return args[1] if args[0].value else args[2]
    return Call(function, known) if function in SMOOTH and len(known) == len(args) else None


def variables(node: Node) -> list[str]:
    """The names that a tree reads, in order of appearance."""
    return list(dict.fromkeys(part.id for part in walk(node) if isinstance(part, Name)))
