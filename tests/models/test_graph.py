"""The PyMC model of a study's lines against SciPy and against the draws, with nothing compiled."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from calibrant.models import graph
from calibrant.models.batch import Batch
from calibrant.models.compiled.leaves import Leaves
from calibrant.models.engine import Seeds
from calibrant.models.slots import Slots
from calibrant.models.validity import invalid_data_problems, without_unanalysed
from calibrant.simulate.data.draw import draw_line
from calibrant.simulate.data.streams import CommonRandomNumbers, Independent
from calibrant.study.errors import InputError
from calibrant.study.language.distributions import DISTRIBUTIONS, support
from calibrant.study.language.evaluate import evaluate
from calibrant.study.language.expression import calls, parse
from calibrant.study.language.functions import FUNCTIONS
from calibrant.study.language.shapes import Scope, ValueShape
from calibrant.study.program import Program

INTERPRETED = pytensor.compile.Mode(linker="py", optimizer=None)
# Each reads the parameter t, which is 1.5, with SciPy's distribution beside it.
LINES = {
    "normal(t, 2)": stats.norm(1.5, 2),
    "student_t(3*t, 1, 2)": stats.t(4.5, 1, 2),
    "half_normal(t)": stats.halfnorm(0, 1.5),
    "half_cauchy(t)": stats.halfcauchy(0, 1.5),
    "lognormal(t, 0.5)": stats.lognorm(0.5, 0, np.exp(1.5)),
    "uniform(-1, 2*t)": stats.uniform(-1, 4),
    "beta(t, 3)": stats.beta(1.5, 3),
    "gamma(2*t, 2)": stats.gamma(3, 0, 0.5),
    "inverse_gamma(2*t, 2)": stats.invgamma(3, 0, 2),
    "exponential(t)": stats.expon(0, 1 / 1.5),
    "weibull(t, 2)": stats.weibull_min(1.5, 0, 2),
    "bernoulli(t/5)": stats.bernoulli(0.3),
    "binomial(9, t/5)": stats.binom(9, 0.3),
    "poisson(2*t)": stats.poisson(3),
    "negative_binomial(2*t, 2)": stats.nbinom(2, 0.4),
    "categorical([t/5, 0.2, 0.8 - t/5])": stats.rv_discrete(values=([0, 1, 2], [0.3, 0.2, 0.5])),
    "ordered_logistic(t, [0, 2])": stats.rv_discrete(
        values=([0, 1, 2], np.diff([0, *special.expit([-1.5, 0.5]), 1]))
    ),
}
CONTINUOUS = [line for line in LINES if not support(parse(line)).discrete]
TRUNCATED = [
    *(
        f"{line[:-1]}, lower={LINES[line].ppf(0.3):.2f}, upper={LINES[line].ppf(0.8):.2f})"
        for line in CONTINUOUS
    ),
    "normal(t, 1, lower=12)",
    "normal(t, 1, upper=-9)",
    "exponential(t, lower=40)",
    "weibull(t, 2, lower=30)",
    "gamma(2*t, 2, lower=30)",
    "student_t(3*t, 1, 2, upper=0)",
    "half_normal(t, lower=-1)",
    "poisson(2*t, lower=1)",
    "poisson(2*t, lower=1.5, upper=5.5)",
    "poisson(t, lower=25)",
    "binomial(9, t/5, lower=2, upper=4)",
    "binomial(9, t/5, lower=0, upper=12)",
    "negative_binomial(2*t, 2, lower=6)",
    "negative_binomial(2*t, 3*t, lower=1)",
    "negative_binomial(2*t, 2, upper=3)",
]
PIECEWISE = [
    "piecewise_exponential([t, t], [1])",
    "piecewise_exponential([t, t, 9, t], [0.5, 2, 2], lower=0.3, upper=3)",
]
MIXTURES = [
    "mixture([0.3, 0.7], [normal(t, 1), student_t(4, 0, 3)])",
    "mixture([t/5, 1 - t/5], [beta(2, 2), gamma(3, t)])",
    "mixture([0.5, 0.5, 0], [normal(t, 1, lower=1), exponential(1), normal(9, 1)])",
    "mixture([0.4, 0.6], [poisson(0), negative_binomial(2*t, 2)])",
    "mixture([0.4, 0.6], [bernoulli(0.5), poisson(t, lower=1)])",
    "mixture([0.4, 0.6], [categorical([0.1, 0.2, 0.7]), ordered_logistic(t, [0, 2])])",
]


def prepared(model, **columns):
    """The program, and a block of columns that are given as `(replicate, participant[, vector])`."""
    values = {name: np.atleast_3d(np.array(x, float)) for name, x in columns.items()}
    scope = Scope(
        {name: ValueShape(True, x.shape[2] if x.shape[2] > 1 else None) for name, x in values.items()}
    )
    program = Program()
    for name, line in model.items():
        program.add(name, parse(line), scope)
    count, n, _ = next(iter(values.values())).shape
    return program, Batch(np.arange(count), n, values, frozenset(values), np.ones((1, n, 1), bool))


def density(model, point, **columns):
    program, block = prepared(model, **columns)
    points = {name: np.tile(np.ravel(x).astype(float), (len(block), 1, 1)) for name, x in point.items()}
    return graph.log_density(program, block, points)[:, 0]


def likelihood(line, y, **columns):
    """The log likelihood of each of `y`. The prior's log density is 0."""
    columns = {name: np.reshape(x, (-1, 1)) for name, x in {"y": y, **columns}.items()}
    return density({"t": "uniform(1, 2)", "y": line}, {"t": 1.5}, **columns)


