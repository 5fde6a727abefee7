"""Whether an expression is well formed, and which axes its value has.

Broadcasting hides mistakes when sizes coincide, so axes are inferred before anything is evaluated.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from .. import limits
from ..errors import InputError, mistake, suggest
from ..habits import family_hint, function_hint
from .axes import ValueShape, join, only_keywords
from .distributions import RANDOM
from .evaluate import as_value, evaluate, interpret
from .expression import (
    MATRIX,
    PRECEDENCE,
    Call,
    Name,
    Node,
    Number,
    Text,
    calls,
    is_call,
    names,
    text,
)
from .functions import ACROSS_ELEMENTS, FUNCTIONS, STRUCTURES, Array
from .random_shapes import distribution_axes, refuse_partial_likelihood
from .visit_shapes import matrix_axes, refuse_structures, structure_axes

__all__ = ["BROKEN", "Scope", "ValueShape", "join", "only_keywords"]

BROKEN = "?"  # the name that stands in for an expression whose mistake is already reported
_ELSEWHERE = {
    "E": "an estimand's `definition`",
    "fitted": "`generate`, with a `cohort`",
    **dict.fromkeys(("P", "estimate", "se", "low", "high", "z", "output"), "a decision, a look or a subset"),
    "predictive": "a look",
    **dict.fromkeys(("obrien_fleming", "pocock"), "a decision or a look"),
    "pending": "an analysis, a rule or an output, in a study with `timing`",
}
_CALLED_HERE = {
    "c": "[a, b, ...]",
    "ifelse": "where(test, a, b)",
    "ln": "log(x)",
    "pmin": "minimum(a, b)",
    "pmax": "maximum(a, b)",
    "pnorm": "normal_cdf(z)",
    "qnorm": "normal_quantile(p)",
    "survdiff": "logrank(time, died, arm)",
    "median": "quantile(x, 0.5)",
    **dict.fromkeys(("plogis", "inv_logit", "invlogit", "sigmoid", "logistic"), "expit(x)"),
    **dict.fromkeys(("N", "rnorm"), "normal(mean, sd)"),
    **dict.fromkeys(
        ("mvnormal", "mvrnorm", "rmvnorm", "multivariate_normal"), "multi_normal(mean, sd, corr)"
    ),
    **dict.fromkeys(("cs", "compound_symmetry"), "exchangeable(rho)"),
    **dict.fromkeys(("us", "unstructured"), "a line `corr: lkj(1, size=4)`"),
    **dict.fromkeys(("p", "Pr"), "P(condition)"),
}
_LOGIC = ("and", "or", "not", "any", "all")


@dataclass
class Scope:
    """The names that an expression may read.

    `constants` holds the values that are the same in every trial. `special` checks the functions that
    belong to one part of a study. A `broken` name's own line has a mistake, which is reported there.
    """

    names: dict[str, ValueShape] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    special: dict[str, Callable[[Call], ValueShape | None]] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)
    hints: dict[str, str] = field(default_factory=dict)
    state: frozenset[str] = frozenset()  # the names that looks may update
    blanked: frozenset[str] = frozenset()  # the columns in which the study's `missing` leaves blanks

    @classmethod
    def of_scenario(cls, values: Mapping[str, float | str | tuple[float, ...] | list[float]]) -> "Scope":
        """Return the scope that holds a scenario's values."""
        sizes = {name: len(x) if isinstance(x, tuple | list) else None for name, x in values.items()}
        constants = {name: as_value(level) for name, level in values.items()}
        return cls({name: ValueShape(size=size) for name, size in sizes.items()}, constants, broken={BROKEN})

    @property
    def columns(self) -> list[str]:
        """The data columns: the names that vary by participant, apart from `row`."""
        return [name for name, axes in self.names.items() if axes.rows and name != "row"]

    def signature(self, read: Iterable[str]) -> Hashable:
        """Return all that can decide the checking of expressions that read only these names."""
        values = [(name, *self.constants[name].flat) for name in sorted(self.constants.keys() & read)]
        return (*self.names.items(),), (*self.constants,), frozenset(self.broken), (*values,)

    def copy(self) -> "Scope":
        names, constants, hints = dict(self.names), dict(self.constants), dict(self.hints)
        return Scope(names, constants, {}, set(self.broken), hints, self.state, self.blanked)

    def axes(self, node: Node) -> ValueShape:
        """Check an expression that draws nothing, and return its axes."""
        return interpret(node, self._leaf, self._call, self._special)

    def random_axes(self, node: Node, rows: bool) -> ValueShape:
        """Return the axes of an expression that may draw: per participant if `rows`, and otherwise once."""
        refuse_partial_likelihood(node)
        drawing = replace(self, special=dict(self.special))
        if _nested_draws(node) > limits.NESTED_DRAWS:
            raise mistake(
                f"more than {limits.NESTED_DRAWS} draws are nested", "give some a line of their own"
            )
        drawing.special |= dict.fromkeys(
            RANDOM, lambda call: join([drawing.distribution(call), ValueShape(rows)], call)
        )
        return drawing.axes(node)

    def single(self, node: Node, what: str, rows: bool = False) -> None:
        """Check that an expression is one number per trial or, with `rows`, per participant."""
        axes = self.axes(node)
        if axes.rows and not rows:
            raise mistake(f"{what} varies by participant", "summarise it with mean(), sum() or count()")
        if axes.size is not None:
            raise mistake(f"{what} is a vector", "pick an element, or use any(), all() or total()")

    def one_or_each(self, node: Node, what: str, values: Node) -> None:
        """Check that an expression is one number per participant, or one for each element of `values`."""
        size, wanted = self.axes(node).size, self.axes(values).size
        if wanted is None:
            self.single(node, what, rows=True)
        elif size not in (None, wanted):
            cause = f"{what} has {size} elements, and `{text(values)}` has {wanted}"
            raise mistake(cause, "give one for each element, or one for all")

    def condition(self, node: Node) -> None:
        """Refuse a plain number where a condition belongs: anything but 0 would count as true."""
        parts: tuple[Node, ...] = ()
        if isinstance(node, Call):
            parts = {"where": node.args[1:], "index": node.args[:1], "list": node.args}.get(node.function, ())
        for part in parts:
            self.condition(part)
        is_number = self.is_constant(node) and not np.isin(evaluate(node, self.constants), (0, 1)).all()
        if is_number or is_call(node, *_ELSEWHERE):
            raise mistake(f"`{text(node)}` is a number, not a condition", "compare it, as in `x > 0.5`")

    def whole(self, node: Node, what: str, most: int) -> int:
        """Return the value of an expression that must be the same whole number in every trial."""
        self.single(node, what)
        if not self.is_constant(node):
            raise mistake(f"{what} varies between trials", "use numbers and scenario values")
        value = evaluate(node, self.constants).item()
        if not 1 <= value <= most or abs(value - round(value)) > 1e-9:
            raise mistake(
                f"{what} is {value:.12g}", f"it must be a whole number from 1 to {most:,}; // rounds down"
            )
        return round(float(value))

    def is_constant(self, node: Node) -> bool:
        """Whether an expression has the same value in every trial of the scenario."""
        return names(node) <= self.constants.keys() and not calls(node, *RANDOM, *_ELSEWHERE, "count")

    def distribution(self, call: Call) -> ValueShape:
        """Check a distribution, and return the axes of its parameters joined with its `size=`."""
        return distribution_axes(self, call)

    def check_strata(self, strata: Node) -> None:
        """Refuse strata that are the same for everyone."""
        if not self.axes(strata).rows:
            raise mistake("`strata` does not vary by participant", "name a column, or list several")

    def _is_text(self, node: Node) -> bool:
        """Whether a node is text in quotes, or a scenario value that is text."""
        if isinstance(node, Name) and node.id in self.constants:
            return bool(self.constants[node.id].dtype == object)
        return isinstance(node, Text)

    def _leaf(self, node: Number | Text | Name) -> ValueShape:
        if isinstance(node, Text):
            raise mistake(
                f"{text(node)} is text", 'text can only be compared with a column, as in sex == "F"'
            )
        if isinstance(node, Number):
            return ValueShape()
        if node.id in self.broken:
            raise InputError
        if self._is_text(node):
            raise mistake(f"`{node.id}` is text, not a number", f'compare it, as in {node.id} == "..."')
        if node.id not in self.names:
            hint = self.hints.get(node.id) or family_hint(node.id) or suggest(node.id, self.names)
            raise mistake(f"unknown name `{node.id}`", hint)
        return self.names[node.id]

    def _call(self, call: Call, args: list[ValueShape]) -> ValueShape:
        axes, name = _apply(call, args), call.function
        for key, value in call.keywords:
            is_per_participant = FUNCTIONS[name].over == "participants"
            if key == "among":
                self.condition(value)
            if key == "strata":
                self.check_strata(value)
            elif self.axes(value).size not in (None, args[0].size if args else None):
                raise mistake(
                    f"`{key}=` does not have the length of `{text(call)}`'s values", "make them agree"
                )
            if self.axes(value).rows and not is_per_participant:
                axes = ValueShape(True, axes.size)
        if name in ("and", "or") and any(isinstance(arg, Number) for arg in call.args):
            raise mistake(f"`{text(call)}` joins a number", "write each side in full, as in x == 1 or x == 2")
        for arg in _conditions_in(call):
            if not is_call(arg, *_LOGIC):
                self.condition(arg)
        if name == "index" and self.is_constant(call.args[1]):  # PyTensor would not notice one out of range
            FUNCTIONS[name].numpy(np.zeros((1, 1, args[0].size or 1)), evaluate(call.args[1], self.constants))
        return axes

    def _special(self, call: Call) -> ValueShape | None:
        """Return the axes of a call with rules of its own, and None for an ordinary function."""
        name = call.function
        if name in ("==", "!=") and {type(arg) for arg in call.args} in ({Name, Text}, {Name}):
            others = [arg for arg in call.args if not self._is_text(arg)]
            if len(others) < len(call.args):
                return self.axes(others[0]) if others else ValueShape()
        if name in self.special:
            return self.special[name](call)
        if name in RANDOM:
            raise mistake(f"`{name}` draws, which is not possible here", "give the draw a line of its own")
        if name in _ELSEWHERE:
            raise mistake(f"`{name}()` cannot be used here", f"it belongs in {_ELSEWHERE[name]}")
        if name not in FUNCTIONS:
            known = [
                function
                for function in (*FUNCTIONS, *RANDOM, *self.special)
                if function not in (*PRECEDENCE, "list", MATRIX)
            ]
            hint = function_hint(name) or suggest(name, known)
            if name in _CALLED_HERE:
                hint = f"write {_CALLED_HERE[name]}"
            raise mistake(f"unknown function `{name}`", f"write {name}*(...)" if name in self.names else hint)
        return None


