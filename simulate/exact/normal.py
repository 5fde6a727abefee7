"""Normal designs with a known SD. A posterior mean is linear in the data, and so is normal itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from calibrant.models.conjugate.affine import CONSTANT, ZERO, affine, is_linear
from calibrant.models.conjugate.engine import ConjugatePosterior
from calibrant.simulate.columns import Columns, select, spread
from calibrant.simulate.exact.endings import (
    Figures,
    at_looks,
    completed,
    decidable,
    fixed_truths,
    of_estimand,
    of_rules,
)
from calibrant.simulate.exact.lattice import joined
from calibrant.simulate.exact.layout import Layout, layout_of
from calibrant.simulate.exact.line import (
    REACH,
    Direction,
    Line,
    changes,
    column_directions,
    is_line,
    moments,
    probed,
    window,
)
from calibrant.simulate.exact.predictive import normal_predictors
from calibrant.simulate.exact.sharing import shared, signature
from calibrant.simulate.judge import stopping
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.distributions import RANDOM
from calibrant.study.expression import Call, Name, Node, calls, is_call, names, substitute
from calibrant.study.functions import Array
from calibrant.study.rules import Rule, terms_in

# Measures that jump between the points of a quadrature rule.
QUANTILES = ("median", "median_absolute_error", "bias_eliminated_coverage")
MARKOV = 2e-7  # the most by which the correlations between looks may differ from a Markov chain's
MOST_PANELS = 200
MOST_DIRECTIONS = 12
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)


def integrated(plan: Plan, cell: Cell, line: Call) -> Figures:
    """The figures of a design whose outcome `line` generates."""
    planned, decided = cell.planned, decidable(plan, cell)
    rules = at_looks(planned, decided)
    rules.setdefault(plan.trial.n, []).extend(decided)
    if line.function != "normal" or (trial := _Trial.of(plan, cell, line, rules)) is None:
        return {}
    linear = trial.linear_estimands()
    truths = fixed_truths(plan, cell)
    figures: Figures = {}
    for direction in list(dict.fromkeys(trial.directions.values()))[:MOST_DIRECTIONS]:
        labels = [x for x in linear if trial.directions.get(f"{x}.estimate") == direction]
        followed = {label: truths[label] for label in labels if label in truths and planned.looks}
        if (endings := trial.endings(direction, followed)) is None:
            continue
        rates = of_rules(plan, cell, *endings, decided)
        figures |= rates
        for label in labels:
            if not planned.looks:
                figures |= trial.closed_form(label, direction, truths.get(label), linear[label])
            elif rates and label in followed:
                measures = of_estimand(label, truths[label], *endings)
                figures |= {key: value for key, value in measures.items() if key[1] not in QUANTILES}
    return figures


@dataclass(frozen=True)
class _Look:
    """`anchor` and `step` are as `probed` gives them."""

    rules: list[Rule]
    sizes: Array
    anchor: ConjugatePosterior
    step: Array


class _Trial:
    """Each group's mean is `means[0]`, plus `means[1:]` times a standard normal for each drawn parameter."""

    def __init__(self, plan: Plan, cell: Cell, layout: Layout, line: Call, looks: dict[int, _Look]) -> None:
        self.plan, self.cell, self.layout, self.looks = plan, cell, layout, looks
        self._lines: dict[tuple[int, Direction], Line] = {}
        self.standard, self.slots = _standardised(plan)
        self.means = np.array([layout.by_group(x) for x in self._coefficients(line.args[0])])
        self.variances = layout.by_group(layout.design.evaluate(line.args[1])) ** 2
        rules = [rule for look in looks.values() for rule in look.rules]
        each = [column_directions(cell, look.anchor, rules) for look in looks.values()]
        self.directions = {x: its for x, its in each[-1].items() if all(y.get(x) == its for y in each)}

    @classmethod
    def of(cls, plan: Plan, cell: Cell, line: Call, rules: dict[int, list[Rule]]) -> "_Trial | None":
        standard, slots = _standardised(plan)
        if not is_linear(mean := substitute(line.args[0], standard), slots):
            return None
        also = [line.args[1], *(Name(name) for name in names(mean) - slots.keys())]
        every = [rule for listed in rules.values() for rule in listed]
        key = signature(plan, cell, every, judged=False, also=also)
        layout = shared(("line", key), lambda: layout_of(plan, cell, every, also))
        if not layout or not is_line(cell, layout) or any(at % layout.period for at in rules):
            return None
        anchors = shared(("anchors", *rules, key), lambda: [probed(cell, layout, at) for at in rules])
        looks = {at: _Look(rules[at], layout.sizes(at), *its) for at, its in zip(rules, anchors, strict=True)}
        sound = all(look.anchor.solution.solved.all() for look in looks.values())
        return cls(plan, cell, layout.under(plan), line, looks) if sound else None

    def linear_estimands(self) -> dict[str, Array | None]:
        """By label, the estimands that are linear, each with its truth's coefficients if that is too."""
        planned, form, found = self.cell.planned, self.cell.form, {}
        assert form
        for name, axes in planned.estimands.items():
            if is_linear(planned.expression(name), form.normal):
                truth = self._linear_truth(name, axes.size or 1)
                for element, label in enumerate(axes.labels(name)):
                    found[label] = None if truth is None else truth[:, element]
        return found

    def closed_form(
        self, label: str, direction: Direction, fixed: float | None, truth: Array | None
    ) -> Figures:
        """Without looks a linear estimand's error is normal, and its interval has a fixed width."""
        if fixed is not None:
            truth = np.append(fixed, np.zeros(len(self.slots)))
        line = self._line(self.plan.trial.n, direction)
        (of_parameters,), ((noise,),) = self._distribution(direction)
        fits = line(of_parameters[0] + np.array([0, line.sd]))
        if truth is None or f"{label}.estimate" not in fits:
            return {}
        estimate, se, low, high = (fits[f"{label}.{part}"] for part in ("estimate", "se", "low", "high"))
        slope, half = (estimate[1] - estimate[0]) / line.sd, (high[0] - low[0]) / 2
        bias = estimate[0] - truth[0]
        sd = math.sqrt(slope**2 * noise + ((slope * of_parameters[1:] - truth[1:]) ** 2).sum())
        if not sd > 0:
            return {}
        ndtr, shift = scipy.special.ndtr, abs(bias) / sd
        folded = math.sqrt(scipy.special.chndtrix(0.5, 1, shift**2)) if shift < 6 else shift
        others = {
            "median": estimate[0],
            "median_absolute_error": sd * folded,
            "coverage": ndtr(half / sd - shift) - ndtr(-half / sd - shift),
            "bias_eliminated_coverage": 2 * ndtr(half / sd) - 1,
            "width": 2 * half,
        }
        varies = {"relative_bias": math.nan} if truth[1:].any() else {}
        return completed(label, truth[0], bias, sd, se[0], others | varies)

    def endings(self, direction: Direction, truths: dict[str, float]) -> tuple[Columns, Array] | None:
        """Quadrature points for every way to end, and their weights, if the means form a Markov chain."""
        of_parameters, noise = self._distribution(direction)
        means, covariance = of_parameters[:, 0], noise + of_parameters[:, 1:] @ of_parameters[:, 1:].T
        if not ((sds := np.sqrt(np.diag(covariance))) > 1e-9 * np.abs(means)).all():
            return None
        correlation = covariance / np.outer(sds, sds)
        links = np.diag(correlation, 1)
        gaps = [np.cumprod(links[k:]) - correlation[k, k + 1 :] for k in range(len(sds))]
        fresh = np.sqrt(np.maximum(1 - np.concatenate([[0], links, [0]]) ** 2, 0))
        if np.abs(np.concatenate(gaps)).max(initial=0) > MARKOV or fresh.min() * MOST_PANELS < REACH:
            return None
        stopping_rules = {look.at: look.rules for look in self.cell.planned.looks}
        rows, chances, passed = [], [], 0
        before, mass = np.zeros(1), np.ones(1)
        for k, at in enumerate(self.looks):
            z, weights, fits = self._points(at, direction, truths, means[k], sds[k], fresh[k : k + 2].min())
            apart = (z[:, None] - (links[k - 1] if k else 0) * before) / fresh[k]
            chance = weights * (np.exp(-(apart**2) / 2) @ mass) / (fresh[k] * math.sqrt(2 * math.pi))
            rules = stopping_rules.get(at, ())
            first = stopping(rules, fits, self.plan.trial.scope.constants)
            ends = (first != len(rules)) | (at == self.plan.trial.n)
            rows.append(select(fits | {"fit.stop": passed + first}, ends))
            chances.append(chance[ends])
            before, mass, passed = z[~ends], chance[~ends], passed + len(rules)
        return joined(rows), np.concatenate(chances)

    def _points(
        self, at: int, direction: Direction, truths: dict[str, float], mean: float, sd: float, scale: float
    ) -> tuple[Array, Array, Columns]:
        """Standardised points and weights, on panels within which no rule and no coverage changes."""
        line = self._line(at, direction)
        predictors = normal_predictors(self.plan, self.cell, terms_in(line.rules))

        def fits(means: Array) -> Columns:
            columns = line(means)
            for term, predictor in predictors.items():
                if predictor.line.direction == direction:
                    columns |= spread(term.columns, predictor.chance(means, np.full(len(means), line.sd)))
            return columns

        def signs(means: Array) -> Array:
            columns = fits(means)
            ends = [columns[f"{label}.{end}"] < truths[label] for label in truths for end in ("low", "high")]
            return np.column_stack([line.signs(columns, self.plan), *ends])

        centre, half = map(float, window(np.array(mean), np.array(sd)))
        search = (centre - half, centre + half, min(line.sd, half / REACH / 4))
        rules = signature(self.plan, self.cell, line.rules, judged=True)
        found = shared(("changes", line, rules, search, *truths.items()), lambda: changes(signs, *search))
        panels = np.linspace(-REACH, REACH, math.ceil(REACH / scale) + 1)
        edges = np.union1d(panels, ((found - mean) / sd).clip(-REACH, REACH))
        halves = np.diff(edges)[:, None] / 2
        z = (edges[:-1, None] + halves * (1 + _NODES)).ravel()
        return z, (halves * _WEIGHTS).ravel(), fits(mean + sd * z)

    def _line(self, at: int, direction: Direction) -> Line:
        if (at, direction) not in self._lines:
            plan, cell, look = self.plan, self.cell, self.looks[at]
            logic = tuple((rule.name, rule.logic) for rule in look.rules)
            key = ("fits", at, direction, logic, signature(plan, cell, look.rules, judged=False))
            self._lines[at, direction] = shared(
                key, lambda: Line(plan, cell, look.anchor, direction, look.rules)
            )
        return self._lines[at, direction]

    def _distribution(self, direction: Direction) -> tuple[Array, Array]:
        """Of the posterior mean at each look: terms as in `means`, and the covariance from sampling."""
        fitted = np.array([moments(look.anchor, direction)[0] for look in self.looks.values()])
        sizes = np.array([look.sizes for look in self.looks.values()])
        slopes = (fitted[:, 1:] - fitted[:, :1]) / self.looks[self.plan.trial.n].step * (sizes > 0)
        of_parameters = slopes @ self.means.T
        of_parameters[:, 0] += fitted[:, 0]
        each = slopes / np.maximum(sizes, 1)
        return of_parameters, (each * each[:, None] * np.minimum(sizes, sizes[:, None])) @ self.variances

    def _linear_truth(self, name: str, size: int) -> Array | None:
        """An estimand's truth as `(term, element)`, with terms as in `means`, if it is linear in those."""
        if not (stated := self.plan.study.estimands[name].truth):
            return None
        truth, known = substitute(stated, self.standard), self.slots.keys() | self.plan.trial.scope.constants
        if not (names(truth) <= known and is_linear(truth, self.slots)):
            return None
        return np.array([np.broadcast_to(part.ravel(), size) for part in self._coefficients(truth)])

    def _coefficients(self, node: Node) -> Sequence[Array]:
        parts = affine(substitute(node, self.standard), self.slots, self.layout.design)
        return [parts.get(slot, ZERO) for slot in (CONSTANT, *range(len(self.slots)))]


def _standardised(plan: Plan) -> tuple[dict[str, Node], dict[str, range]]:
    """Each normal design prior as its mean plus its SD times a standard normal, and the slots of those."""
    scope = plan.trial.scope
    standard: dict[str, Node] = {}
    slots: dict[str, range] = {}
    for name, line in plan.study.parameters.items():
        if name in scope.constants or scope.names[name].size:
            continue
        if not calls(line, *RANDOM):
            standard[name] = substitute(line, standard)
        elif is_call(line, "normal") and not line.keywords:
            slots[f"#{name}"] = range(len(slots), len(slots) + 1)
            mean, sd = (substitute(arg, standard) for arg in line.args)
            standard[name] = Call("+", (mean, Call("*", (sd, Name(f"#{name}")))))
    return standard, slots
