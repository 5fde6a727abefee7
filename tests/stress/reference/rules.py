"""The language of rules, for one trial, evaluated one participant at a time.

A value is a number or a vector, and NaN where it is unknown. The fits are the closed forms of models with one
parameter `mu` for each arm.
"""

import ast
import functools
import math
import operator

import numpy as np
from scipy import integrate, special, stats

from stress.generator.rewriting import parse
from stress.reference.expressions import OPERATORS

PENDING = object()
TIE = 1e-11  # relative: values that are equal but for rounding
COMPARISONS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
COMPARISONS[ast.Eq] = operator.eq


class StillPending(Exception):
    """An expression has read a value that is not known yet."""


@functools.cache
def tree(text):
    return parse(text).body


def names_in(text):
    return {node.id for node in ast.walk(tree(text)) if isinstance(node, ast.Name)}


def are_tied(a, b):
    return math.isclose(a, b, rel_tol=TIE)


def at_or_before(a, b):
    return a <= b or are_tied(a, b)


def all_of(*conditions):
    """Three-valued `and`: false if any is false, and otherwise unknown if any is."""
    if any(condition == 0 for condition in conditions):
        return 0.0
    return math.nan if any(map(math.isnan, conditions)) else 1.0


def negation(condition):
    return math.nan if math.isnan(condition) else float(condition == 0)


def shares(weights, at_least=0.0):
    """Weights scaled to a sum of 1. Those that fall short are fixed at the floor, one at a time."""
    floored = np.zeros(len(weights), bool)
    while True:
        scaled = np.where(
            floored, at_least, weights * (1 - at_least * floored.sum()) / weights[~floored].sum()
        )
        if not scaled.min() < at_least:
            return scaled
        floored[scaled.argmin()] = True


def logrank(records):
    """The sum of observed less expected events in group 1, over the root of its hypergeometric variance.

    Each record is a time, an indicator, a group and a stratum.
    """
    excess = variance = 0.0
    for moment, stratum in {(time, stratum) for time, died, _, stratum in records if died}:
        at_risk = [record for record in records if record[3] == stratum and at_or_before(moment, record[0])]
        dying = [group for time, died, group, _ in at_risk if died and time == moment]
        share = sum(group for _, _, group, _ in at_risk) / len(at_risk)
        excess += sum(dying) - len(dying) * share
        if len(at_risk) > 1:
            variance += len(dying) * share * (1 - share) * (len(at_risk) - len(dying)) / (len(at_risk) - 1)
    return excess / math.sqrt(variance) if variance else 0.0


FUNCTIONS = {
    "exp": np.exp,
    "sqrt": np.sqrt,
    "expit": special.expit,
    "minimum": np.minimum,
    "floor": lambda x: math.floor(x + 1e-9),
    "where": lambda test, yes, no: math.nan if math.isnan(test) else yes if test else no,
    "shares": shares,
}


class Reader:
    """Evaluates expressions on some `values`. Summaries run over `people`, and `model` is fitted to them."""

    def __init__(self, values, people=(), model=None):
        self.values, self.people, self.model = values, people, model

    def __call__(self, text):
        return self.value(tree(str(text)))

    def value(self, node):
        match node:
            case ast.Constant(constant):
                return float(constant)
            case ast.Name(name):
                return _known(self.values[name])
            case ast.Subscript(ast.Name(name), position):
                return _known(self.values[name][int(self.value(position))])
            case ast.Subscript(vector, position):
                return self.value(vector)[int(self.value(position))]
            case ast.List(items):
                return np.array([self.value(item) for item in items])
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return negation(self.value(operand))
            case ast.BinOp(left, sign, right):
                return OPERATORS[type(sign)](self.value(left), self.value(right))
            case ast.BoolOp(ast.And(), parts):
                return all_of(*map(self.value, parts))
            case ast.BoolOp(ast.Or(), parts):
                return negation(all_of(*(negation(self.value(part)) for part in parts)))
            case ast.Compare(left, [sign], [right]):
                a, b = self.value(left), self.value(right)
                if math.isnan(a) or math.isnan(b):
                    return math.nan
                return float(COMPARISONS[type(sign)](b if are_tied(a, b) else a, b))
            case ast.Call(ast.Name(name), arguments, keywords):
                return self._call(name, arguments, {keyword.arg: keyword.value for keyword in keywords})
        raise NotImplementedError(ast.unparse(node))

    def _call(self, name, arguments, keywords):
        if name in FUNCTIONS:
            named = {key: self.value(node) for key, node in keywords.items()}
            return FUNCTIONS[name](*map(self.value, arguments), **named)
        if name in ("pending", "missing"):
            try:
                value = self.value(arguments[0])
            except StillPending:
                return float(name == "pending")
            return float(name == "missing" and math.isnan(value))
        if name in ("estimate", "P"):
            mean, chance_above_zero = self.posterior
            return mean if name == "estimate" else chance_above_zero
        if name == "logrank":
            return logrank(self._each([*arguments, keywords.get("strata", tree("0"))], keywords.get("among")))
        terms = self._each(arguments or [tree("1")], keywords.get("among"))
        return float({"sum": sum, "count": sum}[name](term for (term,) in terms))

    def _each(self, nodes, among=None):
        """The values of some expressions for each participant, passing over those for whom one is pending."""
        records = []
        for person in self.people:
            reader = Reader(self.values | person)
            try:
                if among is None or reader.value(among):
                    records.append([reader.value(node) for node in nodes])
            except StillPending:
                continue
        return records

    @functools.cached_property
    def posterior(self):
        """The posterior mean of `effect`, and the probability that it is above 0."""
        prior = tree(self.model["mu"])
        first, second = map(self.value, prior.args)
        if prior.func.id == "gamma":
            arms = [self._each([tree("died"), tree("time")], tree(f"arm == {arm}")) for arm in (0, 1)]
            a0, a1 = (first + sum(died for died, _ in arm) for arm in arms)
            b0, b1 = (second + sum(time for _, time in arm) for arm in arms)
            mean = special.digamma(a0) - special.digamma(a1) + math.log(b1 / b0)
            return mean, special.betainc(a1, a0, b1 / (b0 + b1))
        arms = [self._outcomes(arm) for arm in (0, 1)]
        if prior.func.id == "beta":
            control, treated = ((first + sum(y), second + len(y) - sum(y)) for y in arms)
            chance, _ = integrate.fixed_quad(
                lambda p: stats.beta.pdf(p, *treated) * special.betainc(*control, p), 0, 1, n=200
            )
            return treated[0] / sum(treated) - control[0] / sum(control), chance
        noise = self.value(tree(self.model["y"]).args[1]) ** 2
        variances = [1 / (1 / second**2 + len(y) / noise) for y in arms]
        means = [v * (first / second**2 + sum(y) / noise) for v, y in zip(variances, arms, strict=True)]
        return means[1] - means[0], special.ndtr((means[1] - means[0]) / math.sqrt(sum(variances)))

    def _outcomes(self, arm):
        """Every value of `y` that is known in an arm. Each visit counts as one."""
        values = [person["y"] for person in self.people if person["arm"] == arm]
        visits = [visit for y in values for visit in (y if isinstance(y, list) else [y])]
        return [visit for visit in visits if visit is not PENDING]


def _known(value):
    if value is PENDING or (isinstance(value, list) and any(element is PENDING for element in value)):
        raise StillPending
    return np.array(value) if isinstance(value, list) else value
