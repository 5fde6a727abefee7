"""Event-driven trials and piecewise exponential times, against published figures and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import calibrant
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.trial.rows import analyse

RATES_BY_ARM = np.array([[0.3, 0.1, 0.2], [0.3, 0.05, 0.4]])
STUDY = {
    "seed": 8,
    "scenarios": {"n": 60},
    "generate": {
        "entry": "accrue(6)",
        "arm": "allocate(1, 1)",
        "death": "piecewise_exponential([0.3, 0.1*0.5^arm, 0.2*2^arm], cuts=[1, 4])",
        "lost": "exponential(0.05)",
        "time": "minimum(death, lost)",
        "died": "death <= lost",
    },
    "timing": {"entry": "entry", "events": {"time": "died"}},
    "analyses": {"a": {}},
    "outputs": {"deaths": "count(died)"},
}


def simulated(changes, count=20):
    """The stored rows of analysis `a`, and a frame of each trial's complete data."""
    (plan,) = make_plans(STUDY | changes)[1]
    trials = first_replicates(plan, count)
    frames = [
        pd.DataFrame({name: trials.data(position)[name][:, 0] for name in plan.resolved.columns})
        for position in range(count)
    ]
    return analyse(plan, plan.analyses, trials)["a"], frames


def generating(**lines):
    return {"generate": STUDY["generate"] | lines}


def survival(arm, time):
    return np.exp(-np.clip(np.subtract.outer(time, [0, 1, 4]), 0, [1, 3, np.inf]) @ RATES_BY_ARM[arm])


def assert_figures(results, figure_of, expected, slack, **where):
    """Each figure is within four Monte Carlo errors, and a share `slack` for a large-sample reference."""
    for quantity, value in expected.items():
        row = figure_of(results, quantity, "mean" if value > 1 else "rate", **where)
        error = row.mcse if value > 1 else np.sqrt(value * (1 - value) / row.used)
        assert row.value == pytest.approx(value, abs=4 * error + slack * value), quantity


def test_the_event_driven_design_has_the_figures_of_rpact(quick_run, figure_of, reference_study):
    results = quick_run(reference_study("event-driven"), replicates=3000)
    quantities = ["success@120", "success@240", "success", "deaths", "duration", "sample_size"]
    of_rpact = {
        1: [0.0001, 0.0059, 0.025, 359.3, 34.87, 500],
        0.7: [0.0395, 0.5601, 0.9199, 283.3, 30.6, 496.1],
    }
    for hr, figures in of_rpact.items():
        expected = dict(zip(quantities, figures, strict=True))
        assert_figures(results, figure_of, expected, 0.002, analysis="logrank", hr=hr)
    assert_figures(results, figure_of, {"success": 0.9199}, 0.01, analysis="bayes", hr=0.7)
    # An estimate that follows stops for success overstates the effect.
    bias = figure_of(results, "effect", "bias", analysis="cox", hr=0.7)
    assert -0.04 < bias.value < -3 * bias.mcse


def test_looks_at_delayed_outcomes_have_the_figures_of_gsdesign(quick_run, figure_of, reference_study):
    results = quick_run(reference_study("outcome-lag"), replicates=6000)
    rates = ["success@100", "success@200", "success", "futility@100", "futility@200"]
    of_gsdesign = {
        0: [0.011, 0.00787, 0.02453, 0.5, 0.12494, 184.52, 210.27, 22.452],
        0.35: [0.29447, 0.30627, 0.79001, 0.04006, 0.00253, 202.21, 227.95, 24.221],
    }
    for tau, figures in of_gsdesign.items():
        expected = dict(zip([*rates, "analysed", "sample_size", "duration"], figures, strict=True))
        assert_figures(results, figure_of, expected, 0, tau=tau)


def test_the_example_gains_power_only_when_the_effect_is_delayed(quick_run, figure_of, tmp_path):
    results = quick_run(calibrant.init("event-driven", tmp_path)["file"][0], replicates=600)
    assert [cell.engine for cell in results.manifest.cells[:2]] == ["conjugate", "none"]

    def power(analysis, onset):
        return figure_of(results, "success", "rate", analysis=analysis, hr=0.62, onset=onset).value

    assert power("late effect", 5) > power("log-rank", 5) + 0.1
    assert power("late effect", 0) < power("log-rank", 0) - 0.03
    for analysis in ("late effect", "log-rank"):
        assert_figures(results, figure_of, {"success": 0.025}, 0, analysis=analysis, hr=1, onset=5)


@pytest.mark.parametrize("lower", [0, 2.5])
def test_piecewise_times_have_their_survival_function(lower):
    line = STUDY["generate"]["death"].removesuffix(")") + (f", lower={lower})" if lower else ")")
    everyone = pd.concat(simulated(generating(death=line), 60)[1])
    for arm, times in everyone.groupby("arm")["death"]:
        beyond = survival(int(arm), times.to_numpy()) / survival(int(arm), lower)
        assert stats.kstest(beyond, "uniform").pvalue > 0.001


