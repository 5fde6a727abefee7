"""How the figures were computed, how to compute them again, and what they cannot show."""

import math
import re
from collections.abc import Iterator
from io import StringIO

from ruamel.yaml import YAML

from ...diagnostics.measures import TABLE
from ...results.manifest import AnalysisEntry
from ...study.language.distributions import DISTRIBUTIONS
from ...study.schema import DEFAULT_SAMPLER, Convergence, Precision
from ..document import (
    Block,
    Bullets,
    Heading,
    Listing,
    Math,
    Paragraph,
    Rich,
    only_if,
    section,
    table,
)
from ..findings.precision import precision_figures
from ..grouping import grouped
from ..numbers import count, plain
from ..view import View
from ..words import ENGINES, WEIGHTED_ENGINES, authored, capital, joined, measure, prose
from .estimators import estimators, limits_of_the_design

_RESPELT = {name for name in DISTRIBUTIONS if "_" in name} | {"bernoulli", "poisson", "weibull"}
_ERROR = r"e_r = \hat{\theta}_r - \theta_r"
_FORMULA_COLUMNS = ("Definition", "Monte Carlo standard error")


def methods(view: View) -> Iterator[Block]:
    """Write the part on how the figures were computed, and how to reproduce them."""
    yield from section("Measures", _measures(view))
    paragraphs = [_random(view)] if view.imported else [_replicates(view), _random(view)]
    yield from section("Replicates and random numbers", map(Paragraph, paragraphs))
    yield from section("Computing the posteriors", _engines(view))
    yield from section("Estimators, tests and predictions", estimators(view))
    yield Heading("Reproducing these results")
    manifest = view.manifest
    versions = joined([f"{name} {version}" for name, version in manifest.versions.items()], 99)
    yield Paragraph(
        only_if(versions, f"The software was {versions}. ") + "This command reproduces the results:"
    )
    yield Listing(manifest.command)
    if manifest.study_text or not view.imported:
        yield Paragraph("The study file was:")
        yield Listing((manifest.study_text or as_yaml(manifest.study)).strip("\n").replace("\r\n", "\n"))


def limits(view: View) -> Iterator[Block]:
    """Write the author's discussion, and what no simulation can show."""
    yield from authored(view.study.text.discussion)
    total = len(view.scenarios)
    items = [
        f"These results hold for {'this one scenario' if total == 1 else f'these {total:,} scenarios'} only. "
        "They do not show what happens at other values, or that real data will arise in this way.",
        "Monte Carlo errors measure only the noise of a finite simulation. More replicates make a figure "
        "more precise; they do not make an analysis better.",
        "A diagnostic that stays quiet does not prove a model right.",
    ]
    if view.imported:
        items.append(
            "The estimates were made elsewhere. Neither their data nor their fits could be checked here."
        )
    yield Bullets([*items, *limits_of_the_design(view)])
    yield Paragraph(
        "This appendix is organised after the FDA's guidance on Bayesian device trials (2010) and on "
        "adaptive designs (2019), and ICH E20 and E9(R1). That is not a claim of compliance with them."
    )


def _measures(view: View) -> Iterator[Block]:
    """Define each measure that the run has, and its Monte Carlo error."""
    present = {row.measure for row in view.rows if math.isfinite(row.value)}
    words: list[Rich] = ["A figure uses the ", Math("R"), " replicates that gave what it needs."]
    if "bias" in present:
        words += [
            " Replicate ",
            Math("r"),
            " has the error ",
            Math(_ERROR),
            ", its estimate minus its own truth.",
        ]
    words += [
        " A 95% Monte Carlo interval is Wilson's for a rate, lies between order statistics for a quantile, "
        "and otherwise follows from the MCSE and Student's t. A quantile's MCSE is Maritz and Jarrett's."
    ]
    words += [" Each figure is rounded at the second significant digit of its MCSE."]
    if _units(view) != "Replicates":
        words += [" Replicates in one cluster are dependent, so each MCSE is computed from the sums within "]
        words += ["clusters, in place of the formulas below."]
    yield Paragraph(words)
    records = (
        {"Measure": capital(definition.words)}
        | dict(zip(_FORMULA_COLUMNS, map(Math, definition.formula), strict=True))
        for measures in TABLE.values()
        for name, definition in measures.items()
        if definition.formula and name in present
    )
    yield from table("formulas", "The measures and their Monte Carlo errors.", records)


def _replicates(view: View) -> str:
    """Say how the number of replicates was set.

    With R of them, the MCSE of a bias is SD / sqrt(R), and that of a rate p is sqrt(p (1 - p) / R).
    """
    ran, target = view.grid.replicates(), view.study.replicates
    if isinstance(target, Precision):
        rows = precision_figures(view, target)
        short = {row.scenario for row in rows if row.mcse > target.mcse}
        outcome = (
            f" The target was missed in {count(len(short), 'scenario')}." if short else " The target was met."
        )
        return (
            f"Replicates were added to each scenario until the MCSE of the {measure(target.measure)} of "
            f"{target.quantity or 'every quantity'} was at most {plain(target.mcse)}, up to a cap of "
            f"{target.at_most:,}. That took {ran}." + only_if(rows, outcome)
        )
    fewest = min(entry.replicates for entry in view.scenarios.values())
    bias = f"the MCSE of a bias is {plain(100 / math.sqrt(fewest), 2)}% of the estimator's own spread, and "
    return (
        f"Each scenario has {ran}, a number set by the study's author. If every fit gives an answer, "
        f"{only_if(view.estimands, bias)}the MCSE of a rate is {plain(math.sqrt(0.025 * 0.975 / fewest), 2)} "
        f"when it is near 0.025, and never more than {plain(0.5 / math.sqrt(fewest), 2)}."
    )


