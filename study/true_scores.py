"""The probability with which a study generates a column of 0 and 1."""

from .errors import mistake
from .language.distributions import RANDOM
from .language.expression import Call, Name, Node, calls, is_call, names, upstream
from .schema import Study


def is_bernoulli(study: Study, column: str) -> bool:
    """Whether the study generates the column as a plain `bernoulli(p)`."""
    line = study.lines.get(column)
    return is_call(line, "bernoulli") and not line.keywords


def has_fixed_groups(study: Study, column: str) -> bool:
    """Whether the study generates the column with no draw at all, as in `trial: row < 150`."""
    if study.cohort or column not in study.lines:
        return False
    behind = upstream(study.lines, [column])
    return "row" in behind and not any(calls(study.lines[x], *RANDOM) for x in behind & study.lines.keys())


def true_logit(study: Study, column: str) -> Node:
    """logit(p) for the line `column: bernoulli(p)`, as an expression of the columns above it."""
    if not is_bernoulli(study, column):
        hint = f"under `generate` write `{column}: bernoulli(p)`; with a cohort, p may be fitted(CANDIDATE)"
        raise mistake(f"`{column}` is not generated as bernoulli(...), so there is no oracle", hint)
    line, order = study.lines[column], list(study.lines)
    assert isinstance(line, Call)
    probability = line.args[0]
    if calls(probability, *RANDOM) or names(probability) & set(order[order.index(column) :]):
        hint = "give each draw a line of its own, above the treatment"
        raise mistake(f"the true probability of `{column}` cannot be recomputed from the data", hint)
    earlier = study.lines.get(probability.id) if isinstance(probability, Name) and not study.cohort else None
    return logit_of(earlier if earlier and not calls(earlier, *RANDOM) else probability)


def logit_of(probability: Node) -> Node:
    """Taken from inside `expit`, a logit keeps its precision where the probability rounds to 1."""
    return probability.args[0] if is_call(probability, "expit") else Call("logit", (probability,))
