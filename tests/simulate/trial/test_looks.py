import numpy as np
import pytest
from scipy import stats

from calibrant import InputError
from calibrant.simulate.data.generate import first_replicates
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight.required import check_requirements

STOPS = [{"at": [10, 20, 30], "success": "P(effect > 0.1) > 0.98", "futility": "predictive(success) < 0.1"}]


def test_the_first_rule_stops_the_trial_with_its_estimate_there(design):
    looks = [
        {
            "at": [10, 20],
            "first": {"if": "sum(y) >= 5", "then": "abandon"},
            "second": {"if": "sum(y) >= 4", "then": "abandon"},
        }
    ]
    made = design("one arm", looks=looks)
    rows, totals = made.rows(500), first_replicates(made.plan, 500).values["y"][..., 0].cumsum(1)
    size = np.select([totals[:, 9] >= 4, totals[:, 19] >= 4], [10, 20], 40)
    seen = totals[np.arange(500), size - 1]
    assert (rows["sample_size"] == size).all()
    assert rows["effect.estimate"] == pytest.approx((1 + seen) / (2 + size))
    assert (rows["first"] == (size < 40) & (seen >= 5)).all()
    assert (rows["second"] == (size < 40) & (seen == 4)).all()
    assert not rows["success"][size < 40].any()
    assert (rows["stopped@10"] + rows["stopped@20"] + rows["stopped@40"] == 1).all()


def test_a_stopped_trial_is_judged_against_its_own_truth(design):
    decisions = {"success": "P(effect > 0) > 0.8", "real": "u > 0", "true_success": "success and real"}
    keys = {"parameters": {"u": "normal(0, 0.5)"}, "estimands": {"effect": "u"}, "decisions": decisions}
    looks = [{"at": 10, "success": "P(effect > 0) > 0.8"}]
    rows = design("normal", generate={"y": "normal(u*arm, 1)"}, looks=looks, **keys).rows(400)
    assert (rows["real"] == (rows["effect.truth"] > 0)).all()
    assert (rows["true_success"] == rows["success"] & rows["real"]).all()
    assert rows["true_success"][rows["success@10"] == 1].any()


def test_a_fit_that_fails_at_a_look_leaves_the_outcome_unknown(design):
    made = design("one arm", generate={"y": "poisson(0.2)"}, looks=[{"at": 20, "success": "sum(y) > 5"}])
    rows, y = made.rows(300), first_replicates(made.plan, 300).values["y"][..., 0]
    early = (y[:, :20] > 1).any(1)
    assert early.any()
    for name in ("success", "success@20", "stopped@20", "stopped@40"):
        assert (rows[name][early] == -1).all()
    assert np.isnan(rows["sample_size"][early]).all()
    assert all("at 20 participants" in reason for reason in rows["reason"][early])
    stopped = ~early & (y[:, :20].sum(1) > 5)
    assert (rows["success"][stopped] == 1).all()


def test_a_rule_that_cannot_be_judged_leaves_no_estimate(design):
    looks = [{"at": 10, "big": {"if": "estimate(effect) > 3", "then": "abandon"}}]
    made = design("binary", model={"effect": "p1/p0"}, looks=looks)
    rows, values = made.rows(200), first_replicates(made.plan, 200).values
    no_mean = (values["y"] * (1 - values["arm"]))[:, :10].sum((1, 2)) == 0
    assert ((rows["big"] == -1) == no_mean).all()
    assert (rows["failed"] == no_mean).all()
    assert np.isnan(rows["effect.low"][no_mean]).all()


def test_looks_under_the_studys_own_estimator(design, assert_rate):
    def difference(data):
        means = data.groupby("arm")["y"].mean()
        return {"effect": {"estimate": means[1] - means[0], "se": 2 / len(data) ** 0.5}}

    looks = [{"at": 20, "success": {"if": "estimate(effect) > 1.5 * se(effect)", "then": "conclude"}}]
    keys = {"analyses": {"main": {"python": difference}}, "decisions": {}}
    assert_rate(
        design("normal", looks=looks, **keys).rows(200)["success"], stats.norm.sf(1.5 - 0.3 / 0.2**0.5)
    )


@pytest.mark.parametrize(("at", "words"), [([20, 10], "follows the one at 20"), ([50], "past n = 40")])
def test_looks_out_of_order_or_past_n_are_refused(design, at, words):
    with pytest.raises(InputError, match=words):
        design("binary", looks=[{"at": at, "success": "P(effect > 0) > 0.99"}]).rows(1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"quantity": "sucess"}, "did you mean `success`"),
        ({"quantity": "success@15"}, "no quantity `success@15`"),
        ({"measure": "bias"}, "no measure `bias`"),
        ({"analysis": "other"}, "no analysis `other`"),
        ({"subset": "losers"}, "no subset `losers`"),
        (
            {"quantity": "effect", "measure": "relative_bias", "where": "tau == 0"},
            "no measure `relative_bias`",
        ),
    ],
)
def test_a_requirement_that_matches_no_row_is_refused(design, change, words):
    require = [{"quantity": "success", "measure": "rate", "at_most": 0.5} | change]
    with pytest.raises(InputError, match=words):
        check_requirements(*make_plans(design("binary", tau=[0, 0.3], looks=STOPS, require=require).study))


def test_a_requirement_may_name_any_row_of_the_summary(design, tmp_path):
    made = design("one arm", looks=STOPS, subsets={"many": "sum(y) > 8"})
    rows = made.run(tmp_path, 50).summary[["quantity", "measure", "subset"]].to_dict("records")
    study, plans = make_plans(made.study | {"require": [row | {"at_most": 1} for row in rows]})
    check_requirements(study, plans)
    assert len(study.require) > 100


@pytest.mark.parametrize("engine", ["importance", "nuts"])
def test_a_sampler_follows_the_looks_with_one_compiled_model(design, monkeypatch, engine):
    from calibrant.models.compiled import target

    built, original = [], target.make_target
    monkeypatch.setattr(target, "make_target", lambda *given: built.append(given) or original(*given))
    keys = {"model": {"a": "normal(0, 9)"}, "looks": [{"at": [10, 20], "success": "P(effect > 0) > 0.8"}]}
    exact, sampled = (design("normal", spec={"engine": x}, **keys).rows(8) for x in ("conjugate", engine))
    assert len(built) <= 1
    assert len(set(exact["sample_size"])) > 1
    alike = sampled["sample_size"] == exact["sample_size"]
    assert (alike | (sampled["fit.borderline"] == 1)).all()
    assert (np.abs(sampled["effect.estimate"] - exact["effect.estimate"]) < 5 * sampled["effect.error"])[
        alike
    ].all()
