"""A mixture of mixtures, as one mixture of plain distributions."""

from .language.distributions import components
from .language.expression import Call, Node, Number, element, is_call


def flattened(distribution: Call) -> Call:
    """Write a nested mixture with one level, by sum_j w_j (sum_k v_jk f_jk) = sum_jk (w_j v_jk) f_jk."""
    if distribution.function != "mixture":
        return distribution
    parts = components(distribution)
    if not any(is_call(part, "mixture") for part in parts):
        return distribution
    weights: list[Node] = []
    plain_parts: list[Call] = []
    for position, part in enumerate(map(flattened, parts)):
        outer_weight = element(distribution.args[0], position)
        if part.function != "mixture":
            weights.append(outer_weight)
            plain_parts.append(part)
            continue
        for inner_position, inner_part in enumerate(components(part)):
            weights.append(_product(outer_weight, element(part.args[0], inner_position)))
            plain_parts.append(inner_part)
    listed = (Call("list", tuple(weights)), Call("list", tuple(plain_parts)))
    return Call("mixture", listed, distribution.keywords)


def _product(left: Node, right: Node) -> Node:
    if isinstance(left, Number) and isinstance(right, Number):
        return Number(left.value * right.value)
    return Call("*", (left, right))
