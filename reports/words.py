"""The reader's words for the names that the results use."""

import re
from collections import ChainMap
from collections.abc import Iterable, Sequence

from ..diagnostics.measures import TABLE
from ..results.figure_keys import OF_THE_TRIAL
from ..results.quantities import Quantity
from ..study.errors import InputError
from ..study.language.expression import parse
from ..study.language.latex import latex, symbol
from .document import Code, Math, Paragraph, Rich, listed, only_if
from .view import View

# The engines whose draws have importance weights, and which pass to NUTS a fit that fails its checks.
WEIGHTED_ENGINES = ("importance", "hierarchical", "collapsed")
ENGINES = {
    "conjugate": "the conjugate posterior",
    "importance": "importance sampling",
    "hierarchical": "quadrature over the group effects, with importance sampling of the other parameters",
    "collapsed": "importance sampling of the covariance, with the means integrated out exactly",
    "nuts": "NUTS",
}
_RATES = {"converged": "convergence rate", "failed": "failure rate", "separated": "rate of separation"}
_DIAGNOSTICS = {
    "smd": "SMD",
    "ks": "Kolmogorov–Smirnov distance",
    "variance_ratio": "variance ratio",
    "mean_treated": "treated mean",
    "mean_control": "control mean",
    "max_smd": "largest absolute SMD",
    "max_weight": "largest weight",
    "mean_weight": "mean weight",
    "weight_q95": "95th percentile of the weights",
    "weight_q99": "99th percentile of the weights",
    "ess_treated": "effective number treated",
    "ess_control": "effective number of controls",
    "extreme_scores": "number of extreme scores",
    "outside_support": "number outside support",
    "score_error": "error of the score",
    "n_treated": "number treated",
    "n_control": "number of controls",
    "min_score": "lowest score",
    "max_score": "highest score",
    "truncated": "number truncated",
    "trimmed": "number trimmed",
    "unmatched": "number unmatched",
    "without_outcome": "number without an outcome",
    "target_kept": "share of the target kept",
}
_SUBSETS = {"all": "all", "common": "converged under every analysis", "completed": "ran to the end"}


def measure(name: str, kind: str = "estimand") -> str:
    """Name a measure. Those of this `kind` of quantity come first, since `mean` belongs to two kinds."""
    definition = ChainMap(TABLE[kind], *TABLE.values()).get(name)
    return definition.words if definition else name


def headings(table: str) -> dict[str, str]:
    """Return the measures of an estimand that stand in one of the appendix's tables, with their headings."""
    measures = TABLE["estimand"].items()
    return {name: capital(definition.words) for name, definition in measures if definition.table == table}


def figure_name(view: View, label: str, measure_name: str) -> str:
    """Name a figure, as in "bias of effect" or "rate of “success” at 32 participants"."""
    if measure_name == "rate":
        return _RATES.get(label) or _rate_name(view, Quantity.from_stored(label))
    if label in view.estimands:
        return measure(measure_name) + only_if(len(view.estimands) > 1 or view.rules, f" of {label}")
    return f"{measure(measure_name, 'distribution')} of {_number_name(view, label)}"


def _rate_name(view: View, rate: Quantity) -> str:
    if rate.name == "end_not_reached" and rate.name not in view.rules:
        return "rate of trials that fall short of their end"
    if rate.name == "state" and rate.term:
        return f"share of trials that end with {adapted_name(rate, 'rate')}"
    event = "stopping" if rate.name == "stopped" else f"“{rate._replace(look=None)}”"
    return f"rate of {event}" + ("" if rate.look is None else f" at {view.schedules.in_words(rate.look)}")


def _number_name(view: View, label: str) -> str:
    """Name a number with no truth: the size or the duration of a trial, an output or a diagnostic."""
    quantity = Quantity.from_stored(label)
    if label in view.outputs:
        return f"“{label}”"
    if quantity.name in ("arm_size", "state") and quantity.term:
        subject = "the number with" if quantity.name == "arm_size" else "the final"
        return f"{subject} {adapted_name(quantity, 'mean')}"
    if quantity.name not in OF_THE_TRIAL:
        return diagnostic(label, in_sentence=True)
    if quantity.look is None:
        return f"the {quantity.name.replace('_', ' ')}"
    at_look = "the date" if quantity.name == "duration" else "the number enrolled"
    return f"{at_look} at {view.schedules.in_words(quantity.look)}"


