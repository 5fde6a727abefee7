"""The reader's words for the names that the results use."""

import re
from collections import ChainMap
from collections.abc import Sequence

from ..diagnostics.measures import TABLE
from ..study.errors import InputError
from ..study.language.expression import parse
from ..study.language.latex import latex
from .document import Math, Paragraph, Rich
from .view import View

ENGINES = {
    "conjugate": "the conjugate posterior",
    "importance": "importance sampling",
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
}
_SUBSETS = {"all": "all", "common": "converged under every analysis", "completed": "ran to the end"}


def measure(name: str, kind: str = "estimand") -> str:
    """A measure's own words. Those of this kind of quantity come first: `mean` is a measure of two."""
    found = ChainMap(TABLE[kind], *TABLE.values()).get(name)
    return found.words if found else name


def headings(table: str) -> dict[str, str]:
    """The measures of an estimand that stand in one of the appendix's tables, with their headings."""
    return {name: capital(each.words) for name, each in TABLE["estimand"].items() if each.table == table}


def figure_name(view: View, quantity: str, its: str) -> str:
    """Such as "bias of effect" or "rate of “success” at 32 participants"."""
    if its == "rate":
        rule, _, at = quantity.partition("@")
        look = f" at {at} participants" * bool(at)
        return _RATES.get(quantity) or (
            f"rate of stopping{look}" if rule == "stopped" else f"rate of “{rule}”{look}"
        )
    if quantity in view.estimands:
        return measure(its) + f" of {quantity}" * (len(view.estimands) > 1 or len(view.rules) > 0)
    named = "the sample size" if quantity == "sample_size" else diagnostic(quantity, True)
    return f"{measure(its, 'distribution')} of {named}"


def diagnostic(quantity: str, in_sentence: bool = False) -> str:
    """A propensity diagnostic, such as "SMD of l1 at a2" for `smd[l1]@a2`. The study's own keep theirs."""
    name, _, treatment = quantity.partition("@")
    kind, _, term = name.removesuffix("]").partition("[")
    if kind not in _DIAGNOSTICS:
        return f"“{quantity}”" if in_sentence else quantity
    words = "the " * in_sentence + _DIAGNOSTICS[kind]
    return words + f" of {term}" * bool(term) + f" at {treatment}" * bool(treatment)


def subset(name: str) -> str:
    return _SUBSETS.get(name) or re.sub(r"^stopped: (.*)", r"stopped for \1", name)


def estimator(view: View, analysis: str) -> str:
    cell = next((cell for cell in view.cells.values() if cell.analysis == analysis), None)
    if cell and cell.kind in ("model", "pymc"):
        return f"posterior {view.study.analyses[analysis].estimator}"
    return "value that the function returns" if cell and cell.kind == "python" else "weighted estimate"


def as_mathematics(quantity: str) -> Rich:
    """A parameter or a `P(...)` of the manifest's tables, which may be before or after the data."""
    try:
        return Math(latex(parse(quantity)).replace(r" \mid \text{data}", ""))
    except InputError:
        return quantity


def joined(items: Sequence[str], most: int = 6) -> str:
    """a, b and c; or the first few, and how many more."""
    kept = [*items[: most - 1], f"{len(items) - most + 1:,} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(kept[:-1]), *kept[-1:])))


def capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def prose(message: str) -> str:
    """A message written for the terminal, with quotation marks for its backticks."""
    return re.sub(r"`([^`]*)`", r"“\1”", message)


def authored(text: str) -> list[Paragraph]:
    """The author's own text, whose paragraphs are set off by blank lines."""
    return [Paragraph(" ".join(part.split())) for part in re.split(r"\n\s*\n", text) if part.strip()]
