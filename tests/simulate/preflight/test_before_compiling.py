"""What must not wait for a compiler: a refusal, and a study whose prior was edited."""

import numpy as np
import pytest
from scipy import stats

from calibrant import InputError
from calibrant.models.compiled.kernel import Kernel
from calibrant.simulate.planning import make_plans
from calibrant.simulate.preflight.limit import by_maximum_likelihood

LINEAR = {"a": "normal(0, 10)", "effect": "normal(0, 10)", "y": "normal(a + effect*arm, 1)"}
SAMPLED = {"model": LINEAR | {"y": "student_t(4, a + effect*arm, 1)"}}
STUDY = {
    "seed": 1,
    "replicates": 2,
    "scenarios": {"n": 20, "tau": 1},
    "generate": {"arm": "allocate(1, 1)", "y": "normal(tau*arm, 1)"},
    "estimands": {"effect": "tau"},
}


@pytest.fixture
def forbid_compiling(monkeypatch):
    return lambda: monkeypatch.setattr(Kernel, "_compile", lambda *_: pytest.fail("a model was compiled"))


@pytest.mark.parametrize(
    ("second", "keys", "cause"),
    [
        ({"model": LINEAR | {"y": "normal(a - effect*arm, 1)"}}, {}, "minus its truth"),
        ({"model": LINEAR | {"y": "normal(a - effect*arm, 1)"}, "engine": "nuts"}, {}, "minus its truth"),
        (
            {"model": {"s": "half_normal(1)"} | LINEAR | {"y": "normal(a - effect*arm, s)"}},
            {},
            "minus its truth",
        ),
        ({"model": LINEAR | {"y": "poisson(exp(a + effect*arm))"}}, {}, "every replicate"),
        ({"python": lambda data: data["absent"]}, {}, "every replicate"),
        ({"model": LINEAR}, {"replicates": {"mcse": 0.1, "at_most": 50, "quantity": "efect"}}, "no quantity"),
    ],
)
def test_a_refusal_comes_before_any_model_is_compiled(second, keys, cause, quick_run, forbid_compiling):
    forbid_compiling()
    with pytest.raises(InputError, match=cause):
        quick_run(STUDY | keys | {"analyses": {"first": SAMPLED, "second": second}})


def test_a_parameter_that_no_likelihood_reads_has_no_fit_by_maximum_likelihood():
    analyses = {"main": {"model": LINEAR | {"u": "normal(0, 1)", "both": "effect + u"}, "engine": "nuts"}}
    (plan,) = make_plans(STUDY | {"estimands": {"both": "tau"}, "analyses": analyses})[1]
    assert by_maximum_likelihood(plan, "main") is None


def test_an_edited_prior_compiles_nothing_and_is_the_one_that_is_used(quick_run, forbid_compiling):
    def fits(prior):
        model = LINEAR | {"effect": prior}
        analyses = {"sampled": {"model": model, "sampler": {"draws": 500}}, "exact": {"model": model}}
        return quick_run(STUDY | {"analyses": analyses}).fits.set_index(["analysis", "replicate"])

    fits("normal(0, 10)")
    forbid_compiling()
    edited = fits("normal(3, 0.2)")
    sampled, exact = edited.loc["sampled"], edited.loc["exact"]
    z = (sampled["effect.estimate"] - exact["effect.estimate"]) / sampled["fit.mcse"]
    assert (np.abs(z) < stats.norm.isf(1e-5)).all() and (exact["effect.estimate"] > 2).all()


def test_a_users_model_that_lacks_the_estimand_is_refused_first(quick_run, forbid_compiling):
    def misnamed(data):
        import pymc as pm

        with pm.Model() as model:
            pm.Normal("y", pm.Normal("efect") * data["arm"], observed=data["y"])
        return model

    forbid_compiling()
    with pytest.raises(InputError, match="did you mean `efect`"):
        quick_run(STUDY | {"analyses": {"first": SAMPLED, "second": {"pymc": misnamed}}})
