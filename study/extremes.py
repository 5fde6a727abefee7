"""What it means for an element of a vector to be the smallest or the largest among some of them."""

from .language.expression import Call, Node, is_call, rewrite


def within_among(node: Node) -> Node:
    """Rewrite `v == smallest(v, among=m)` as `m and v == smallest(v, among=m)`, and likewise for `largest`.

    An element outside `among` then has a probability of exactly 0, even if its draws tie with the extreme.
    """

    def restricted(part: Node) -> Node | None:
        if not is_call(part, "=="):
            return None
        for side, extreme in (part.args, part.args[::-1]):
            among = extreme.keyword("among") if is_call(extreme, "smallest", "largest") else None
            if among and isinstance(extreme, Call) and side == extreme.args[0]:
                return Call("and", (among, part))
        return None

    return rewrite(node, restricted)
