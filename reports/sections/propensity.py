"""The propensity part, with its diagnostics across replicates, its support and the cohort itself."""

from collections.abc import Iterator

from ...diagnostics.balance import EXTREME
from ...results.quantities import Quantity
from ..candidates import LARGE, ORACLE, WORSE, Candidates
from ..document import (
    Block,
    Paragraph,
    known,
    section,
    table,
    whole,
)
from ..figures import propensity as figures
from ..printed import shown, with_interval
from ..ranking import rankings
from ..rows import Row
from ..tables import notes
from ..view import View
from ..words import capital, diagnostic, measure
from .alarms import flags, thresholds
from .candidates import definitions, population
from .ranking import best_candidates, left_out

_OBSERVED = (
    "max_smd",
    "smd",
    "max_weight",
    "ess_treated",
    "ess_control",
    "extreme_scores",
    "outside_support",
)


def propensity(view: View) -> Iterator[Block]:
    """Write the part on the propensity candidates, if there are any."""
    candidates = Candidates.of(view)
    if not candidates:
        return
    yield from definitions(candidates.weighting, candidates.stated, bool(candidates.estimands))
    yield from section("Which candidate did best", best_candidates(candidates, rankings(view)))
    yield from section("Who is left out", left_out(candidates))
    yield from section("Balance in the population", population(candidates))
    yield from section("Diagnostics across replicates", _distributions(candidates))
    yield from section("Detection and false alarms", flags(candidates))
    yield from section("Other thresholds", thresholds(candidates))
    yield from section("Positivity and support", _positivity(candidates))
    yield from section("The cohort itself", _observed(candidates))


def _distributions(candidates: Candidates) -> Iterator[Block]:
    """Tabulate the distribution of each main diagnostic across the replicates."""
    view = candidates.view
    sizes = [
        str(Quantity(name, treatment=treatment))
        for treatment in _treatments(candidates)
        for name in ("ess_treated", "ess_control")
    ]
    names = ["max_smd", "max_weight", *sizes, *candidates.weighting.diagnostics]
    headings = {name: capital(measure(name, "distribution")) for name in ("mean", "q05", "median", "q95")}
    for number, quantity in enumerate(names, 1):
        grid = [[view.get(key, quantity, name) for name in headings] for key in candidates.keys]
        records = (
            candidates.where(rows[0].key)
            | {heading: shown(row) for heading, row in zip(headings.values(), rows, strict=True)}
            | {"Replicates used": whole(rows[0].used)}
            for rows in grid
        )
        note = notes([row for rows in grid for row in rows])
        if quantity in sizes:
            note += (
                " The effective number in an arm is its squared total weight over its total squared weight."
            )
        yield from table(
            f"diagnostics-{number}", f"The distribution of {diagnostic(quantity, True)}.", records, note
        )


def _treatments(candidates: Candidates) -> list[str | None]:
    """Return the treatments as the names of diagnostics have them: a lone treatment goes unnamed."""
    treatments = candidates.weighting.treatment
    return [*treatments] if len(treatments) > 1 else [None]


def _positivity(candidates: Candidates) -> Iterator[Block]:
    """Tabulate the scores' errors, the support that was realised, and the source of large weights."""
    view, records = candidates.view, []
    rows: list[Row] = []
    truncates = any(candidate.truncate for candidate in candidates.weighting.candidates.values())
    means = {
        "score_error": "Error of the score",
        "extreme_scores": "Extreme scores",
        "outside_support": "Outside support",
    }
    for key in candidates.keys:
        for treatment in _treatments(candidates):
            by_heading = {
                words: view.get(key, str(Quantity(name, treatment=treatment)), "mean")
                for name, words in means.items()
            }
            by_heading["Largest weight, 95th percentile"] = view.get(key, "max_weight", "q95")
            by_heading |= {"Truncated": view.get(key, "truncated", "mean")} if truncates else {}
            rows += by_heading.values()
            records.append(
                candidates.where(key)
                | {"Treatment": treatment or ""}
                | {words: shown(row) for words, row in by_heading.items()}
                | {
                    "Replicates used": whole(rows[-1].used),
                    "Separated": whole(view.failures.fits(key, "separated")),
                }
                | {"Large weights come from": candidates.source_of_weights(key)}
            )
    note = (
        f"{notes(rows)} The error is the mean absolute difference from the true probability. The next "
        f"columns are mean numbers of participants: with a score within {EXTREME} of 0 or 1, and beyond the "
        "range of the other arm's scores."
    )
    if ORACLE in candidates.scores:
        note += (
            f" Weights are large if that percentile exceeds {LARGE} mean weights. They are put down to a "
            f"candidate only if they clearly exceed {WORSE} times the oracle's, and it is not known to be "
            "correct."
        )
    yield from table(
        "positivity", "True against estimated probabilities, and realised support.", records, note
    )
    if any(view.failures.fits(key, "separated") for key in candidates.keys):
        yield Paragraph(
            "In a separated fit some participants have no counterpart in the other arm. It keeps its "
            "limiting weights, which are small, so a flag on large weights misses just these samples."
        )
    yield from figures.weights_plot(candidates)


def _observed(candidates: Candidates) -> Iterator[Block]:
    """Tabulate where the cohort's own diagnostics lie among the simulated ones."""
    wanted = {*_OBSERVED, *candidates.weighting.diagnostics}
    rows = [row for row in candidates.view.observed if row.decoded.name in wanted]
    if rows:
        yield Paragraph(
            "Each candidate was also applied to the cohort with the treatment that it really had. A "
            "percentile near 0 or 100 says that the cohort does not look as it would if the simulated "
            "mechanism were true. With many diagnostics, a few such percentiles arise by chance."
        )
    records = (
        candidates.where(row.key)
        | {"Diagnostic": diagnostic(row.quantity), "Observed": known(row.observed)}
        | {"Simulated median": shown(candidates.view.get(row.key, row.quantity, "median"))}
        | {"Percentile": with_interval(row), "Replicates used": whole(row.used)}
        | {"Note": row.note}
        for row in rows
    )
    note = "Percentiles have 95% Monte Carlo intervals, and count ties as half."
    yield from table("observed", "The cohort's own diagnostics among the simulated ones.", records, note)
