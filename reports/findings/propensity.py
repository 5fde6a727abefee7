"""What the first page says of the propensity candidates."""

from collections.abc import Iterator, Sequence

from ...results.thresholds import DETECTION, FALSE_ALARM, READINGS
from ...study.candidate_words import about_whom
from ...study.weighting import UNFLAGGED
from ..candidates import BOTH, FIT, FITTED, HIDDEN, MECHANISM, ORACLE, Candidates
from ..document import Rich, Strong, only_if
from ..grouping import grouped
from ..numbers import count, plain
from ..printed import stated
from ..ranking import BALANCE, Ranking, rankings
from ..rows import Row
from ..view import View
from ..words import joined, quoted
from .estimation import falls_short
from .noise import FEWEST_TO_JUDGE, beyond_noise, clearest
from .phrases import MOST_SENTENCES, see

_SOURCES = {
    MECHANISM: "come from the mechanism, since the oracle's are about as large,",
    FITTED: "come from the mechanism and from the noise of fitting a correct model",
    FIT: "come from the candidate and not from the mechanism",
    BOTH: "come from both the mechanism and the candidate",
    HIDDEN: "arise from the true scores, but not from the candidate's,",
}
UNUSUAL_PERCENTILE = 95


def propensity(view: View) -> Iterator[Rich]:
    """Say which candidate did best, how well each flag works, and where large weights come from."""
    candidates = Candidates.of(view)
    if candidates:
        for ranked in list(rankings(view).values())[:MOST_SENTENCES]:
            yield _best(view, ranked)
        for flag in candidates.weighting.flags:
            yield from _flag(candidates, flag)
        yield from _weights(candidates)
        yield from cohort(view)


def best_in_brief(view: View) -> Iterator[Rich]:
    """Name in one sentence the best candidate for the first estimand, and say whether its lead is clear."""
    for quantity, ranked in list(rankings(view).items())[:1]:
        by_best = grouped(ranked, lambda ranking: ranking.best.analysis)
        name = max(by_best, key=lambda name: len(by_best[name]))
        wins, clear = len(by_best[name]), sum(not ranking.tied for ranking in by_best[name])
        lead = "" if clear == wins else f"in {clear:,} of them " if clear else "but not "
        lead += "by more than Monte Carlo noise"
        share = "all" if wins == len(view.scenarios) else f"{wins:,} of"
        where = only_if(len(view.scenarios) > 1, f" in {share} {len(view.scenarios):,} scenarios")
        yield [_best_title(quantity), f"“{name}” has the lowest {_ranked_by(view, quantity)}{where}, {lead}."]


def _best_title(quantity: str) -> Strong:
    return Strong("Best balance. " if quantity == BALANCE else "Best candidate. ")


def _ranked_by(view: View, quantity: str) -> str:
    return (
        "mean largest SMD"
        if quantity == BALANCE
        else "MSE" + only_if(len(view.estimands) > 1, f" of {quantity}")
    )


def _best(view: View, ranked: Sequence[Ranking]) -> Rich:
    """Name the best candidate and say whether its lead is clear, and whether its intervals fall short."""
    quantity = ranked[0].quantity
    figure = _ranked_by(view, quantity)
    if len(view.scenarios) == 1:
        best, gap, tied = ranked[0].best, ranked[0].gaps[0], ranked[0].tied
        words = f"“{best.analysis}” has the lowest {figure}, {stated(best, with_count=True)}, "
        words += (
            f"but the simulation cannot tell it from {quoted(tied)}."
            if tied
            else f"and that of the next, “{gap.analysis}”, is higher by {stated(gap)}."
        )
    else:
        by_best = grouped(ranked, lambda ranking: ranking.best.analysis)
        wins = [
            f"“{name}” in {len(won):,}" for name, won in sorted(by_best.items(), key=lambda win: -len(win[1]))
        ]
        clear = sum(not ranking.tied for ranking in ranked)
        words = (
            f"Of {len(view.scenarios):,} scenarios, the {figure} is lowest under {joined(wins)}. The lead "
            "over "
            f"every other candidate exceeds Monte Carlo noise in {count(clear) if clear else 'none'} of them."
        )
        near_the_top = [[ranking.best.analysis, *ranking.tied] for ranking in ranked]
        always = [name for name in near_the_top[0] if all(name in names for names in near_the_top)]
        if always and clear < len(ranked):
            words += f" {quoted(always)} {'is' if len(always) == 1 else 'are'} never clearly beaten."
    coverages = [view.get(ranking.best.key, quantity, "coverage") for ranking in ranked]
    short = [row for row in coverages if row.used and falls_short(row, view.study.level, len(coverages))]
    if short:
        lowest = min(short, key=lambda row: row.value)
        words += f" Even so, coverage is only {stated(lowest)}{view.grid.place(*lowest.key)}."
    unranked = list(dict.fromkeys(name for ranking in ranked for name in ranking.unranked))
    if unranked:
        words += (
            f" {quoted(unranked)} failed too often to be "
            f"ranked{only_if(len(view.scenarios) > 1, ' throughout')}."
        )
    return [_best_title(quantity), words, see("best")]