def test_every_distribution_is_listed():
    """The two distributions of whole vectors are compared in test_visits.py and test_visits_language.py."""
    whole = {name for name, row in DISTRIBUTIONS.items() if not row.partial} - {"multi_normal", "lkj"}
    assert {parse(line).function for line in [*LINES, *PIECEWISE]} == whole


@pytest.mark.parametrize("line", [*LINES, *TRUNCATED, *PIECEWISE, *MIXTURES])
def test_draws_and_density_agree(line):
    """Between the draws' own deciles, or at each common count, the density gives the share of draws."""
    sized, t = parse(f"{line[:-1]}, size=2)"), {"t": np.full((1, 1, 1), 1.5)}
    designs = [Independent(Seeds((line,))), CommonRandomNumbers(Seeds((line,)), 0)]
    draws = np.stack([draw_line("y", sized, t, noise, 100, 50).reshape(-1, 2) for noise in designs])
    if support(sized).discrete:
        values = np.arange(draws.min(), draws.max() + 1)
        logp = likelihood(line, values)
        found, expected = (draws[..., None] == values).mean((1, 2)), np.exp(logp)
        assert 0.999 < expected.sum() < 1 + 1e-9
    else:
        edges = np.quantile(draws, np.linspace(0.01, 0.99, 9))
        nodes, weights = np.polynomial.legendre.leggauss(7)
        values = (edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2).ravel()
        logp = likelihood(line, values)
        expected = np.exp(logp).reshape(8, 7) @ weights * np.diff(edges) / 2
        found = np.stack([np.histogram(each, edges)[0] / each.size for each in draws])
    assert (np.abs(found - expected) < 4.5 * np.sqrt(expected * (1 - expected) / 10_000) + 3e-4).all()
    assert all(abs(stats.spearmanr(each).statistic) < 4.5 / np.sqrt(5000) for each in draws)
    assert density({"t": "uniform(1, 2)", "y": line}, {"t": 1.5}, y=[values]) == pytest.approx(logp.sum())
    if known := LINES.get(line):
        assert np.allclose(logp, known.logpmf(values) if hasattr(known, "pmf") else known.logpdf(values))


@pytest.mark.parametrize("line", [*CONTINUOUS, *TRUNCATED[:11], *MIXTURES[:3]])
def test_a_prior_has_the_density_of_the_likelihood(line):
    values = draw_line("y", parse(line), {"t": np.full((1, 1, 1), 1.5)}, Independent(Seeds(())), 1, 3).ravel()
    model = {"t": "uniform(1, 2)", "v": f"{line[:-1]}, size=3)", "y": "uniform(t - 1, t)"}
    assert density(model, {"t": 1.5, "v": values}, y=[[1]]) == pytest.approx(likelihood(line, values).sum())


