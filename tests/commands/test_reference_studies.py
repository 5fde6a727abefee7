"""The reference studies, unchanged, against answers that were derived independently."""

import math

import pytest

import calibrant


def near(row, expected, its_error=0.0):
    return abs(row.value - expected) < 4 * math.hypot(row.mcse, its_error) + 1e-4


def test_shrinkage_follows_its_formula(quick_run, figure_of, reference_study):
    results = quick_run(reference_study("shrinkage"))
    table = {
        (100, 0): (0.6897, 0.7428, 0.9652, 0.0174),
        (100, 1.5): (0.6897, 0.7428, 0.9570, 0.4067),
        (400, 0): (0.3846, 0.3922, 0.9544, 0.0228),
        (400, 1.5): (0.3846, 0.3922, 0.9519, 0.9600),
    }
    for (n, tau), expected in table.items():
        wanted = [
            ("effect", "empirical_se"),
            ("effect", "model_se"),
            ("effect", "coverage"),
            ("success", "rate"),
        ]
        for key, value in zip(wanted, expected, strict=True):
            row = figure_of(results, *key, n=n, tau=tau)
            assert near(row, value) and row.exact == pytest.approx(value, abs=6e-5)
    contrast = results.contrasts.query("measure == 'bias' and tau == 1.5").iloc[0]
    assert near(contrast, 0.2069 - 0.0577) and not contrast.paired


@pytest.mark.parametrize("design", ["independent", "common"])
def test_the_shrinkage_bias_is_minus_one_less_lambda_times_tau(quick_run, figure_of, design, tmp_path):
    calibrant.init("shrinkage", tmp_path)
    results = quick_run(calibrant.load(tmp_path / "shrinkage.yaml").as_data() | {"random_numbers": design})
    for n in (50, 100, 200, 400):
        shrinkage = 2**2 / (2**2 + 64 / n)
        row = figure_of(results, "effect", "bias", n=n, tau=1.5, analysis="sceptical")
        assert near(row, -(1 - shrinkage) * 1.5) and row.exact == pytest.approx(
            -(1 - shrinkage) * 1.5, abs=1e-5
        )
    assert results.contrasts.query("name == 'larger trial'")["paired"].eq(design == "common").all()


def test_borrowing_gives_the_published_table(quick_run, figure_of, reference_study):
    results = quick_run(reference_study("borrowing"), replicates=4000)
    table = {
        ("informative", "success", "rate", 0): (0.0007, 0.0165, 0.0606, 0.1335, 0.2610, 0.4488),
        ("informative", "success", "rate", 0.3): (0.8152, 0.8721, 0.9319, 0.9787, 0.9968, 0.9999),
        ("informative", "effect", "bias", 0): (-0.0310, 0.0143, 0.0595, 0.1048, 0.1500, 0.1952),
        ("robust", "success", "rate", 0): (0.0007, 0.0164, 0.0540, 0.0967, 0.1143, 0.0926),
        ("robust", "effect", "bias", 0): (-0.0300, 0.0126, 0.0515, 0.0789, 0.0853, 0.0687),
    }
    for (analysis, quantity, measure, delta), values in table.items():
        for control, value in zip((0.1, 0.2, 0.3, 0.4, 0.5, 0.6), values, strict=True):
            row = figure_of(results, quantity, measure, analysis=analysis, control=control, delta=delta)
            assert near(row, value, 2e-4) and row.exact == pytest.approx(value, abs=6e-5)


def test_logistic_under_auto(quick_run, figure_of, reference_study):
    results = quick_run(reference_study("logistic"))
    assert results.manifest.cells[0].engine == "importance"
    for measure, value in {"bias": 0.009, "empirical_se": 0.324, "coverage": 0.948}.items():
        assert near(figure_of(results, "effect", measure), value, 0.002)
    assert near(figure_of(results, "success", "rate"), 0.360, 0.003)


def test_survival_under_auto(quick_run, figure_of, reference_study):
    results = quick_run(reference_study("survival"), replicates=500)
    for shape, exponential, weibull, spread in ((1, -0.0086, -0.003, 0.209), (1.5, 0.0408, 0.005, 0.152)):
        assert near(
            figure_of(results, "effect", "bias", shape=shape, analysis="exponential"), exponential, 0.0007
        )
        assert near(figure_of(results, "effect", "bias", shape=shape, analysis="weibull"), weibull, 0.005)
        assert near(
            figure_of(results, "effect", "empirical_se", shape=shape, analysis="weibull"), spread, 0.004
        )


def test_the_centred_basket_fails_in_the_log_the_summary_and_the_appendix(
    quick_run, figure_of, reference_study
):
    results = quick_run(reference_study("basket"), replicates=16, report=True)
    centred, noncentred = (
        figure_of(results, "converged", "rate", analysis=x).value for x in ("centred", "noncentred")
    )
    assert centred < 0.3 and noncentred > 0.8
    logged = results.convergence.query("analysis == 'centred' and status == 'not_converged'")
    assert len(logged) == round(16 * (1 - centred)) and logged["divergences"].max() > 0
    conclusions = (
        (results.folder / "appendix.html").read_text(encoding="utf-8").split("Questions and estimands")
    )
    assert any("did not converge" in part and "centred" in part for part in conclusions[:2])
