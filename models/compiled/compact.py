"""A model of many covariates, restated in vectors. Term by term, its code would grow with their number.

The parameters keep their order, so a point of one model is the same point of the other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from ...study.language.expression import Call, Name, Node, Number, element, joined, rewrite
from ...study.language.shapes import Scope, ValueShape
from ...study.program import Prior, Program

FEWEST = 8  # with fewer, one loop that holds every term is quicker


def compact(program: Program) -> Program:
    """The same model, with each long run of like priors as a vector, and each long sum as a product."""
    priors: dict[str, Prior] = {}
    elements: dict[Node, Node] = {}
    for (distribution, size), group in groupby(program.priors.values(), lambda x: (x.distribution, x.size)):
        run = [prior.name for prior in group]
        if size is None and len(run) >= FEWEST:
            priors[run[0]] = Prior(run[0], distribution, len(run))
            elements |= {Name(name): element(Name(run[0]), i) for i, name in enumerate(run)}
        else:
            priors |= {name: program.priors[name] for name in run}
    merged = _rewritten(replace(program, priors=priors), elements.get)
    return _rewritten(merged, lambda part: _as_products(part, merged))


def _rewritten(program: Program, change: Callable[[Node], Node | None]) -> Program:
    def new(distribution: Call) -> Call:
        changed = rewrite(distribution, change)
        assert isinstance(changed, Call)
        return changed

    return Program(
        {name: replace(x, distribution=new(x.distribution)) for name, x in program.priors.items()},
        [replace(x, distribution=new(x.distribution)) for x in program.likelihoods],
        inputs=program.inputs,
    )


def _as_products(node: Node, program: Program) -> Node | None:
    """`a + b[0]*x + b[1]*z + ...` as `a + total(b[[0, 1, ...]] * [x, z, ...])`; None for anything else."""
    if len(terms := list(_terms(node))) < FEWEST:
        return None
    scope = Scope(program.inputs)
    by_vector: dict[Node, list[tuple[Node, Node, Node]]] = defaultdict(list)
    for term in terms:
        factors = list(_factors(term))
        column = joined("*", [x for x in factors if not program.parameters_in(x)] or [Number(1)])
        match [x for x in factors if program.parameters_in(x)]:
            case [Call("index", (Name() as vector, Number() as position))] if scope.axes(
                column
            ) == ValueShape(True):
                by_vector[vector].append((term, position, column))
    long = {vector: products for vector, products in by_vector.items() if len(products) >= FEWEST}
    for source, products in long.items():
        taken, positions, columns = zip(*products, strict=True)
        product = Call("*", (Call("index", (source, Call("list", positions))), Call("list", columns)))
        terms = [*(term for term in terms if term not in taken), Call("total", (product,))]
    return joined("+", terms) if long else None


def _terms(node: Node) -> Iterator[Node]:
    match node:
        case Call("+", (left, right)):
            yield from (*_terms(left), *_terms(right))
        case Call("-", (left, right)):
            yield from (*_terms(left), *(Call("neg", (term,)) for term in _terms(right)))
        case _:
            yield node


def _factors(node: Node) -> Iterator[Node]:
    match node:
        case Call("*", (left, right)):
            yield from (*_factors(left), *_factors(right))
        case Call("/", (left, right)):
            yield from (*_factors(left), Call("/", (Number(1), right)))
        case Call("neg", (inner,)):
            yield from (*_factors(inner), Number(-1))
        case _:
            yield node