def _conditions_in(call: Call) -> tuple[Node, ...]:
    """Return the arguments that a call takes as true or false."""
    if call.function in _LOGIC:
        return call.args
    return call.args[:1] if call.function == "where" else ()


def _nested_draws(node: Node) -> int:
    """Return the greatest number of draws that lie one within another."""
    if not (isinstance(node, Call) and calls(node, *RANDOM)):
        return 0
    within = max(map(_nested_draws, node.children), default=0)
    return within + 1 if node.function in RANDOM else within


def _check_arity(call: Call) -> None:
    """Refuse a call with the wrong number of arguments. A function with no arity takes one or more."""
    name, arity = call.function, FUNCTIONS[call.function].arity
    is_right = bool(call.args) if arity is None else len(call.args) == arity
    if not is_right:
        hint = f"`{name}` takes {arity or 'at least 1'}"
        pairwise = f"; {name}imum(a, b) compares two values" if name in ("min", "max") else ""
        raise mistake(f"`{text(call)}` has the wrong number of arguments", hint + pairwise)


def _apply(call: Call, args: list[ValueShape]) -> ValueShape:
    """Return the axes of an ordinary function's result, from those of its arguments."""
    name, function = call.function, FUNCTIONS[call.function]
    only_keywords(call, [*function.keywords, *(["among"] if function.over == "participants" else [])])
    if name == "count" and not args:
        return ValueShape()
    _check_arity(call)
    rows = any(arg.rows for arg in args)
    if name in STRUCTURES or (name == "where" and any(arg.is_structure for arg in args)):
        return structure_axes(call, args)
    refuse_structures(call, args)
    if name == MATRIX:
        return matrix_axes(call, rows)
    if name == "list":
        if any(arg.size is not None for arg in args):
            raise mistake(f"`{text(call)}` is a list of vectors", "a vector holds single numbers")
        return ValueShape(rows, len(args))
    if name in ("index", *ACROSS_ELEMENTS) and args[0].size is None:
        hint = "make one with [a, b, ...] or size=; under `scenarios`, with [[a, b, ...]]"
        raise mistake(f"`{text(call.args[0])}` is not a vector", hint)
    if name == "index":
        return ValueShape(rows, args[1].size)
    if name == "logrank":
        if any(arg != ValueShape(rows=True) for arg in args):
            hint = "write logrank(time, died, arm), with one value of each for every participant"
            raise mistake(f"`{text(call)}` does not have three columns", hint)
        return ValueShape()
    if function.over == "participants":
        if not args[0].rows or any(arg != ValueShape() for arg in args[1:]):
            hint = f"`{name}` runs over participants; total(), any() and all() run over a vector"
            raise mistake(f"`{text(call)}` has no participants to run over", hint)
        return ValueShape(size=args[0].size)
    return ValueShape(rows) if function.over == "vector" else join(args, call)