def changed_targets(view: View) -> Iterator[Rich]:
    """Say whom an estimate is about, where its candidate leaves out some of the target population."""
    if sentences := narrowed_targets(view):
        words = [*sentences.values(), "Bias is still measured against the truth for the whole target."]
        yield [Strong("Whom an estimate is about. "), " ".join(words), see("left-out")]


def narrowed_targets(view: View) -> dict[str, str]:
    """Return each candidate that leaves out some of the target population, with a sentence on how much."""
    candidates, sentences = Candidates.of(view), {}
    if not candidates:
        return {}
    for name, spec in candidates.stated.items():
        whom = about_whom(spec, candidates.weighting.target)
        shares = [row for row in view.find("target_kept", "mean") if row.analysis == name and row.value < 1]
        if whom and shares and candidates.estimands:
            least = min(shares, key=lambda row: row.value)
            sentences[name] = (
                f"Under “{name}”, {whom}: on average {only_if(len(shares) > 1, 'as little as ')}"
                f"{stated(least)} of the target{view.grid.place(least.scenario)}."
            )
    return sentences


def _flag(candidates: Candidates, flag: str) -> Iterator[Rich]:
    """Give a flag's detection and false-alarm rates, and any bias that it lets through.

    Refitted candidates speak for a flag if there are any, since that is what an analyst has.
    """
    view, rows = candidates.view, candidates.rates(flag)
    refitted = [row for row in rows if candidates.scores[row.analysis] == "fitted"]
    by_reading = grouped(refitted or rows, lambda row: candidates.reading(row.key))
    wrong, correct = by_reading.get(DETECTION, []), by_reading.get(FALSE_ALARM, [])
    whose = only_if(refitted, " among refitted candidates")
    sentences = []
    if wrong:
        sentences.append(f"Its detection rate{whose} {_range_of_detection(view, wrong)}.")
    if correct:
        highest = _placed(view, max(correct, key=lambda row: row.value))
        sentences.append(f"Its {only_if(len(correct) > 1, 'highest ')}false-alarm rate{whose} is {highest}.")
    unclassified = sorted(by_reading.get(READINGS[None], []), key=lambda row: row.value)
    if unclassified:
        rate = f"{only_if(len(unclassified) > 1, 'at most ')}{_placed(view, unclassified[-1])}"
        sentences.append(f"Where it is not known whether the candidate is correct, its rate is {rate}.")
    unflagged = [
        view.get(row.key, name, "bias", UNFLAGGED + flag) for row in wrong for name in view.estimands
    ]
    unflagged = [row for row in unflagged if row.used >= FEWEST_TO_JUDGE]
    biased = [row for row in unflagged if beyond_noise(row, len(unflagged))]
    if biased:
        row = clearest(biased)
        sentences.append(
            "Passing it does not rule out bias: among unflagged replicates, the bias of "
            f"{row.quantity} is {_placed(view, row)}."
        )
    if sentences:
        yield [Strong(f"Flag “{flag}”. "), " ".join(sentences), see("flags")]


def _range_of_detection(view: View, rows: Sequence[Row]) -> str:
    in_order = sorted(rows, key=lambda row: row.value)
    lowest, highest = in_order[0], in_order[-1]
    if lowest.value < highest.value:
        return f"ranges from {_placed(view, lowest)} to {_placed(view, highest)}"
    if len(rows) > 1:
        return f"is {stated(lowest, with_count=True)} wherever the model is wrong"
    return f"is {_placed(view, lowest)}"


def _placed(view: View, row: Row) -> str:
    return stated(row, with_count=True) + view.grid.place(*row.key)


def _weights(candidates: Candidates) -> Iterator[Rich]:
    """Say where large weights come from. The oracle is the yardstick, and is itself judged only if alone."""
    keys = [key for key in candidates.keys if key[1] != ORACLE or len(candidates.scores) == 1]
    sentences = []
    for source, cases in grouped(keys, candidates.source_of_weights).items():
        if source in _SOURCES:
            sentence = f"They {_SOURCES[source]}{candidates.view.grid.place(*cases[0])}"
            if len(cases) > 1:
                sentence += f", and in {count(len(cases) - 1, 'more case')}"
            sentences.append(sentence.rstrip(",") + ".")
    if sentences:
        yield [Strong("Large weights. "), " ".join(sentences), see("positivity")]


def cohort(view: View) -> Iterator[Rich]:
    """Place the cohort's own largest SMD among the simulated ones, where it is the most unusual."""
    rows = [row for row in view.observed if row.quantity == "max_smd" and not row.note]
    if rows:
        row = max(rows, key=lambda row: (row.value, row.observed))
        words = (
            f"Its own largest SMD{view.grid.place(*row.key)} is {plain(row.observed, 3)}, at percentile "
            f"{row.value:.1f} ({row.low:.1f} to {row.high:.1f}) of the simulated ones"
        )
        words += only_if(len(rows) > 1, f", the highest of {len(rows):,} cases")
        words += only_if(
            row.low > UNUSUAL_PERCENTILE, ", which would be unusual if the simulated mechanism were true"
        )
        yield [Strong("The cohort. "), f"{words}.", see("observed")]
