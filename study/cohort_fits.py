"""The regressions under `fits:`, such as `risk: death ~ age + sex`, as they are written."""

from .errors import mistake
from .language.expression import Node, parse

READERS = ("fitted", "residual_sd")  # the functions with which `generate` reads a regression


def sides_of(regression: str) -> tuple[Node, str]:
    """Return a regression's outcome, and the formula of its terms."""
    outcome, tilde, terms = regression.partition("~")
    if not (outcome.strip() and tilde and terms.strip()):
        hint = "write the outcome, a `~` and the terms, as in death ~ age + sex"
        raise mistake(f"`{regression}` is not a regression", hint)
    return parse(outcome.strip()), terms.strip()