def _random(view: View) -> str:
    """Say which replicates are independent, and which are paired."""
    words = (
        only_if(view.manifest.seed is not None, f"The seed is {view.manifest.seed}. ")
        + f"{_units(view)} are {only_if(view.imported, 'taken to be ')}independent."
    )
    is_paired = len(view.scenarios) > 1 and view.manifest.random_numbers == "common"
    if is_paired and view.imported:
        words += " Replicates with the same identifier are paired across scenarios, so comparisons between "
        words += "them use paired differences."
    elif is_paired:
        words += " Scenarios share their random numbers, so comparisons between them use paired differences."
    elif len(view.scenarios) > 1:
        words += " So are scenarios, whose Monte Carlo variances add in a comparison."
    if view.tables.unpaired:
        words += " The analyses could not be paired, so each is treated as a scenario of its own."
    elif len(view.entries) > len(view.scenarios) and view.schedules.size_varies:
        words += (
            " All analyses of a scenario draw on the same participants, whose random numbers are fixed in "
        )
        words += "advance, and are compared by paired differences."
    elif len(view.entries) > len(view.scenarios):
        words += " All analyses of a scenario see the same data sets, and are compared by paired differences."
    return words


def _units(view: View) -> str:
    """Name the independent units of the simulation."""
    clustered = (
        view.imported and "fit.cluster" in view.results.cell_rows(*next(iter(view.entries))).schema.names
    )
    return "Clusters of replicates" if clustered else "Replicates"


def _engines(view: View) -> Iterator[Block]:
    """Say which engine each Bayesian analysis used, and why."""
    bayesian = [entry for entry in view.entries.values() if entry.method.has_posterior]
    items = []
    for name, entries in grouped(bayesian, lambda entry: entry.analysis).items():
        if view.study.analyses[name].gives == "draws":
            items.append(_own_draws(view, name))
            continue
        words = []
        for engine, alike in grouped(entries, lambda entry: entry.engine).items():
            where = only_if(len(alike) < len(entries), f", in {count(len(alike), 'scenario')}")
            words.append(f"{ENGINES.get(engine, engine)}{where}{_reason(view, alike[0])}")
        said = f"“{name}” uses {'; and '.join(words)}."
        if any(entry.engine in WEIGHTED_ENGINES for entry in entries):
            said += " A fit that fails its checks is passed to NUTS."
        if any(entry.engine != "conjugate" for entry in entries):
            said += _sampler(view, name)
        items.append(said)
    if items:
        yield Bullets(items)


def _reason(view: View, entry: AnalysisEntry) -> str:
    """Say why an engine was chosen. A PyMC model goes to importance sampling as a matter of course."""
    spec = view.study.analyses[entry.analysis]
    if entry.engine != "conjugate" and (spec.sampler or spec.engine == entry.engine):
        return ", as the study specifies"
    if not entry.why or (entry.method.runs_user_code and entry.engine == "importance"):
        return ""
    return f": {prose(_with_printed_names(entry.why))}"


def _with_printed_names(message: str) -> str:
    """Spell distributions as print does (Poisson, half-normal), except in quotations from the study."""
    return re.sub(
        r"`[^`]*`|\w+", lambda word: DISTRIBUTIONS[word[0]].label if word[0] in _RESPELT else word[0], message
    )


def _sampler(view: View, name: str) -> str:
    """State the settings of NUTS, and the limits within which a fit counts as converged."""
    spec = view.study.analyses[name]
    first, *retries = (
        f"{attempt.chains} chains of {attempt.draws:,} draws after {attempt.tune:,} of tuning, at a target "
        f"acceptance of {attempt.target_accept}"
        for attempt in (spec.sampler or DEFAULT_SAMPLER).attempts()
    )
    again = f" A fit that misses a limit is tried again with {', then '.join(retries)}." if retries else ""
    return f" A NUTS fit has {first}. It converges if {_limits(spec.convergence)}.{again}"


def _own_draws(view: View, name: str) -> str:
    """Say how the draws that a user's function returns are checked."""
    return (
        f"“{name}” takes its draws from its own function. One stream of independent draws, as from a "
        "variational "
        "approximation, has no convergence check and counts as converged, however poor the approximation. "
        f"Any other fit converges if {_limits(view.study.analyses[name].convergence)}. Those last three "
        "limits apply only if the function reports the statistics."
    )


def _limits(limit: Convergence) -> str:
    return (
        f"R-hat is at most {limit.rhat}, the effective sample size is at least {plain(limit.ess_bulk)} in "
        "the "
        f"bulk and {plain(limit.ess_tail)} in the tails, E-BFMI is at least {limit.bfmi}, and it has "
        f"{_allowed(limit.divergences, 'divergence')} and {_allowed(limit.tree_depth_hits, 'draw')} at the "
        "maximum tree depth"
    )


def _allowed(most: int, noun: str) -> str:
    return f"at most {count(most, noun)}" if most else f"no {noun}"


def as_yaml(study: object) -> str:
    YAML().dump(study, stream := StringIO())
    return stream.getvalue()
