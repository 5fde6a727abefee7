"""The report of a fit as a document: its parts in order, and its methods."""

from collections.abc import Iterator

from ...results.fit_folder import StoredFit
from ...study.language.latex import line
from ..document import (
    Block,
    Code,
    Document,
    Equations,
    Heading,
    Listing,
    Math,
    Paragraph,
    Part,
    Rich,
    known,
    only_if,
    table,
)
from ..sections.histories import histories
from ..sections.methods import as_yaml
from ..words import ENGINES, function_name, joined
from .decisions import decisions
from .estimates import estimates
from .participants import participants
from .summary import summary
from .view import FitView, side_by_side
from .weighting import weighting

_SAMPLER = {
    "rhat": "Largest R-hat",
    "ess_bulk": "Smallest bulk effective sample size",
    "ess_tail": "Smallest tail effective sample size",
    "divergences": "Divergent transitions",
    "tree_depth_hits": "Draws at the maximum tree depth",
    "bfmi": "Smallest E-BFMI",
    "pareto_k": "Pareto k of the importance weights",
    "ess": "Effective number of weighted draws",
}


def build_fit_report(stored: StoredFit) -> Document:
    """Build the document. A part that yields nothing is left out."""
    view = FitView(stored)
    writers = {
        "Summary": summary,
        "Who was analysed": participants,
        "Estimates": estimates,
        "Rules and decisions": decisions,
        "Weighting": weighting,
        "Methods": _methods,
    }
    parts = [Part(title, list(write(view))) for title, write in writers.items()]
    title = view.study.title if "title" in view.record.study else "Analysis of real data"
    return Document(
        title, "Report of the planned analyses on real data", [part for part in parts if part.blocks]
    )


def _methods(view: FitView) -> Iterator[Block]:
    """State each model, the checks on its fit, and what would reproduce it."""
    record = view.record
    yield from histories(view.study)
    modelled = [name for name in view.analyses if name not in view.candidates]
    for name in modelled:
        spec = view.spec(name)
        if spec.estimates and not spec.variant_of:
            yield Heading(f"Analysis “{name}”")
            yield Paragraph(_fitted_by(view, name))
            if spec.model:
                yield Equations([(Math(line(key, node)), "") for key, node in spec.model.items()])

    def cell(analysis: str, label: str) -> Rich:
        return known(view.get(analysis, label)) if view.has(analysis, label) else ""

    yield from table(
        "sampler", "The checks on each sampled fit.", side_by_side("Check", _SAMPLER, modelled, cell)
    )
    yield Heading("Reproducing these results")
    versions = joined([f"{name} {version}" for name, version in record.versions.items()], 99)
    scenario = only_if(record.scenario, f" The analyses read the values of the scenario “{record.scenario}”.")
    yield Paragraph(
        [
            "The data have the fingerprint ",
            Code(record.data_fingerprint),
            f".{scenario} The software was {versions}. The study file was:",
        ]
    )
    yield Listing((record.study_text or as_yaml(record.study)).strip("\n").replace("\r\n", "\n"))


def _fitted_by(view: FitView, analysis: str) -> Rich:
    spec, record = view.spec(analysis), view.record.analyses[analysis]
    words: list[Rich] = (
        ["It is the Python function ", function_name(str(spec.code)), ". "] if spec.code else []
    )
    if record.has_posterior:
        engine = only_if(record.engine in ENGINES, f", from {ENGINES.get(record.engine)}")
        words.append(f"The estimate is the posterior {spec.estimator}{engine}. ")
    elif spec.maximises_likelihood:
        words.append(
            "The likelihood is maximised. A prior's line gives only its parameter's length and range. "
        )
    if spec.weighting:
        words.append(f"It reads the rows, scores, weights and strata of “{spec.weighting}”. ")
    return [words, only_if(spec.model, "The model is:")]
