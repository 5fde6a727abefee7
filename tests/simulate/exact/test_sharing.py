"""Work is shared between studies only where it gives the same answer."""

import pytest

from calibrant.simulate.trial.sufficient import cache

LOOKS = [{"at": 10, "futility": "predictive(success) < floor"}]


def study(design, kind, level=0.95, **changes):
    values = {"n": 20, "tau": 0.3, "margin": 0, "prior": 1, "bar": 0.9, "floor": 0.1, "ratio": 1} | changes
    model = {
        "binary": {"p0": "beta(prior, 1)", "effect": "p1 - p0 - margin"},
        "normal": {"a": "normal(3, prior)", "y": "normal(a + (effect + margin)*arm, 1)"},
    }[kind]
    return design(
        kind,
        generate={"arm": "allocate(1, ratio)"},
        model=model,
        scenarios=values,
        level=level,
        looks=LOOKS,
        decisions={"success": "P(effect > 0) > bar"},
    )


@pytest.mark.parametrize("kind", ["binary", "normal"])
@pytest.mark.parametrize(
    "change",
    [
        {"tau": 0.1},
        {"margin": 0.1},
        {"prior": 3},
        {"bar": 0.8},
        {"floor": 0.3},
        {"ratio": 4},
        {"n": 30},
        {"level": 0.8},
    ],
    ids=str,
)
def test_an_earlier_study_changes_no_exact_figure(design, kind, change):
    cache._cache.entries.clear()
    alone = study(design, kind, **change).exact()
    cache._cache.entries.clear()
    earlier = study(design, kind).exact()
    assert earlier != pytest.approx(alone)
    assert study(design, kind, **change).exact() == pytest.approx(alone)


def test_a_prior_sample_size_follows_the_values_in_a_cohort(design, tmp_path):
    """The coefficient of a column of 0s and 1s is a mean, with a sample size. A slope has none."""
    for name, level, has_size in [("binary", 1, True), ("dose", 2.5, False)]:
        cohort = tmp_path / f"{name}.csv"
        cohort.write_text("x\n" + f"0\n{level}\n" * 20)
        model = {"b": "normal(0, 1)", "y": "normal(a + effect*arm + b*x, 1)"}
        summaries = design("normal", model=model, cohort=str(cohort)).facts("priors")
        assert ("b" in {summary.quantity for summary in summaries}) == has_size
