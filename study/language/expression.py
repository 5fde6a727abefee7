"""The syntax tree of the study language: parsing, printing and rewriting.

Operators, lists and indexing are calls like any other, so a tree has only four kinds of node.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from itertools import islice, pairwise
from typing import NamedTuple, TypeGuard

from .. import limits
from ..errors import InputError, mistake
from ..habits import token_hint


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Name:
    id: str


class Contents(NamedTuple):
    """The names that a tree reads, and the functions that it calls."""

    names: frozenset[str]
    functions: frozenset[str]


@dataclass(frozen=True)
class Call:
    """A function or an operator, applied to its arguments.

    `chained` marks the `and` of `a < b < c`, whose two links share one value of `b`.
    """

    function: str
    args: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()
    written: str = field(default="", compare=False, repr=False)
    chained: bool = field(default=False, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        calls = [child for child in self.children if isinstance(child, Call)]
        object.__setattr__(self, "depth", 1 + max((call.depth for call in calls), default=0))
        object.__setattr__(self, "size", len(self.children) + sum(call.size for call in calls))
        if self.depth > limits.EXPRESSION_DEPTH or self.size > limits.EXPRESSION_SIZE:
            raise _too_large()

    @property
    def children(self) -> tuple["Node", ...]:
        return (*self.args, *(value for _, value in self.keywords)) if self.keywords else self.args

    @cached_property
    def contents(self) -> Contents:
        """What the tree reads and calls. It is kept, since every scenario asks for it."""
        parts = list(walk(self))
        read = frozenset(part.id for part in parts if isinstance(part, Name))
        return Contents(read, frozenset(part.function for part in parts if isinstance(part, Call)))

    def keyword(self, name: str) -> "Node | None":
        return dict(self.keywords).get(name)

    def without(self, *keywords: str) -> "Call":
        kept = tuple(pair for pair in self.keywords if pair[0] not in keywords)
        return self if len(kept) == len(self.keywords) else Call(self.function, self.args, kept)


type Node = Number | Text | Name | Call

MATRIX = "nested list"  # the function of a list of lists, which is a correlation matrix
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
PRECEDENCE = (
    {"or": 1, "and": 2, "not": 3}
    | dict.fromkeys(COMPARISONS, 4)
    | {"+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "neg": 7, "**": 8, "index": 9}
)
_BINARY = PRECEDENCE.keys() - {"not", "neg", "index"}
_WORDS = {"true": 1.0, "false": 0.0, "True": 1.0, "False": 0.0, "TRUE": 1.0, "FALSE": 0.0}
_PLAIN_NAME = r"[^\W\d]\w*"
# A balance quantity such as smd[x1:x2]@a2 is one name: its brackets hold a formula term, not an index.
_BALANCE = r"(?:smd|ks|variance_ratio|mean_treated|mean_control)\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
_NAME = rf"(?:{_BALANCE}|{_PLAIN_NAME})(?:@\w+)?"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<symbol>\*\*|//|[<>=!]=|[-−+*/%^<>=()\[\],]|(?:and|or|not)\b)
    |(?P<name>{_NAME}|`[^`]+`)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<stray>\S)""",
    re.VERBOSE,
)
_SPELLINGS = {"^": "**", "−": "-"}
_HINTS = {
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`",
    "=": "compare with `==`",
    "~": "write `name: distribution(...)`",
    ",": "write numbers with a decimal point and no thousands separator, and a vector in brackets",
    ".": "put a name that holds a dot or a space in backticks",
    "%": "write 20% as 0.2; `%` is the remainder, as in row % 2",
    "≤": "write `<=`",
    "≥": "write `>=`",
    "≠": "write `!=`",
    "–": "write a plain `-`",
    **dict.fromkeys("×·", "write `*`"),
    **dict.fromkeys("“”‘’", 'write plain quotes, as in "F"'),
}


@lru_cache(maxsize=4096)
def parse(source: str) -> Node:
    """Return the tree of an expression. Nothing in it is ever run as Python."""
    parser = _Parser(source)
    node = parser.expression(0)
    parser.expect("")
    return node


def is_name(word: str) -> bool:
    """Whether `word` can be written in an expression as it stands."""
    return bool(re.fullmatch(_PLAIN_NAME, word)) and word not in {"and", "or", "not", *_WORDS}


def text(node: Node, within: int = 0) -> str:
    """Return the canonical spelling of a tree, in brackets if it binds less tightly than `within`.

    The spelling parses back to the same tree.
    """
    match node:
        case Number(value):
            spelt = repr(float(value)).removesuffix(".0")
            return f"({spelt})" if spelt.startswith("-") and within > PRECEDENCE["neg"] else spelt
        case Text(value):
            return f"'{value}'" if '"' in value else f'"{value}"'
        case Name(name):
            return name if is_name(name) or re.fullmatch(rf"(?=.*[\[@]){_NAME}", name) else f"`{name}`"
    if node.function not in PRECEDENCE:
        inner = ", ".join([*map(text, node.args), *(f"{key}={text(value)}" for key, value in node.keywords)])
        return f"[{inner}]" if node.function in ("list", MATRIX) else f"{node.function}({inner})"
    spelt = _operation_text(node)
    return f"({spelt})" if PRECEDENCE[node.function] < within else spelt


def _operation_text(node: Call) -> str:
    """Spell an operator and its operands, with brackets around those that bind less tightly."""
    operator, first = node.function, node.args[0]
    level = PRECEDENCE[operator]
    if node.chained:
        operands, operators = unchained(node)
        shown = [text(operand, PRECEDENCE["<"] + 1) for operand in operands]
        links = (f" {sign} {right}" for sign, right in zip(operators, shown[1:], strict=True))
        return shown[0] + "".join(links)
    if operator == "index":
        return f"{text(first, level)}[{text(node.args[1])}]"
    if operator in _BINARY:
        left = level + 1 if operator in ("**", *COMPARISONS) else level  # these do not group to the left
        right = level + 2 if operator == "%" else level + 1  # a sign after `%` needs brackets
        return f"{text(first, left)} {operator} {text(node.args[1], right)}"
    return ("-" if operator == "neg" else "not ") + text(first, level)


def walk(node: Node) -> Iterator[Node]:
    """Yield every node of a tree, parents first and left to right."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Call):
            pending.extend(reversed(node.children))


def names(*nodes: Node | None) -> set[str]:
    """Return the names that the trees read."""
    read = {node.id for node in nodes if isinstance(node, Name)}
    return read.union(*(node.contents.names for node in nodes if isinstance(node, Call)))


def calls(node: Node, *functions: str) -> list[Call]:
    """Return the calls of any of `functions` in a tree."""
    if not isinstance(node, Call) or node.contents.functions.isdisjoint(functions):
        return []
    return [part for part in walk(node) if is_call(part, *functions)]


def is_call(node: Node | None, *functions: str) -> TypeGuard[Call]:
    """Whether the outermost node is a call of one of `functions`."""
    return isinstance(node, Call) and node.function in functions


def element(vector: Node, position: int) -> Node:
    """Return an element of a vector: as it is written, if the vector is a list."""
    if is_call(vector, "list") and position < len(vector.args):
        return vector.args[position]
    return Call("index", (vector, Number(position)))


def joined(operator: str, nodes: Sequence[Node]) -> Node:
    """Return the sum or the product of one or more trees."""
    if len(nodes) > 16:  # in halves, so that the tree stays shallow
        nodes = [joined(operator, half) for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :])]
    return reduce(lambda left, right: Call(operator, (left, right)), nodes)


def chain(operands: Sequence[Node], operators: Sequence[str]) -> Node:
    """Build the tree of `a < b <= c` from its operands and the comparisons between them."""
    links = [Call(sign, pair) for sign, pair in zip(operators, pairwise(operands), strict=True)]
    return reduce(lambda left, right: Call("and", (left, right), chained=True), links)


def unchained(node: Call) -> tuple[list[Node], list[str]]:
    """Return the operands of a chain of comparisons, each once, and the comparisons between them."""
    if not node.chained:
        return list(node.args), [node.function]
    earlier, last = node.args
    assert isinstance(earlier, Call)
    assert isinstance(last, Call)
    operands, operators = unchained(earlier)
    return [*operands, last.args[1]], [*operators, last.function]


def operands(operator: str, node: Node) -> list[Node]:
    """Return the parts that an operator such as `and` joins, however they are bracketed."""
    return [x for part in node.args for x in operands(operator, part)] if is_call(node, operator) else [node]


def in_full(lines: Mapping[str, Node]) -> dict[str, Node]:
    """Return these lines, each with the earlier ones that it reads written out."""
    written_out: dict[str, Node] = {}
    for name, line in lines.items():
        written_out[name] = substitute(line, written_out)
    return written_out


def upstream(lines: Mapping[str, Node], start: Iterable[str]) -> set[str]:
    """Return these names and all that their lines read, directly or not. A line reads those above it."""
    reached = set(start)
    for name, line in reversed(list(lines.items())):
        if name in reached:
            reached |= names(line)
    return reached


def downstream(lines: Mapping[str, Node], start: Iterable[str]) -> set[str]:
    """Return these names, and all the lines that read them, directly or not."""
    reached = set(start)
    for name, line in lines.items():
        if names(line) & reached:
            reached.add(name)
    return reached


def rewrite(node: Node, change: Callable[[Node], Node | None]) -> Node:
    """Replace each outermost node of a tree by what `change` gives for it, unless that is None."""
    if (changed := change(node)) is not None:
        return changed
    if not isinstance(node, Call):
        return node
    args = tuple([rewrite(arg, change) for arg in node.args])
    keywords = tuple([(key, rewrite(value, change)) for key, value in node.keywords])
    return Call(node.function, args, keywords, node.written, node.chained)


def substitute(node: Node, definitions: Mapping[str, Node]) -> Node:
    """Replace the names in a tree by their definitions."""
    if names(node).isdisjoint(definitions):
        return node
    return rewrite(node, lambda part: definitions.get(part.id) if isinstance(part, Name) else None)


def _can_be_called(name: str) -> bool:
    return is_name(name) and name not in (*PRECEDENCE, "list")


def _too_large() -> InputError:
    return mistake(
        "the expression is too large",
        f"the limits are {limits.EXPRESSION_DEPTH} levels and {limits.EXPRESSION_SIZE:,} terms, "
        "with derived lines written out; a long sum is shorter as total(b * [x1, x2, ...])",
    )


class _Parser:
    """Precedence climbing over the tokens of one expression."""

    def __init__(self, source: str) -> None:
        self.source = source
        most = 5 * limits.EXPRESSION_SIZE  # leaves each term room for its brackets, commas and keyword
        self.tokens = list(islice(_TOKEN.finditer(source), most))
        if len(self.tokens) == most:
            raise _too_large()
        self.position = 0
        self.nesting = 0

    def peek(self, ahead: int = 0) -> str:
        at = self.position + ahead
        token = self.tokens[at].group() if at < len(self.tokens) else ""
        return _SPELLINGS.get(token, token)

    def accept(self, token: str) -> bool:
        """Move past the next token if it is this one, and say whether it was."""
        if self.peek() != token:
            return False
        self.position += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(
                f"expected `{token}`" if token else "an operator such as `*` may be missing"
            )

    def unexpected(self, hint: str) -> InputError:
        shown = self.source if len(self.source) < 100 else self.source[:100] + "..."
        if not (token := self.peek()):
            return mistake(f"`{shown}` ends too early", hint)
        return mistake(
            f"unexpected `{token}` in `{shown}`", token_hint(token, self.source) or _HINTS.get(token, hint)
        )

    def expression(self, floor: int) -> Node:
        self.nesting += 1
        if self.nesting > limits.EXPRESSION_DEPTH:
            raise _too_large()
        left = self.operand()
        compared: Node | None = None
        while (operator := self.peek()) in _BINARY and PRECEDENCE[operator] >= floor:
            if operator == "%" and self.peek(1) in ("+", "-", "*", "/", ")", "]", ",", ""):
                raise self.unexpected("")  # 20% + x would be the remainder of 20 over +x
            self.position += 1
            right = self.expression(PRECEDENCE["neg"] if operator == "**" else PRECEDENCE[operator] + 1)
            if operator in COMPARISONS and compared is not None:  # a < b < c
                left = Call("and", (left, Call(operator, (compared, right))), chained=True)
            else:
                left = Call(operator, (left, right))
            compared = right if operator in COMPARISONS else None
        self.nesting -= 1
        return left

    def operand(self) -> Node:
        if self.accept("not"):
            return Call("not", (self.expression(PRECEDENCE["not"]),))
        if self.accept("+"):
            return self.expression(PRECEDENCE["neg"])
        if self.accept("-"):
            inner = self.expression(PRECEDENCE["neg"])
            return Number(-inner.value) if isinstance(inner, Number) else Call("neg", (inner,))
        if self.accept("("):
            node = self.expression(0)
            self.expect(")")
        elif self.accept("["):
            node = Call("list", self.arguments("]")[0])
        else:
            node = self.word()
            if isinstance(node, Name) and _can_be_called(node.id) and self.accept("("):
                start = self.tokens[self.position - 2].start()
                args, keywords = self.arguments(")")
                node = Call(
                    node.id, args, keywords, self.source[start : self.tokens[self.position - 1].end()]
                )
        while self.accept("["):
            node = Call("index", (node, self.expression(0)))
            self.expect("]")
        return node

    def word(self) -> Node:
        token = self.peek()
        kind = self.tokens[self.position].lastgroup if token else None
        if kind not in ("number", "text", "name") or (kind == "number" and math.isinf(float(token))):
            raise self.unexpected("expected a number, a name or `(`")
        if re.match(r"0[0-9]", token):  # what is left of 1,000 or 0,025
            raise self.unexpected(_HINTS[","])
        self.position += 1
        if kind == "text":
            return Text(token[1:-1])
        if kind == "number":
            return Number(float(token))
        return Number(_WORDS[token]) if token in _WORDS else Name(token.strip("`"))

    def arguments(self, closing: str) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        args: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self.accept(closing):
            if closing == ")" and self.peek(1) == "=":
                if not is_name(key := self.peek()) or key in keywords:
                    raise self.unexpected("each `name=` is given once")
                self.position += 2
                keywords[key] = self.expression(0)
            elif keywords:
                raise self.unexpected("arguments without a name come first")
            else:
                args.append(self.expression(0))
            if not self.accept(","):
                self.expect(closing)
                break
        return tuple(args), tuple(keywords.items())
