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