def test_the_mean_of_a_piecewise_time_is_the_area_under_its_survival(quick_run, figure_of):
    model = {"hazard": "gamma(1, 1)", "time": "exponential(hazard, event=died)", "life": "1/hazard"}
    changes = {"estimands": {"life": {"definition": "E(death, arm=1)"}}, "analyses": {"a": {"model": model}}}
    area = integrate.quad(lambda time: survival(1, time), 0, 200, points=[1, 4])[0]
    assert figure_of(quick_run(STUDY | changes, replicates=2), "life", "truth").value == pytest.approx(area)


@pytest.mark.parametrize(
    "rates",
    [
        "[h[3*arm], h[3*arm + 1], h[3*arm + 2]]",
        "h[3*arm + [0, 1, 2]]",
        "where(arm, h[[3, 4, 5]], h[[0, 1, 2]])*1",
    ],
)
def test_gamma_priors_gain_the_events_and_exposure_of_each_piece_and_arm(rates):
    model = {"h": "gamma(2, 3, size=6)", "time": f"piecewise_exponential({rates}, cuts=[1, 4], event=died)"}
    analysis = {"model": model, "engine": "conjugate"}
    changes = {"analyses": {"a": analysis}, "outputs": {"mean": "estimate(h)"}}
    rows, frames = simulated(changes | {"end": {"at": 8, "counting": "clock"}}, 4)
    for position, frame in enumerate(frames):
        for arm, people in frame[frame.entry <= 8].groupby("arm"):
            followed = np.minimum(people.time, 8 - people.entry)
            deaths = followed[(people.died == 1) & (people.time == followed)]
            for piece, (start, end) in enumerate([(0, 1), (1, 4), (4, np.inf)]):
                shape, rate = (
                    2 + deaths.between(start, end).sum(),
                    3 + (followed.clip(start, end) - start).sum(),
                )
                mean = rows[f"mean[{3 * int(arm) + piece}]"][position]
                assert mean == pytest.approx(shape / rate)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("[1, 2], cuts=[1, 2]", "2 rates for 3 pieces"),
        ("[1, 2, 3], cuts=[2, 1]", "ascending"),
        ("[1, -2], cuts=[1]", "0 or more"),
        ("[1, 2]", "number of arguments"),
    ],
)
def test_what_a_piecewise_exponential_refuses(arguments, words):
    with pytest.raises(calibrant.InputError, match=words):
        simulated(generating(death=f"piecewise_exponential({arguments})"))


def test_a_look_sees_every_event_that_is_tied_with_its_own():
    """In tenths, entry plus time is often equal but for rounding."""
    changes = generating(entry="row // 3 / 10", death="(1 + poisson(8)) / 10", lost="(1 + poisson(12)) / 10")
    rows, frames = simulated(changes | {"end": {"at": 15, "counting": "died"}})
    for position, frame in enumerate(frames):
        days = np.sort((10 * (frame.entry + frame.time)).round()[frame.died == 1])
        assert rows["deaths"][position] == (days <= days[14]).sum()
        assert rows["sample_size"][position] == min(3 * (days[14] + 1), 60)


def test_a_trial_does_not_wait_for_those_who_are_cured():
    changes = generating(death="piecewise_exponential([0.3, 0], cuts=[2])", time="death", died="death <= 2")
    rows, frames = simulated(changes | {"end": {"at": 55, "counting": "died"}})
    last = [max(frame.entry.max(), (frame.entry + frame.time)[frame.died == 1].max()) for frame in frames]
    assert rows["duration"] == pytest.approx(last) and rows["end_not_reached"].all()


def test_once_enrolment_is_closed_a_trial_does_not_wait_for_the_clock():
    rows, frames = simulated({"end": [{"at": 20}, {"at": 18, "counting": "clock"}]})
    last = np.array([(frame.entry + frame.time)[:20].max() for frame in frames])
    assert rows["duration"] == pytest.approx(last.clip(max=18)) and 0 < (last < 18).sum() < 20


def test_visits_and_computed_columns_come_in_when_all_that_they_read_has():
    changes = generating(y="normal(0, 1, size=3)", early="y[1] - y[0]", both="y[0] > 0 and y[2] < 99")
    changes["timing"] = STUDY["timing"] | {"delay": {"y": "[1, 2, 4] + arm"}, "at_most": 3}
    changes["end"] = {"at": 20, "counting": "y"}
    changes["outputs"] = {"visits": "count(not pending(y))", "early_known": "count(not pending(early))"}
    changes["outputs"] |= {"both_known": "count(not pending(both))", "both_hold": "count(both)"}
    (plan,) = make_plans(STUDY | changes)[1]
    first_visit = first_replicates(plan, 20).values["y"][..., 0]
    rows, frames = simulated(changes)
    for position, frame in enumerate(frames):
        followed = np.sort(frame.entry + frame.arm + 4)[19] - frame.entry + 1e-9
        visits = [(followed >= delay + frame.arm).sum() for delay in (1, 2, 4)]
        is_known = followed >= 4 + frame.arm
        holds = is_known & (first_visit[position] > 0)
        names = ["visits[0]", "visits[1]", "visits[2]", "early_known", "both_known", "both_hold"]
        assert [rows[name][position] for name in names] == [*visits, visits[1], is_known.sum(), holds.sum()]
