"""The appendix as a document: its parts, in order."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from calibrant.diagnostics.results import Results
from calibrant.reports.document import Block, Document, Part
from calibrant.reports.part_bias import estimation
from calibrant.reports.part_conclusions import conclusions, requirements
from calibrant.reports.part_decisions import operating_characteristics
from calibrant.reports.part_design import design, questions, scenarios_and_models
from calibrant.reports.part_failures import failures
from calibrant.reports.part_methods import limits, methods
from calibrant.reports.part_propensity import propensity
from calibrant.reports.part_verification import verification
from calibrant.reports.view import View

# A part that yields nothing is left out.
PARTS: list[tuple[str, Callable[[View], Iterable[Block]]]] = [
    ("Conclusions", conclusions),
    ("Questions and estimands", questions),
    ("Design", design),
    ("Scenarios and models", scenarios_and_models),
    ("Failures and convergence", failures),
    ("Bias, spread and coverage", estimation),
    ("Operating characteristics", operating_characteristics),
    ("Propensity diagnostics", propensity),
    ("Requirements", requirements),
    ("Verification", verification),
    ("Methods", methods),
    ("Discussion and limits", limits),
]


@lru_cache(maxsize=1)  # the appendix and the closing tables share one
def build(results: Results) -> Document:
    """The document. Its figures are drawn only when a format asks for them."""
    view = View(results)
    parts = [Part(title, blocks) for title, write in PARTS if (blocks := list(write(view)))]
    return Document(
        view.study.title, f"Calibration appendix · results of {view.manifest.created[:10]}", parts
    )
