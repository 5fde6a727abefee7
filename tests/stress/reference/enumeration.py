"""Operating characteristics of a one- or two-group design with counts, by summing over every total.

The chance of each pair of totals among the trials still running is carried from look to look. Posteriors are
mixtures of beta or gamma distributions, and P(p1 > p0) is the trapezoid rule on the logit or log scale.
"""

import numpy as np
from scipy import special, stats

from stress.generator.families import CELL_PRIORS
from stress.generator.features import EARLY_THRESHOLD, PREDICTIVE_LIMIT
from stress.generator.outcomes import BASE_RATE, HISTORY, TRIALS

GRID = np.arange(-70, 70, 0.04)  # under a shape of 0.5, exp(-35) of the mass lies beyond each end
TIE = 1e-10  # values this close are equal but for rounding
MOST_EVENTS = 45  # a Poisson total with a mean of at most 6.6 exceeds this with a chance under 1e-20
MOST_FUTURE_EVENTS = 400  # a predictive distribution has a much longer tail


class Group:
    """One group's posterior for each total, after `size` participants."""

    def __init__(self, design, size, has_history, most_events=MOST_EVENTS):
        self.is_poisson = design.family == "poisson"
        self.per_participant = TRIALS if design.family == "binomial" else 1
        self.exposure = size * self.per_participant
        self.totals = np.arange((most_events if self.is_poisson else self.exposure) + 1)
        power = 0.5 if design.weights == "constant" else 1.0
        events, exposure = power * self.totals[:, None], power * self.exposure
        if has_history:
            events = events + HISTORY["weight"] * HISTORY["events"]
            exposure = exposure + HISTORY["weight"] * HISTORY["exposure"]
        weights, a, b = np.array(CELL_PRIORS[design.cell_prior], float).T
        self.a = a + events
        self.b = b + exposure - (0 * events if self.is_poisson else events)
        log_evidence = self._log_normaliser(self.a, self.b) - self._log_normaliser(a, b)
        self.weights = special.softmax(np.log(weights) + log_evidence, axis=1)

    def _log_normaliser(self, a, b):
        return special.gammaln(a) - a * np.log(b) if self.is_poisson else special.betaln(a, b)

    def _mixed(self, by_component):
        return np.einsum("tc,tc...->t...", self.weights, by_component)

    def mean(self):
        return self._mixed(self.a / (self.b if self.is_poisson else self.a + self.b))

    def density(self):
        a, b = self.a[..., None], self.b[..., None]
        if self.is_poisson:
            kernel = a * GRID - b * np.exp(GRID)
        else:
            kernel = a * special.log_expit(GRID) + b * special.log_expit(-GRID)
        return self._mixed(np.exp(kernel - self._log_normaliser(a, b)))

    def above(self, points):
        """The probability above each point of the logit or log scale."""
        a, b = self.a[..., None], self.b[..., None]
        if self.is_poisson:
            return self._mixed(special.gammaincc(a, b * np.exp(points)))
        return self._mixed(special.betainc(b, a, special.expit(-points)))

    def sampled(self, later, rate):
        """The chance of each of the `later` totals from each of these, at the true rate."""
        more, exposure = later.totals - self.totals[:, None], later.exposure - self.exposure
        return (
            stats.poisson.pmf(more, rate * exposure)
            if self.is_poisson
            else stats.binom.pmf(more, exposure, rate)
        )

    def predicted(self, later):
        """The same under the posterior: negative binomial or beta-binomial."""
        more, exposure = (later.totals - self.totals[:, None])[:, None], later.exposure - self.exposure
        a, b = self.a[..., None], self.b[..., None]
        if self.is_poisson:
            return self._mixed(stats.nbinom.pmf(more, a, b / (b + exposure)))
        return self._mixed(stats.betabinom.pmf(more, exposure, a, b))


def _groups(design, n, most_events=MOST_EVENTS):
    size = n // design.groups
    return [Group(design, size, design.history and index == 0, most_events) for index in range(design.groups)]


def _posterior(groups):
    """P(effect > 0) and the posterior mean of the effect, for each combination of totals."""
    if len(groups) == 1:
        (group,) = groups
        base = np.log(BASE_RATE) if group.is_poisson else special.logit(BASE_RATE)
        return group.above(np.array([base]))[:, 0], group.mean() - BASE_RATE
    control, treated = groups
    benefit = control.density() @ treated.above(GRID).T * (GRID[1] - GRID[0])
    return benefit, treated.mean() - control.mean()[:, None]


def _along_each_axis(table, matrices):
    for axis, matrix in enumerate(matrices):
        table = np.moveaxis(np.tensordot(table, matrix, (axis, 0)), -1, axis)
    return table


def _futile(design, groups, benefit, estimate):
    if design.futility == "predictive":
        final = _groups(design, design.n, MOST_FUTURE_EVENTS)
        succeeds = np.where(_posterior(final)[0] > design.threshold + TIE, 1.0, 0.0)
        futures = [group.predicted(later).T for group, later in zip(groups, final, strict=True)]
        return _along_each_axis(succeeds, futures) < PREDICTIVE_LIMIT - TIE
    return {
        "none": np.zeros(benefit.shape, bool),
        "below": benefit < 0.5 - TIE,
        "at_most": benefit <= 0.5 + TIE,
        "estimate": estimate < -TIE,
    }[design.futility]


def operating_characteristics(design, tau):
    """Figures by quantity and measure, when the last group's rate exceeds the base rate by `tau`."""
    rates = [BASE_RATE] * (design.groups - 1) + [BASE_RATE + tau]
    earlier = _groups(design, 0, most_events=0)
    running = np.ones((1,) * design.groups)
    success = futility = sample_size = bias = squared_error = 0.0
    for n in [*design.look_sizes, design.n]:
        groups = _groups(design, n)
        steps = [before.sampled(now, rate) for before, now, rate in zip(earlier, groups, rates, strict=True)]
        running = _along_each_axis(running, steps)
        benefit, estimate = _posterior(groups)
        if n == design.n:
            succeeds, ends = benefit > design.threshold + TIE, np.ones(running.shape, bool)
        else:
            succeeds = benefit > EARLY_THRESHOLD + TIE
            ends = succeeds | _futile(design, groups, benefit, estimate)
            futility += running[ends & ~succeeds].sum()
        success += running[succeeds].sum()
        sample_size += n * running[ends].sum()
        bias += (running * (estimate - tau))[ends].sum()
        squared_error += (running * (estimate - tau) ** 2)[ends].sum()
        running, earlier = np.where(ends, 0, running), groups

    figures = {("success", "rate"): success, ("effect", "bias"): bias, ("effect", "mse"): squared_error}
    if design.looks:
        figures["sample_size", "mean"] = sample_size
        if design.futility != "none":
            figures["futility", "rate"] = futility
    return figures