def adapted_name(quantity: Quantity, measure_name: str) -> str:
    """Name an arm or a part of the final state: `arm = 2`, `share[0]`, or `open[1] = 1` for a flag's rate."""
    name, _, level = str(quantity.term).partition("=")
    level = level or only_if(measure_name == "rate", "1")
    return f"{name} = {level}" if level else name


def naming(view: View, quantities: Sequence[str]) -> Rich:
    """List the estimands with their units, for a caption."""
    names = dict.fromkeys(map(view.estimand_of, quantities))
    return listed([Math(symbol(name)), only_if(view.units(name), f" ({view.units(name)})")] for name in names)


def diagnostic(label: str, in_sentence: bool = False) -> str:
    """Name a propensity diagnostic: "SMD of l1 at a2" for `smd[l1]@a2`. The study's own keep their names."""
    quantity = Quantity.from_stored(label)
    if quantity.name not in _DIAGNOSTICS:
        return f"“{label}”" if in_sentence else label
    words = _DIAGNOSTICS[quantity.name]
    if quantity.term:
        words += f" of {quantity.term}"
    if quantity.treatment:
        words += f" at {quantity.treatment}"
    return f"the {words}" if in_sentence else words


def subset(view: View, name: str) -> str:
    """Name a subset of the replicates. The study's own keep their names."""
    stopped = {
        f"stopped: {rule}": f"stopped for {rule}" for look in view.study.all_looks for rule in look.rules
    }
    return (_SUBSETS | stopped).get(name, name)


def estimator(view: View, analysis: str) -> str:
    """Say what an analysis gives as its estimate."""
    entry = next(entry for entry in view.entries.values() if entry.analysis == analysis)
    if entry.method.has_posterior:
        return f"posterior {entry.estimator}"
    if view.schedules.spec(analysis).maximises_likelihood:
        return f"{entry.estimator.replace(' ', '-')} estimate"  # by maximum likelihood or by least squares
    if entry.method.weighted:
        return "weighted estimate"
    return "value that the function returns" if entry.method.runs_user_code else entry.estimator


def quoted(names: Iterable[str]) -> str:
    """Join names in quotation marks, as in a sentence."""
    return joined([f"“{name}”" for name in names])


def as_mathematics(quantity: str) -> Rich:
    """Typeset a parameter or a `P(...)` of the manifest, which may be before or after the data."""
    try:
        return Math(latex(parse(quantity)).replace(r" \mid \text{data}", ""))
    except InputError:
        return quantity


def as_written(expression: str) -> Rich:
    """Typeset a statistic that the manifest spells as a study would, or else print it as code."""
    try:
        return Math(latex(parse(expression)))
    except InputError:
        return Code(expression)


def joined(items: Sequence[str], most: int = 6) -> str:
    """Join words as "a, b and c", or give the first few and say how many more there are."""
    kept = [*items[: most - 1], f"{len(items) - most + 1:,} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(kept[:-1]), *kept[-1:])))


def capital(words: str) -> str:
    """Capitalise the first letter, and leave the others as they are."""
    return words[:1].upper() + words[1:]


def prose(message: str) -> str:
    """Put quotation marks for the backticks of a message that was written for the terminal."""
    return re.sub(r"`([^`]*)`", r"“\1”", message)


def authored(text: str) -> list[Paragraph]:
    """Split the author's own text into paragraphs at its blank lines."""
    return [Paragraph(" ".join(part.split())) for part in re.split(r"\n\s*\n", text) if part.strip()]


def function_name(code: str) -> Code:
    """Name a user's function, without the stand-in for the file of one that was passed as an object."""
    return Code(code.removeprefix("<python>.py:"))
