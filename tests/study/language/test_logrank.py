"""The log-rank statistic, against R's survival package and a table-by-table calculation."""

import numpy as np
import pytest
from scipy import stats

from calibrant import InputError
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import parse
from calibrant.study.language.logrank import logrank_score

TIME = np.array([0, 2, 2, 3, 5, 5, 8, 9, 2, 4, 5, 6, 8, 10, 12, 12.0])
DIED = np.array([1, 1, 1, 0, 1, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1, 0.0])
ARM = np.repeat([0.0, 1.0], 8)
Z = -2.28095238 / np.sqrt(1.87630385)


def value(expression, mask=None, **changes):
    columns = {"time": TIME, "died": DIED, "arm": ARM} | changes
    values = {name: np.atleast_2d(column)[..., None] for name, column in columns.items()}
    return evaluate(parse(expression), values, mask).ravel()


def by_tables(time, died, arm, strata):
    """The statistic from one hypergeometric table for each event time of each stratum."""
    excess = variance = 0
    for stratum, when in set(zip(strata[died == 1], time[died == 1], strict=True)):
        at_risk = (strata == stratum) & (time >= when)
        dying = at_risk & (time == when) & (died == 1)
        if at_risk.sum() > 1:
            counts = np.arange(dying.sum() + 1)
            chances = stats.hypergeom.pmf(counts, at_risk.sum(), arm[at_risk].sum(), dying.sum())
            excess += arm[dying].sum() - chances @ counts
            variance += chances @ (counts - chances @ counts) ** 2
    return excess / np.sqrt(variance)


def test_the_score_is_that_of_survdiff():
    score = logrank_score(np.ones((1, 16), bool), TIME[None], DIED[None] == 1, ARM[None] == 1, [])
    assert np.ravel(score) == pytest.approx([-2.28095238, 1.87630385], abs=1e-8)
    assert value("logrank(time, died, arm)") == pytest.approx(Z)
    assert value("logrank(time, died, 1 - arm)") == pytest.approx(-Z)


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("strata", ["", ", strata=site", ", strata=[site, sex]"])
def test_ties_strata_and_a_choice_of_participants(decimals, strata):
    rng = np.random.default_rng(decimals)
    time = rng.exponential(3, (4, 70)).round(decimals)
    died, sex, site, arm = (rng.integers(levels, size=(4, 70)).astype(float) for levels in (2, 2, 3, 3))
    mask = np.arange(70) < np.array([[70], [50], [61], [45]])
    columns = {"time": time, "died": died, "arm": arm, "site": site, "sex": sex}
    z = value(f"logrank(time, died, arm, among=arm < 2{strata})", mask[..., None], **columns)
    stratum = 2 * site * ("site" in strata) + sex * ("sex" in strata)
    expected = [
        by_tables(*(column[trial, kept] for column in (time, died, arm, stratum)))
        for trial, kept in enumerate(mask & (arm < 2))
    ]
    assert z == pytest.approx(expected)


def test_text_makes_strata():
    site = np.array(["north", "south"] * 8, object)
    expected = by_tables(TIME, DIED, ARM, site)
    assert value("logrank(time, died, arm, strata=site)", site=site) == pytest.approx(expected)


def test_times_that_are_equal_but_for_rounding_are_tied():
    entry = np.arange(16) * 0.7
    assert value("logrank(time, died, arm)", time=(entry + TIME / 10) - entry) == pytest.approx(Z)


def test_an_infinite_time_is_at_risk_throughout():
    assert value("logrank(time, died, arm)", time=np.append(TIME[:-1], np.inf)) == pytest.approx(Z)


def test_no_information_gives_zero_and_a_blank_gives_unknown():
    assert value("logrank(time, 0*died, arm)") == value("logrank(time, died, arm, among=arm == 1)") == 0
    times = np.stack([TIME, np.append(TIME[:-1], np.nan)])
    assert value("logrank(time, died, arm)", time=times) == pytest.approx([Z, np.nan], nan_ok=True)
    assert np.isfinite(value("logrank(time, died, arm, among=not missing(time))", time=times)).all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("time, died, arm + 1", "a group"), ("died, time, arm", "an event"), ("time - 1, died, arm", "a time")],
)
def test_impossible_values_are_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        value(f"logrank({arguments})")
