"""Which draws `over=` averages, when it names a parameter that is computed from others."""

from .errors import mistake
from .language.distributions import without_draws
from .language.expression import (
    Call,
    Name,
    Node,
    is_call,
    names,
    rewrite,
    text,
    upstream,
)
from .schema import Study


def over_draws(study: Study, definition: Node) -> Node:
    """Add the draws behind each computed parameter to the `over=` that names it.

    With `u: 1.5*z`, to average over `u` is to draw `z` anew. With `u: tau*z` and both drawn, the study must
    say whether `tau` stays the trial's own.
    """

    def with_draws(call: Node) -> Node | None:
        if not is_call(call, "E"):
            return None
        listed = names(call.keyword("over"))
        draws = listed.union(*(_draws_behind(study, name, listed) for name in sorted(listed)))
        if draws == listed:
            return call
        over = Call("list", tuple(map(Name, sorted(draws))))
        return Call("E", call.args, (*call.without("over").keywords, ("over", over)))

    return rewrite(definition, with_draws)


def _draws_behind(study: Study, name: str, listed: set[str]) -> set[str]:
    """Return the drawn parameters that must be averaged too, if `name` is to vary at all."""
    computed = without_draws(study.parameters)
    sources = (upstream(computed, [name]) & study.parameters.keys()) - computed.keys()
    if upstream(study.parameters, [name]) & listed - computed.keys():
        return set()
    if len(sources) > 1:
        every = text(Call("list", tuple(map(Name, sorted(sources)))))
        singly = " or ".join(f"`over={source}`" for source in sorted(sources))
        cause = f"`over={name}` does not say which draws to average, since `{name}` is computed from several"
        raise mistake(cause, f"write {singly} to keep the rest as they are in each trial, or `over={every}`")
    return sources
