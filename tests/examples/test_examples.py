"""The examples of non-conjugate analyses run as shipped, and show what they are there to show."""

import numpy as np
import pytest
from scipy import special, stats

import calibrant


@pytest.fixture
def example(tmp_path, quick_run):
    def run(name, replicates):
        study = calibrant.init(name, tmp_path)["file"][0]
        results = quick_run(study, replicates=replicates, report=True)
        assert not results.summary.query("quantity == 'failed'")["value"].any()
        return results

    return run


def engines(results):
    return {cell.analysis: cell.engine for cell in results.manifest.cells}


def unbiased(row):
    return abs(row.value) < 4 * row.mcse


def emax_probability_below(limit, data):
    """P(top_dose_effect < limit), summed over a grid of ED50 and sigma. Given those, the model is linear."""
    log_ed50, sigma = np.meshgrid(np.log(20) + np.linspace(-6, 6, 121), np.linspace(2.5, 6, 71))
    ed50, dose, y = np.exp(log_ed50), data["dose"].to_numpy(), data["y"].to_numpy()
    response = dose / (ed50[..., None] + dose)
    design = np.stack([np.ones_like(response), response], axis=-1) / sigma[..., None, None]
    covariance = np.linalg.inv(design.mT @ design + np.eye(2) / 10**2)
    score = design.mT @ y / sigma[..., None]
    mean = np.matvec(covariance, score)
    log_evidence = (np.vecdot(score, mean) - y @ y / sigma**2 + np.log(np.linalg.det(covariance))) / 2
    log_prior = stats.norm.logpdf(log_ed50, np.log(20), 1) + stats.halfnorm.logpdf(sigma, scale=10)
    weights = special.softmax(log_evidence - len(y) * np.log(sigma) + log_prior)
    below = stats.norm.cdf(limit * (ed50 + 100) / 100, mean[..., 1], np.sqrt(covariance[..., 1, 1]))
    return (weights * below).sum()


def multilevel_posterior_mean(data):
    """The effect's, on a grid of the three top parameters, with the clinics integrated by Gauss-Hermite."""
    a, effect, spread = np.meshgrid(np.linspace(-3, 2, 41), np.linspace(-3, 4, 41), np.arange(0.04, 3, 0.08))
    log_posterior = stats.norm.logpdf([a, effect], 0, 2).sum(axis=0) + stats.halfnorm.logpdf(spread)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    for (_, arm), y in data.groupby(["clinic", "arm"])["y"]:
        chance = special.expit((a + effect * arm)[..., None] + spread[..., None] * nodes)
        log_posterior += np.log(chance ** y.sum() * (1 - chance) ** (len(y) - y.sum()) @ weights)
    return (special.softmax(log_posterior) * effect).sum()


def test_demo_uses_both_engines(example, figure_of):
    results = example("demo", 6)
    assert engines(results) == {"sceptical": "conjugate", "by site": "nuts"}
    assert figure_of(results, "effect", "bias", analysis="sceptical", n=60, tau=3).value < 0


@pytest.mark.long
def test_basket_shrinks_the_active_basket(example, figure_of):
    results = example("basket", 6)
    assert engines(results) == {"separate": "conjugate", "hierarchical": "hierarchical"}
    shrunk = results.contrasts.query("scenario == 'one active' and quantity == 'p[3]' and measure == 'bias'")
    assert (shrunk["value"] < 0).all()


@pytest.mark.long
def test_logistic_tells_the_marginal_effect_from_the_conditional(example, figure_of):
    results = example("logistic", 100)
    assert figure_of(results, "marginal", "truth", analysis="adjusted", log_or=0.8).value == pytest.approx(
        0.566236, abs=1e-4
    )
    assert unbiased(figure_of(results, "marginal", "bias", analysis="adjusted", log_or=0.8))
    assert not unbiased(figure_of(results, "conditional", "bias", analysis="unadjusted", log_or=0.8))


@pytest.mark.long
def test_counts_need_their_dispersion(example, figure_of):
    results = example("counts", 150)
    coverage = {
        x: figure_of(results, "effect", "coverage", analysis=x, log_rr=0).value for x in engines(results)
    }
    assert coverage["poisson"] < 0.88 < coverage["negative binomial"]
    assert engines(results) == {"negative binomial": "importance", "poisson": "conjugate"}


@pytest.mark.long
def test_survival_is_biased_by_a_constant_hazard(example, figure_of):
    results = example("survival", 200)
    assert unbiased(figure_of(results, "effect", "bias", analysis="weibull", shape=1.6))
    paired = results.contrasts.query("measure == 'bias' and subset == 'all' and shape == 1.6").iloc[0]
    assert paired.z > 4 and paired.value == pytest.approx(0.042, abs=4 * paired.mcse + 0.005)  # its limit


@pytest.mark.long
def test_ordinal_loses_precision_when_dichotomised(example, figure_of):
    results = example("ordinal", 60)
    whole, split = (
        figure_of(results, "effect", "model_se", analysis=x, log_or=0.6).value for x in engines(results)
    )
    assert whole < 0.9 * split
    assert unbiased(figure_of(results, "effect", "bias", analysis="proportional odds", log_or=0.6))


@pytest.mark.long
def test_emax_has_a_curved_posterior_that_goes_to_nuts(example, figure_of):
    results = example("emax", 10)
    assert "nuts" in set(results.rows(results.manifest.scenarios[1].label, "emax")["fit.engine"])
    assert figure_of(results, "top_dose_effect", "truth", true_ed50=40).value == pytest.approx(600 / 140)
    trial = calibrant.replay(results, scenario=2, replicate=0)
    # At an effective sample size of 1,000, the probability below a sampled median has an SD of 0.016.
    below = emax_probability_below(trial.row["top_dose_effect.estimate"], trial.data)
    assert below == pytest.approx(0.5, abs=4 * 0.016)


@pytest.mark.long
def test_cluster_trial_has_a_truth_averaged_over_clinics(example, figure_of):
    results = example("cluster", 6)
    assert figure_of(results, "difference", "truth", log_or=0.8).value == pytest.approx(0.182313, abs=1e-4)
    trial = calibrant.replay(results, scenario=2, replicate=0, analysis="multilevel")
    assert trial.row["effect.estimate"] == pytest.approx(
        multilevel_posterior_mean(trial.data), abs=4 * trial.row["effect.error"]
    )
    assert "differs" not in set(results.table("preflight")["verdict"])


@pytest.mark.long
def test_dropout_biases_complete_cases_and_adjustment_mends_only_what_is_observed(example, figure_of):
    results = example("dropout", 1000)
    assert not unbiased(figure_of(results, "effect", "bias", analysis="complete cases", on_outcome=0))
    assert unbiased(figure_of(results, "effect", "bias", analysis="adjusted", on_outcome=0))
    assert not unbiased(figure_of(results, "effect", "bias", analysis="adjusted", on_outcome=0.25))


@pytest.mark.long
def test_own_model_beats_the_t_test_under_outliers(example, figure_of):
    results = example("own-model", 50)
    robust, welch = (
        figure_of(results, "effect", "width", analysis=x, outliers=0.1).value for x in engines(results)
    )
    assert robust < 0.8 * welch
    assert figure_of(results, "success", "rate", analysis="welch", outliers=0).used == 50
