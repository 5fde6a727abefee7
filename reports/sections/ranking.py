"""Which candidate did best, and whom a candidate's estimate is about."""

from collections.abc import Iterator

from ...study.candidate_words import about_whom
from ...study.weighting import OF_THE_SELECTION
from ..candidates import Candidates
from ..document import Block, Columns, Paragraph, only_if, table, whole
from ..numbers import percent
from ..printed import marked, shown
from ..ranking import BALANCE, MOST_FAILED, Ranking
from ..tables import MCSE_NOTE, notes
from ..words import capital, diagnostic


def best_candidates(candidates: Candidates, by_quantity: dict[str, list[Ranking]]) -> Iterator[Block]:
    """Tabulate the best candidate of each scenario, and how far behind the next one is."""
    if not by_quantity:
        return
    is_balance = BALANCE in by_quantity
    loss = "mean largest absolute SMD" if is_balance else "mean squared error (MSE)"
    yield Paragraph(
        f"The candidates are ranked by their {loss}, apart from any that needs the true probabilities. "
        + (
            "Good balance on these terms need not mean little bias."
            if is_balance
            else "A candidate with the lowest MSE may still be biased, and its intervals may not cover."
        )
    )
    records = (
        {"Estimand": only_if(len(by_quantity) > 1, quantity), **_record(candidates, ranking)}
        for quantity, ranked in by_quantity.items()
        for ranking in ranked
    )
    note = (
        f"{MCSE_NOTE} The gap is the next candidate's figure minus the best's, on the same data sets. One is "
        "clearly worse if its gap exceeds Monte Carlo noise, allowing for every pair in every scenario. A "
        f"candidate is not ranked where it fails in more than {percent(MOST_FAILED)} of replicates."
    )
    yield from table("best", f"The candidate with the lowest {loss}.", records, note)


def _record(candidates: Candidates, ranking: Ranking) -> Columns:
    view, best, gap = candidates.view, ranking.best, ranking.gaps[0]
    record = view.grid.where(best.scenario) | {"Best": best.analysis}
    record.pop("Analysis", None)
    if ranking.quantity == BALANCE:
        record["Largest SMD"] = shown(best)
    else:
        record["MSE"] = marked(best)
        record |= {
            capital(name): shown(view.get(best.key, best.quantity, name)) for name in ("bias", "coverage")
        }
    return record | {
        "Next": gap.analysis,
        "Gap": shown(gap),
        "Replicates used": whole(gap.used),
        "Not clearly worse": ", ".join(ranking.tied) or "none",
        "Not ranked": ", ".join(ranking.unranked),
    }


def left_out(candidates: Candidates) -> Iterator[Block]:
    """Tabulate how many each candidate leaves out, and what that does to the meaning of its estimate."""
    view = candidates.view
    means = {key: [view.get(key, name, "mean") for name in OF_THE_SELECTION] for key in candidates.keys}
    means = {key: rows for key, rows in means.items() if any(row.used for row in rows)}
    if candidates.estimands and any(
        about_whom(spec, candidates.weighting.target) for spec in candidates.stated.values()
    ):
        yield Paragraph(
            "Trimming and matching can leave out part of the target population, so that an estimate is about "
            "the rest. Bias and coverage are still measured against the truth for the whole target, so they "
            "include any difference between the two."
        )
    records = (
        candidates.where(key)
        | {capital(diagnostic(row.quantity)): shown(row) for row in rows}
        | {"Replicates used": whole(max(row.used for row in rows))}
        for key, rows in means.items()
    )
    note = notes([row for rows in means.values() for row in rows])
    yield from table(
        "left-out", "Whom each candidate leaves out, as means over the replicates.", records, note
    )