@pytest.mark.parametrize(
    "line",
    [
        "student_t(3, 0, 1, lower=0)",
        "normal(0, t, upper=0)",
        "half_normal(t, upper=1)",
        "gamma(2, 1, lower=t)",
        "gamma(2, t, lower=-1, upper=3)",
        "beta(2, 2, lower=0.4)",
        "mixture([0.5, 0.5], [normal(0, 1, lower=0, upper=t), gamma(2, 1)])",
        "mixture([0.5, 0.5], [student_t(3, 0, 1, lower=0), half_cauchy(1)])",
    ],
)
def test_on_the_samplers_scale_a_prior_has_a_start_no_wall_and_all_its_mass(line):
    program, block = prepared({"t": "uniform(1, 2)", "v": line, "y": "uniform(t - 1, t)"}, y=[[1]])
    slots = Slots(program)
    leaves = Leaves(graph.build_model(slots, slots.data(block, 0)), ["v"], constants=False)
    graphs = leaves.graphs()
    inputs, outputs = [*graphs.values, *graphs.data], [graphs.logp, graphs.start[1]]
    function = pytensor.function(inputs, outputs, mode=INTERPRETED, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        logp, start = np.transpose([function(0, x, *leaves.data()) for x in np.arange(-9, 9, 0.1)])
    assert np.isfinite(start).all() and (logp > -np.inf).all()
    assert 4 * np.exp(logp).sum() * 0.1 == pytest.approx(1, abs=1e-2)  # t's own density is 1/4 there


@pytest.mark.parametrize("line", CONTINUOUS)
def test_a_censored_time_counts_as_its_survival_far_into_both_tails(line):
    known, bounded = LINES[line], line.startswith(("uniform", "beta"))
    times = known.isf([1 - 1e-12, 0.9, 0.5, 1e-6, *([] if bounded else [1e-20, 1e-100])])
    censored = f"{line[:-1]}, event=seen)"
    assert np.allclose(likelihood(censored, times, seen=0 * times), known.logsf(times), 1e-6, 1e-10)
    assert np.allclose(likelihood(censored, times, seen=0 * times + 1), known.logpdf(times), 1e-6)


@pytest.mark.parametrize("limits", ["lower=1", "lower=1, upper=40", "lower=25"])
def test_censoring_after_late_entry(limits):
    known, (low, high, *_) = LINES["weibull(t, 2)"], [*(float(x[6:]) for x in limits.split(", ")), np.inf]
    times = low + np.array([0, 0.5, 3])
    expected = np.log((known.sf(times) - known.sf(high)) / (known.sf(low) - known.sf(high)))
    assert np.allclose(likelihood(f"weibull(t, 2, {limits}, event=seen)", times, seen=0 * times), expected)


def test_a_piecewise_exponential_time_has_the_hazard_of_its_piece():
    times, x = np.array([0, 0.5, 1, 2, 4, 6]), np.array([1, 1, 1, 2, 2, 1])
    hazards = np.array([1.5, 1.5, 1.5, 0.4, 0.4, 3])
    cumulative = np.array([0, 0.75, 1.5, 1.9, 2.7, 8.1])
    line = "piecewise_exponential([t, 0.2*x, 2*t], [1, 4], event=seen)"
    assert np.allclose(likelihood(line, times, x=x, seen=0 * x), -cumulative)
    assert np.allclose(likelihood(line, times, x=x, seen=0 * x + 1), np.log(hazards) - cumulative)


def test_vector_likelihoods_weights_and_repeated_rows():
    rng = np.random.default_rng(1)
    y, x = rng.normal(size=(2, 3, 3)).repeat(2, 1), rng.dirichlet([1, 1, 1], (2, 3)).repeat(2, 1)
    k, g, w = rng.integers(3, size=(2, 6)), rng.integers(2, size=(2, 6)), rng.integers(3, size=(2, 6)) / 2
    mu, u = np.array([0.2, -0.4, 0.9]), np.array([0.5, -1.0])
    model = {
        "mu": "normal([0, 1, 2], 1)",
        "u": "normal(0, 1, size=2)",
        "y": "normal(mu*x + u[g], [1, 2, 3], weight=w)",
        "k": "categorical(x*exp(mu)/total(x*exp(mu)))",
        "old": "binomial([10, 20, 30], expit(mu), observed=[3, 4, 25], weight=[0.5, 1, 0])",
        "picked": "normal((mu*x)[k], 1, observed=g)",
    }
    chances = x * np.exp(mu) / (x * np.exp(mu)).sum(-1, keepdims=True)
    expected = (
        stats.norm([0, 1, 2]).logpdf(mu).sum()
        + stats.norm.logpdf(u).sum()
        + (w[..., None] * stats.norm(mu * x + u[g][..., None], [1, 2, 3]).logpdf(y)).sum((1, 2))
        + np.log(np.take_along_axis(chances, k[..., None], -1)).sum((1, 2))
        + stats.binom([10, 20, 30], special.expit(mu)).logpmf([3, 4, 25]) @ [0.5, 1, 0]
        + stats.norm(np.take_along_axis(mu * x, k[..., None], -1)).logpdf(g[..., None]).sum((1, 2))
    )
    assert np.allclose(density(model, {"mu": mu, "u": u}, y=y, x=x, k=k, g=g, w=w), expected)


@pytest.mark.parametrize("cutpoints", [[0.5], [-1, 0.5], [-1, 0.5, 0.6, 3]])
def test_an_ordinal_likelihood_far_into_both_tails_and_with_cutpoints_by_row(cutpoints):
    y, x = (each.ravel() for each in np.meshgrid(np.arange(len(cutpoints) + 1), [-300, -2, 0, 1, 300]))
    edges = np.array([-np.inf, *cutpoints, np.inf])
    low, high = edges[y] - 1.5 * x, edges[y + 1] - 1.5 * x
    low, high = np.where(
        low > 0, (-high, -low), (low, high)
    )  # by symmetry, in the tail that keeps its digits
    expected = np.log(special.expit(high) - special.expit(low))
    for line in (f"ordered_logistic(t*x, {cutpoints})", f"ordered_logistic(0, {cutpoints} - t*x)"):
        np.testing.assert_allclose(likelihood(line, y, x=x), expected, rtol=1e-9, atol=1e-12)


def test_cutpoints_out_of_order_are_impossible_whatever_is_observed():
    assert (likelihood("ordered_logistic(0, [0, t, 1])", [0, 1, 2, 3]) == -np.inf).all()


def test_a_mixture_of_vectors_and_numbers():
    model = {"v": "mixture([0.3, 0.7], [normal([1, 2], 1), normal(0, 3, size=2)])"}
    model["y"] = "mixture([0.4, 0.6], [normal(v, 1), student_t(4, v[0], 2)])"
    v, y = np.array([0.5, 1.5]), np.array([[[0.1, 2], [3, -1], [0, 0]]])
    prior = np.log(0.3 * stats.norm([1, 2]).pdf(v) + 0.7 * stats.norm(0, 3).pdf(v)).sum()
    data = np.log(0.4 * stats.norm(v).pdf(y) + 0.6 * stats.t(4, v[0], 2).pdf(y)).sum()
    assert density(model, {"v": v}, y=y) == pytest.approx(prior + data)


def test_a_weight_of_zero_leaves_out_even_impossible_data():
    model = {"t": "uniform(1, 2)", "y": "normal(t, 1)", "old": "uniform(0, t, observed=1.8, weight=0)"}
    assert density(model, {"t": 1.5}, y=[[1]]) == pytest.approx(stats.norm.logpdf(0.5))


EXPRESSIONS = [
    *(
        f"a {sign} b"
        for sign in ("+", "-", "*", "/", "%", "//", "<", "<=", ">", ">=", "==", "!=", "and", "or")
    ),
    *(f"{name}(v)" for name in ("exp", "abs", "floor", "expit", "total", "cumulative")),
    *("-a", "abs(a)**b", "a**2", "not a", "(a > 0) + (b > 0)", "(a > 0) - (b > 0)", "-(a > 0)", "[a, 1, b]"),
    *("log(abs(a))", "sqrt(abs(v))", "logit(expit(a))", "minimum(a, v)", "maximum(a, b)", "where(a, v, b)"),
    *("normal_cdf(v)", "normal_quantile(expit(v))"),
    *("v[1]", "v[a > 0]", "v[[2, 0]]", "v[[a > 0, 2]]", "[1, 2, 3][[a > 0, 2]]", "expit(v)[(a > 0) + 1]"),
    *("where(a > b, expit(a), expit(v))", "[exp(a), exp(b)][b > 0]", "where(a > b, exp(a), expit(b))"),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_numpy_and_pytensor_agree(expression):
    # No a / b falls just short of a whole number. NumPy counts that as a tie, which a parameter never meets.
    a, b = (x.reshape(-1, 1) for x in np.meshgrid([-2.5, -1, 0, 0.3, 1, 3], [-2, -0.7, 0, 0.3, 1]))
    values = {"a": a, "b": b, "v": np.hstack([a, b, a - b])}
    tensor = graph._tensor(parse(expression), {name: pt.constant(x) for name, x in values.items()})
    with np.errstate(all="ignore"):
        found = tensor.eval(mode=INTERPRETED)
    np.testing.assert_allclose(
        found, evaluate(parse(expression), {k: x[None] for k, x in values.items()})[0], atol=1e-15
    )


def test_every_function_of_a_parameter_is_compared():
    """Correlation structures are compared inside `multi_normal`, in test_visits.py."""
    compared = {call.function for each in EXPRESSIONS for call in calls(parse(each), *FUNCTIONS)}
    compared |= {"ar1", "exchangeable", "nested list"}
    assert compared == {name for name, function in FUNCTIONS.items() if function.tensor}


@pytest.mark.parametrize(
    ("line", "bad", "reason"),
    [
        ("bernoulli(t)", 2, "`y` must be 0 or 1"),
        ("poisson(t)", 0.5, "a whole number"),
        ("poisson(t)", -1, "a whole number"),
        ("lognormal(t, 1)", 0, "above 0"),
        ("normal(t, 1)", np.inf, "a finite number"),
        ("binomial(3, t)", 4, "at most 3"),
        ("normal(t, 1, lower=0)", -1, "at least 0"),
        ("uniform(0, 5*t)", -1, "at least 0"),
        ("categorical([t, 1 - t])", 2, "from 0 to 1"),
        ("ordered_logistic(t, [0, 1])", 3, "from 0 to 2"),
        ("normal([t, 2*t][y], 1)", 2, "index out of range"),
        ("normal([t, 2*t][y], 1)", -1, "index out of range"),
        ("normal([t, 2*t][y], 1)", 0.5, "index out of range"),
        ("normal([t, 2*t][[0, 1, 5][y]], 1)", 2, "index out of range"),
        ("normal([t, 2*t][[0, 1, 5][y]], 1)", 3, "index out of range"),
        ("normal(t, y)", 0, "`sd` of normal must be above 0"),
        ("normal(t*log(y), 1)", 0, "`log(y)` is not finite"),
        ("normal(t, 1, event=y)", 2, "`event=` must be 0 or 1"),
        ("normal(t, 1, weight=y)", -1, "`weight=` must be 0 or more"),
        ("mixture([y, 0], [normal(t, 1), normal(0, 1)])", 0.5, "sum to 1"),
    ],
)
def test_data_that_the_model_cannot_describe_fail_alone(line, bad, reason):
    program, block = prepared({"t": "uniform(0, 1)", "y": line}, y=[[1, 1], [1, bad], [1, 1]])
    assert list(found := invalid_data_problems(program, block)) == [1] and reason in str(found[1])
    assert not invalid_data_problems(program, without_unanalysed(program, block.where(parse("y == 1"))))


def test_a_users_single_precision_setting_changes_nothing():
    with pytensor.config.change_flags(floatX="float32"):
        found = likelihood("normal(t/7, 0.3)", [0.1, 1e4 / 3])
    np.testing.assert_allclose(found, stats.norm(1.5 / 7, 0.3).logpdf([0.1, 1e4 / 3]), rtol=1e-13)


def test_a_blank_is_refused():
    with pytest.raises(InputError, match=r"rows.*not missing"):
        invalid_data_problems(
            *prepared({"t": "normal(0, 1)", "y": "normal(t*x, 1)"}, y=[[1, 2]], x=[[1, np.nan]])
        )


def test_with_nobody_analysed_the_density_is_the_prior():
    program, block = prepared({"t": "normal(0, 1)", "y": "poisson(exp(t*x))"}, y=[[1, 2]], x=[[1, 3]])
    nobody = without_unanalysed(program, block.where(parse("x > 5")))
    assert not invalid_data_problems(program, nobody)
    assert graph.log_density(program, nobody, {"t": np.ones((1, 1, 1))}) == pytest.approx(
        stats.norm.logpdf(1)
    )
