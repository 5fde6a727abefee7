"""Each kind of candidate on one data set, against a slow and plain implementation of its method."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, logit
from sklearn.naive_bayes import GaussianNB

import calibrant
from calibrant.simulate.methods.propensity.matching import nearest_neighbours

pytestmark = pytest.mark.filterwarnings("ignore:.*the estimate is about")

GIVEN = {"ate": "", "att": ", given=a", "atc": ", given=1 - a"}


def cohort(n=400, seed=1):
    generator = np.random.default_rng(seed)
    x, z = generator.normal(size=n), generator.binomial(1, 0.4, n)
    a = generator.binomial(1, expit(-0.7 + 0.7 * x + 0.5 * z))
    y = generator.normal(a * (1 + x) + x + z + 0.5 * x**2)
    died = generator.binomial(1, expit(a + x - z - 0.5))
    seen = generator.binomial(1, expit(1.2 - 0.6 * x + 0.5 * a))
    return pd.DataFrame({"x": x, "z": z, "a": a, "y": y, "died": died, "late": np.where(seen, y, np.nan)})


DATA = cohort()
X = np.column_stack([np.ones(len(DATA)), DATA["x"], DATA["z"]])
A = DATA["a"].to_numpy()
TARGETS = {"ate": np.ones(len(A)), "att": A, "atc": 1 - A}


@pytest.fixture
def fitted(tmp_path):
    """A candidate's figures and its rows of weights.csv."""

    def fit(target="ate", y="y", data=DATA, definition=None, **candidate):
        given = GIVEN[target]
        study = {
            "seed": 1,
            "estimands": {"e": {"definition": definition or f"E({y}, a=1{given}) - E({y}, a=0{given})"}},
            "weighting": {
                "treatment": "a",
                "target": target,
                "candidates": {"c": {"fit": "x + z"} | candidate},
            },
        }
        table = calibrant.fit(study, data, out=tmp_path)
        figures = {
            row.measure if row.quantity == "e" else row.quantity: row.value for row in table.itertuples()
        }
        figures["reason"] = table.attrs["analyses"]["c"]["reason"]
        weights = tmp_path / "weights.csv"
        return figures, pd.read_csv(weights) if weights.exists() else None

    return fit


def m_estimate(equations, size):
    """The last parameter of stacked estimating equations, and its sandwich error by numerical derivatives."""
    solution = optimize.root(lambda theta: equations(theta).mean(0), np.zeros(size), tol=1e-13).x
    assert np.abs(equations(solution).mean(0)).max() < 1e-9
    steps = 1e-5 * np.eye(size)
    bread = np.array([(equations(solution + h) - equations(solution - h)).sum(0) / 2e-5 for h in steps]).T
    influence = np.linalg.solve(bread, equations(solution).T)[-1]
    return solution[-1], np.linalg.norm(influence)


def score_of(x=X, a=A):
    return expit(x @ optimize.root(lambda b: x.T @ (a - expit(x @ b)), np.zeros(x.shape[1]), tol=1e-13).x)


def inverse_weights(q, target):
    return {"ate": 1.0, "att": q, "atc": 1 - q}[target] * (A / q + (1 - A) / (1 - q))


