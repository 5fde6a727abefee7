"""A conjugate model fitted to plain columns, and the models that several tests share."""

import pickle

import numpy as np
from scipy import integrate

from calibrant.models.batch import Batch
from calibrant.models.conjugate.engine import ConjugateEngine
from calibrant.models.conjugate.recognise import recognise
from calibrant.models.engine import Seeds
from calibrant.study.language.distributions import by_position
from calibrant.study.language.expression import parse
from calibrant.study.language.shapes import Scope, ValueShape
from calibrant.study.program import Program

LEVELS = (0.025, 0.5, 0.975)


class Fitted:
    """A model fitted to columns of shape `(participant,)` or `(replicate, participant)`."""

    def __init__(self, model, mask=None, per_trial=None, engine=None, numbers=None, **columns):
        values = {name: np.atleast_2d(np.asarray(x, float))[..., None] for name, x in columns.items()}
        scope = Scope(
            dict.fromkeys(columns, ValueShape(rows=True)) | dict.fromkeys(per_trial or {}, ValueShape())
        )
        values |= {name: np.reshape(x, (-1, 1, 1)).astype(float) for name, x in (per_trial or {}).items()}
        self.program = Program()
        for name, line in model.items():
            self.program.add(name, by_position(parse(line)), scope)
        count, n = (max(value.shape[axis] for value in values.values()) for axis in (0, 1))
        mask = np.ones((1, n, 1), bool) if mask is None else np.atleast_2d(mask)[..., None]
        numbers = np.arange(count) if numbers is None else np.array(numbers)
        self.block = Batch(numbers, n, values, frozenset(columns), mask)
        self.engine = engine or ConjugateEngine(
            self.program, pickle.loads(pickle.dumps(recognise(self.program)))
        )
        self.posterior, self.info = self.engine.fit(self.block, Seeds((1,)))

    def describe(self, source, levels=LEVELS):
        return self.posterior.describe(self.program.inline(parse(source)), levels)

    def summary(self, source):
        """The first replicate's mean, SD and quantiles, which must be exact."""
        described = self.describe(source)
        assert not described.error.any()
        return np.array([described.mean[0, 0], described.sd[0, 0], *described.quantiles[:, 0, 0]])

    def chance(self, source):
        probability, error = self.posterior.probability(self.program.inline(parse(source)))
        assert not error.any()
        return probability.squeeze()


def two_arms(events, sizes):
    arm = np.repeat([0, 1], sizes)
    within = np.concatenate([np.arange(size) for size in sizes])
    return {"arm": arm, "y": within < np.atleast_2d(events)[:, arm]}


def binary(events, sizes, prior="beta(1, 1)", control=None):
    model = {"p0": control or prior, "p1": prior, "y": "bernoulli(where(arm == 1, p1, p0))"}
    return Fitted(model, **two_arms(events, sizes))


def quad(function, low, high, points=None):
    return integrate.quad(function, low, high, points=points, epsabs=1e-11, epsrel=1e-10, limit=500)[0]


def summary_of(distribution):
    return [distribution.mean(), distribution.std(), *distribution.ppf(LEVELS)]


LINE = {"a": "normal(0, 10)", "b": "normal(1, 2)"}
ROBUST = "mixture([0.7, 0.3], [normal(0, 0.2), normal(1, 3)]"
MODELS = {
    "known SD": LINE | {"y": "normal(3 + a - b*x/2, 1 + t, weight=w)"},
    "vectors": {"m": "normal(0, 3)", "u": "normal(m, [1, 2, 3], size=3)", "b": "normal(hyper, 1, size=2)",
                "y": "normal(u[g] + total(b * [x, t]), 2)"},
    "many": {"u": "normal(0, 2, size=12)", "y": "normal(cumulative(u)[g + 4*arm], 1)"},
    "many, unknown SD": {"s": "half_normal(2)", "u": "normal(0, 2, size=12)",
                         "y": "normal(u[g] + u[11]*x + u[0], s, weight=9*w)"},
    "total of a scalar": LINE | {"y": "normal(total(a + [x, t, b]), 1)"},
    "history": LINE | {"y": "normal(where(arm, a, b), 1)",
                       "old": "normal(a, 0.5, observed=[1, 2, 0], weight=0.3)"},
    "normal mixtures": {"a": ROBUST + ")", "u": ROBUST + ", size=3)", "y": "normal(a*x + u[g], 2)"},
    "half-Cauchy": {"s": "half_cauchy(hyper)"} | LINE | {"y": "normal(a + b*x, s*sqrt(t), weight=w)"},
    "NIG": {"v": "inverse_gamma(2, 3)", "a": "normal(1, 3*sqrt(v))", "y": "normal(a, sqrt(v))"},
    "precision": LINE | {"k": "gamma(0.001, 0.001)", "y": "normal(a + b*arm, 1/sqrt(k))"},
    "log SD": LINE | {"l": "student_t(4, 0, 1)", "y": "normal(a + b*arm, exp(l))"},
    "bounded SD": LINE | {"s": "uniform(0, 1.2)", "y": "normal(a + b*arm, s)"},
    "truncated SD": LINE | {"s": "normal(1, 1, lower=1.5)", "y": "normal(a + b*arm, s)"},
    "SD alone": {"s": "weibull(2, 1)", "y": "normal(0, s)"},
    "mixed SD": {"s": "mixture([0.3, 0.2, 0.5], [lognormal(0, 0.1), exponential(1), half_normal(3)])",
                 "a": "mixture([0.5, 0.5], [normal(0, s), normal(1, 0.3)])", "y": "normal(a, s)"},
    "commensurate": {"tau": "half_normal(1)", "old": "normal(0, 100)", "new": "normal(old, tau)",
                     "h": "normal(old, 0.2, observed=0.5)", "y": "normal(new, 1)"},
    "binomial": {"p": "beta([1, 2, 0.7], hyper)", "c": "binomial(c + g, p[g], weight=w)",
                 "old": "binomial([20, 9, 4], p, observed=[3, 0, 4], weight=0.5)"},
    "beta mixture": {"p": "mixture([0.8, 0.2], [beta(4, 16), uniform(0, 1)], size=2)",
                     "arm": "bernoulli(where(g == 2, 0.5, p[g % 2]))"},
    "Poisson": {"r": "mixture([0.5, 0.5], [gamma(9, 3), exponential(0.2)], size=2)",
                "c": "poisson(t * r[arm] / 2)"},
    "three families": {"h": "gamma(2, 1)", "p": "uniform(0, 1)", "m": "normal(0, 1)", "y": "normal(m, 1)",
                       "arm": "bernoulli(p)", "t": "exponential(h * (1 + g), event=arm, weight=w)"},
}  # fmt: skip
