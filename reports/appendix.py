"""The appendix as a document: its parts, in order."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from ..results.run_folder import Results
from .arrangement import arranged
from .document import Block, Document, Part
from .sections.bias import estimation
from .sections.conclusions import conclusions, findings, requirements
from .sections.decisions import operating_characteristics
from .sections.design import design
from .sections.failures import failures
from .sections.methods import limits, methods
from .sections.propensity import propensity
from .sections.questions import questions
from .sections.scenarios import scenarios_and_models
from .sections.verification import verification
from .view import View

# A part that yields nothing is left out.
PARTS: list[tuple[str, Callable[[View], Iterable[Block]]]] = [
    ("Conclusions", conclusions),
    ("Findings in full", findings),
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
    """Build the document. Its figures are drawn only when a format asks for them."""
    view = View(results)
    written = (Part(title, list(write(view))) for title, write in PARTS)
    parts = arranged([part for part in written if part.blocks])
    return Document(
        view.study.title, f"Calibration appendix · results of {view.manifest.created[:10]}", parts
    )