def agree(figures, expected):
    return (figures["estimate"], figures["se"]) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_entropy_weights_solve_their_estimating_equations(fitted, target):
    y, h = DATA["y"].to_numpy(), TARGETS[target]

    def equations(theta):
        w1, w0 = A * np.exp(X @ theta[:3]), (1 - A) * np.exp(X @ theta[3:6])
        balance = [(w - h)[:, None] * X for w in (w1, w0)]
        return np.column_stack([*balance, w0 * (y - theta[6]), w1 * (y - theta[6] - theta[7])])

    figures, rows = fitted(target, method="entropy")
    assert agree(figures, m_estimate(equations, 8))
    assert figures["max_smd"] == 0
    assert rows.groupby("treatment")["weight"].sum().tolist() == pytest.approx([h.sum()] * 2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("outcome", ["y", "died", "late"])
def test_a_doubly_robust_estimate_solves_its_estimating_equations(fitted, target, outcome):
    seen, y, h = DATA[outcome].notna().to_numpy(), DATA[outcome].fillna(0).to_numpy(), TARGETS[target]
    link = expit if outcome == "died" else lambda eta: eta
    of_loss = np.column_stack([X[:, :2], A])

    def equations(theta):
        score, treated, control, loss, (p1, r1, p0, r0, effect) = *theta[:12].reshape(4, 3), theta[12:]
        q, m1, m0 = expit(X @ score), link(X @ treated), link(X @ control)
        chance = expit(of_loss @ loss) if outcome == "late" else 1.0
        w = inverse_weights(q, target) * seen / chance
        return np.column_stack([
            (A - q)[:, None] * X,
            (seen * A * (y - m1))[:, None] * X,
            (seen * (1 - A) * (y - m0))[:, None] * X,
            (seen - chance)[:, None] * of_loss if outcome == "late" else np.tile(loss, (len(A), 1)),
            h * (m1 - p1), A * w * (y - m1 - r1), h * (m0 - p0), (1 - A) * w * (y - m0 - r0),
            np.full(len(A), p1 + r1 - p0 - r0 - effect),
        ])  # fmt: skip

    censoring = {"censoring": "x + a"} if outcome == "late" else {}
    assert agree(fitted(target, outcome, outcome="x + z", **censoring)[0], m_estimate(equations, 17))


def test_censoring_weights_also_serve_a_mean_that_sets_no_treatment(fitted):
    seen, y = DATA["late"].notna().to_numpy(), DATA["late"].fillna(0).to_numpy()

    def equations(theta):
        q, chance = expit(X @ theta[:3]), expit(X[:, :2] @ theta[3:5])
        models = [(A - q)[:, None] * X, (seen - chance)[:, None] * X[:, :2]]
        untreated = seen / chance * (1 - A) / (1 - q) * (y - theta[5])
        return np.column_stack([*models, untreated, seen / chance * (y - theta[5] - theta[6])])

    figures, rows = fitted(definition="E(late) - E(late, a=0)", censoring="x")
    assert agree(figures, m_estimate(equations, 7))
    assert rows["score"].to_numpy() == pytest.approx(score_of())
    assert (figures["without_outcome"], figures["n_treated"]) == ((~seen).sum(), A[seen].sum())
    assert figures["sd_marginal[x]"] == pytest.approx(DATA["x"][seen].std())


def test_censoring_changes_nothing_if_nobody_is_lost(fitted):
    plain, censored = fitted()[0], fitted(censoring="x")[0]
    assert agree(censored, (plain["estimate"], plain["se"]))
    assert censored["converged"] == 1


def test_trimming_keeps_the_scores_of_the_whole_sample_and_says_who_is_left(fitted):
    y, kept = DATA["y"].to_numpy(), (score_of() >= 0.2) & (score_of() <= 0.6)

    def equations(theta):
        q = expit(X @ theta[:3])
        untreated = kept * (1 - A) * q / (1 - q) * (y - theta[3])
        return np.column_stack([(A - q)[:, None] * X, untreated, kept * A * (y - theta[3] - theta[4])])

    figures, rows = fitted("att", definition="E(y, given=a) - E(y, a=0, given=a)", trim=[0.2, 0.6])
    assert agree(figures, m_estimate(equations, 5))
    assert (rows["trimmed"] == ~kept).all()
    assert (figures["trimmed"], figures["n_control"]) == ((~kept).sum(), (1 - A)[kept].sum())
    assert figures["target_kept"] == pytest.approx(kept[A == 1].mean())
    assert figures["mean_weight"] == pytest.approx(rows["weight"][kept].mean())


@pytest.mark.parametrize("target", TARGETS)
def test_strata_average_their_differences_over_the_target(fitted, target):
    q = score_of()
    frame = DATA.assign(h=TARGETS[target], q=q)[(q >= q[A == 1].min()) & (q <= q[A == 1].max())]
    cuts = frame["q"][frame["h"] == 1].quantile([0.25, 0.5, 0.75])
    frame["stratum"] = pd.cut(frame["q"], [0, *cuts, 1], labels=False)
    means = frame.groupby(["stratum", "a"])["y"].mean().unstack()

    figures, rows = fitted(target, strata=4, trim="treated")
    assert rows["stratum"].dropna().tolist() == frame["stratum"].tolist()
    expected = np.average(means[1] - means[0], weights=frame.groupby("stratum")["h"].sum())
    assert figures["estimate"] == pytest.approx(expected)


def greedy(seekers, partners, ratio, width):
    chosen_by = np.full(len(partners), -1)
    for seeker in list(range(len(seekers))) * ratio:
        is_free = (chosen_by < 0) & (np.abs(partners - seekers[seeker]) <= width)
        if is_free.any():
            gaps = np.abs(expit(partners) - expit(seekers[seeker]))
            chosen_by[np.where(is_free, gaps, np.inf).argmin()] = seeker
    return chosen_by


def test_nearest_neighbours_are_those_of_a_full_search():
    generator = np.random.default_rng(2)
    for _ in range(200):
        levels = generator.normal(0, 2, generator.integers(2, 60))  # few levels give many ties
        seekers, partners = (-np.sort(generator.choice(levels, generator.integers(1, 40))) for _ in range(2))
        settings = generator.integers(1, 4), generator.choice([0.05, 0.5, np.inf])
        assert (
            nearest_neighbours(seekers, partners, *settings) == greedy(seekers, partners, *settings).tolist()
        )


@pytest.mark.parametrize(("target", "arm"), [("att", 1), ("atc", 0)])
def test_a_matched_estimate_is_the_mean_difference_within_sets(fitted, target, arm):
    frame = DATA.assign(t=logit(score_of()) * (2 * arm - 1)).sort_values("t", ascending=False)
    seekers, partners = frame[frame["a"] == arm], frame[frame["a"] != arm]
    chosen_by = greedy(seekers["t"].to_numpy(), partners["t"].to_numpy(), 2, 0.1 * frame["t"].std())
    of_partners = partners["y"].groupby(chosen_by).mean().drop(-1, errors="ignore")
    differences = (seekers["y"].to_numpy()[of_partners.index] - of_partners.to_numpy()) * (2 * arm - 1)

    figures, rows = fitted(target, match={"ratio": 2, "caliper": 0.1}, se="fixed")
    assert agree(figures, (differences.mean(), differences.std() / np.sqrt(len(differences))))
    assert figures["unmatched"] == len(seekers) - len(differences) > 0
    assert rows["matched_set"].nunique() == len(differences)


def test_a_learner_scores_each_fold_without_having_seen_it(fitted):
    class Spy(GaussianNB):
        def predict_proba(self, x):
            assert not np.isin(x[:, 0], self.seen_).any()
            assert len(x) == len(A) / 4
            return super().predict_proba(x)

        def fit(self, x, a):
            assert abs(a.sum() - 0.75 * A.sum()) <= 1
            self.seen_ = x[:, 0]
            return super().fit(x, a)

    figures, _ = fitted(learner=lambda: Spy(), folds=4)
    assert figures["reason"] == ""
    _, rows = fitted(learner="GaussianNB", options={"priors": None})
    assert rows["score"].to_numpy() == pytest.approx(
        GaussianNB().fit(X[:, 1:], A).predict_proba(X[:, 1:])[:, 1]
    )


def test_leave_one_out_logistic_scores(fitted):
    data, x, a = DATA[:40], X[:40], A[:40]
    expected = []
    for row in range(40):
        others = np.arange(40) != row
        slopes = np.linalg.lstsq(x[others], logit(score_of(x[others], a[others])))[0]
        expected.append(expit(x[row] @ slopes))
    assert fitted(data=data, folds=40)[1]["score"].tolist() == pytest.approx(expected)


def test_an_arm_without_events_is_predicted_to_have_none(fitted):
    data = DATA.assign(died=DATA["died"] * DATA["a"])
    with pytest.warns(UserWarning, match="no interval"):
        figures, _ = fitted(data=data, definition="E(died, a=0)", outcome="x + z")
    assert figures["estimate"] == 0


def test_a_group_without_events_is_predicted_to_have_none_in_the_other_arm_too(fitted):
    data = DATA.assign(died=DATA["died"] * (1 - DATA["z"]))
    with pytest.warns(UserWarning, match="separation"):
        figures, _ = fitted(data=data, definition="E(died, a=0, given=z)", outcome="x + z")
    assert figures["estimate"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("reason", "change", "candidate"),
    [
        ("no balance", {"x": DATA["x"] + 5 * A}, {"method": "entropy"}),
        ("no balance", {"z": DATA["z"] * A}, {"method": "entropy"}),
        ("separation", {"z": DATA["z"] * (1 - A)}, {"method": "entropy"}),
        ("no match", {}, {"match": {"caliper": 1e-9}}),
        ("empty stratum", {}, {"strata": 100}),
        ("empty stratum", {}, {"fit": "z", "strata": 3}),
        ("no overlap", {}, {"trim": [0.99, 1]}),
        ("no prediction", {"z": DATA["z"] * A}, {"fit": "x", "outcome": "x + z"}),
        ("ValueError", {}, {"learner": "MultinomialNB"}),
        ("no optimum", {}, {"learner": "LogisticRegression", "options": {"max_iter": 1}}),
    ],
)
def test_what_goes_wrong_has_its_reason(fitted, reason, change, candidate):
    with pytest.warns(UserWarning, match=reason):
        figures, _ = fitted("att", data=DATA.assign(**change), **candidate)
    assert figures["failed"] == np.isnan(figures["estimate"]) == (reason not in ("separation", "no optimum"))
