import numpy as np
import pytest
from scipy import stats

import calibrant
from calibrant.simulate.data.generate import blocks, first_replicates
from calibrant.simulate.planning import make_plans

DESIGNS = pytest.mark.parametrize("design", ["independent", "common"])


def study(generate, design="independent", n=24, **more):
    model = {"mu": "normal(1, 2)", "z": "normal(mu, 1)"}
    return {
        "seed": 1,
        "random_numbers": design,
        "scenarios": {"n": n},
        "generate": generate | {"z": "normal(0, 1)"},
        "estimands": {"mu": 0},
        "analyses": {"bayes": {"model": model}},
    } | more


def columns(generate, design="independent", n=24, count=2000, **more):
    plan = make_plans(study(generate, design, n, **more))[1][0]
    return first_replicates(plan, count).values


@DESIGNS
@pytest.mark.parametrize(("ratio", "block"), [((1, 1), 2), ((1, 1), 4), ((2, 1), 6), ((1, 1, 2), 12)])
def test_blocks_are_balanced_and_each_order_is_as_likely(design, ratio, block):
    arm = columns({"arm": f"allocate({', '.join(map(str, ratio))}, block={block})"}, design)["arm"]
    by_block = arm.reshape(-1, block)
    assert (np.sort(by_block) == np.repeat(range(len(ratio)), np.array(ratio) * block // sum(ratio))).all()
    whole = block <= 6
    counts = np.unique(by_block if whole else by_block[:, [0, -1]] == 2, axis=0, return_counts=True)[1]
    expected = np.ones({2: 2, 4: 6, 6: 15}[block]) if whole else np.array([5, 6, 6, 5])
    assert stats.chisquare(counts, expected / expected.sum() * len(by_block)).pvalue > 1e-4
    assert abs(np.corrcoef(arm[:, 0, 0], arm[:, block, 0])[0, 1]) < 4.5 / np.sqrt(2000)


@DESIGNS
def test_each_stratum_has_its_own_blocks(design):
    lines = {"site": "categorical([0.6, 0.3, 0.1])", "old": "bernoulli(0.3)"}
    values = columns(lines | {"arm": "allocate(1, 1, block=4, strata=[site, old])"}, design, 60, 400)
    firsts = []
    for arm, stratum in zip(values["arm"], 2 * values["site"] + values["old"], strict=True):
        each = [arm[stratum == x] for x in range(6)]
        assert all((x[: len(x) // 4 * 4].reshape(-1, 4).sum(1) == 2).all() for x in each)
        firsts.append(int(2 * each[0][0] + each[2][0]))
    assert stats.chisquare(np.bincount(firsts)).pvalue > 1e-4


def test_strata_of_text_with_blanks(tmp_path):
    (tmp_path / "cohort.csv").write_text("id,site\n" + "1,north\n2,\n3,south\n" * 8)
    given = study({"arm": "allocate(1, 1, strata=site)"}, cohort=str(tmp_path / "cohort.csv"), scenarios={})
    arm = first_replicates(make_plans(given)[1][0], 5).values["arm"]
    assert (arm.reshape(5, 8, 3).sum(1) == 4).all()


RICH = {
    "site": "categorical([0.6, 0.3, 0.1])",
    "arm": "allocate(2, 1, block=12, strata=site)",
    "plain": "allocate(1, 1, block=4)",
    "v": "mixture([0.5, 0.5], [gamma(2, 1), normal(u[site], 1, lower=0)], size=2)",
    "y": "poisson(1 + arm)",
}


def test_under_common_random_numbers_a_larger_trial_extends_a_smaller():
    small, large = (
        columns(RICH, "common", n, 30, parameters={"u": "normal(0, 1, size=3)"}) for n in (37, 301)
    )
    assert all(np.array_equal(small[name], large[name][:, :37]) for name in [*RICH, "u"])


@DESIGNS
def test_a_replicate_depends_on_neither_its_neighbours_nor_other_lines(design):
    drawn = {"parameters": {"u": "normal(0, 1, size=3)"}}
    whole = columns(RICH, design, count=9, **drawn)
    one = next(blocks(make_plans(study({"extra": "normal(0, 1)"} | RICH, design, **drawn))[1][0], 7, 8))
    assert all(np.array_equal(one.values[name][0], whole[name][7]) for name in RICH)


@DESIGNS
def test_draws_are_independent_across_elements_participants_and_occurrences(design):
    lines = {
        "v": "mixture([0.2, 0.8], [normal([0, 1], 1), normal(0, 5)])",
        "d": "normal(0, 1) - normal(0, 1)",
    }
    values = columns(lines, design, 40)
    table = np.hstack([values["v"][:, 0], values["v"][:, 1], values["v"][:, 33], values["d"][:, 0]])
    assert np.abs(stats.spearmanr(table).statistic - np.eye(7)).max() < 4.5 / np.sqrt(2000)
    assert values["d"].var() == pytest.approx(2, abs=4.5 * 2 * np.sqrt(2 / 80_000))


@DESIGNS
@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("normal(3, 0)", 3),
        ("normal(3, 0, lower=1)", 3),
        ("lognormal(0, 0)", 1),
        ("uniform(2, 2)", 2),
        ("exponential(0)", np.inf),
        ("bernoulli(0)", 0),
        ("bernoulli(1)", 1),
        ("binomial(0, 0.5)", 0),
        ("binomial(4, 0)", 0),
        ("binomial(4, 1)", 4),
        ("poisson(0)", 0),
        ("poisson(3, lower=2, upper=2)", 2),
        ("negative_binomial(0, 2)", 0),
        ("categorical([0, 1, 0])", 1),
        ("mixture([0, 1], [normal(0, 1), normal(5, 0)])", 5),
    ],
)
def test_a_distribution_at_the_edge_of_its_parameters(design, line, value):
    assert (columns({"y": line}, design, count=20)["y"] == value).all()


@DESIGNS
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bernoulli(row/10)", "`p` of bernoulli is 1.1"),
        ("normal(0, 1 - row)", "`sd` of normal is -1"),
        ("uniform(row, 5)", "wrong order"),
        ("beta(1, 1, lower=row)", "nothing lies between"),
        ("normal(row, 0, upper=3)", "nothing lies between"),
        ("poisson(exp(50 + row))", "`mean` of poisson"),
        ("negative_binomial(exp(50 + row), 2)", "`mean` of negative_binomial"),
        ("binomial(1e30, 0.5)", "`trials` of binomial"),
        ("[1, 2][row]", "index 2 is outside"),
    ],
)
def test_a_draw_that_does_not_exist_is_refused(design, line, cause):
    with pytest.raises(calibrant.InputError, match=cause):
        columns({"y": line}, design, count=2)


def test_a_run_keeps_trials_with_nobody_analysed_and_fails_those_with_bad_data(tmp_path):
    given = study({"y": "poisson(0.5)"}, n=2, replicates=40)
    given["analyses"]["bayes"]["rows"] = "y > 0"
    given["analyses"]["rate"] = {"model": {"mu": "beta(1, 1)", "y": "bernoulli(mu)"}}
    results = calibrant.run(given, tmp_path, workers=1, report=False, progress=False)
    y = first_replicates(make_plans(given)[1][0], 40).values["y"].max((1, 2))
    label = results.manifest.scenarios[0].label
    prior, rate = results.rows(label, "bayes")[y == 0], results.rows(label, "rate")
    assert len(prior) and np.allclose(prior[["mu.estimate", "mu.se"]], [1, 2])
    assert (y > 1).any() and list(rate["status"] == "failed") == list(y > 1)
    assert rate["reason"][y > 1].str.startswith("data outside the support").all()


@pytest.mark.parametrize("line", [*RICH.values(), "binomial(5 + arm, 0.3)", "negative_binomial(3, 2)"])
def test_the_first_replicates_of_a_block_are_those_of_the_whole(line):
    lines = {"site": RICH["site"], "arm": RICH["plain"], "drawn": line}
    plan = make_plans(study(lines, n=500, parameters={"u": "normal(0, 1, size=3)"}))[1][0]
    whole = next(blocks(plan, 0, 10**6)).values["drawn"]
    for start, stop in [(0, 1), (0, 2), (5, 9)]:
        assert np.array_equal(next(blocks(plan, start, stop)).values["drawn"], whole[start:stop])


@pytest.mark.parametrize(
    ("line", "exact"),
    [
        ("poisson(40*x)", lambda x: stats.poisson(40 * x)),
        ("poisson(1e9*x)", lambda x: stats.poisson(1e9 * x)),
        ("binomial(10 + 2*x, x)", lambda x: stats.binom(10 + 2 * x, x)),
        ("negative_binomial(3 + x, 0.5)", lambda x: stats.nbinom(0.5, 0.5 / (3.5 + x))),
    ],
)
def test_common_counts_are_the_quantiles_of_their_uniforms(line, exact):
    found, uniform = (
        columns({"x": "row % 3 / 2", "y": each}, "common", count=40) for each in (line, "uniform(0, 1)")
    )
    assert np.array_equal(found["y"], exact(found["x"]).ppf(uniform["y"]))
