"""A `model:` sorted into priors, likelihoods and derived lines."""

from dataclasses import dataclass, field, replace

from .errors import mistake, suggest
from .language.correlation import checked_root
from .language.distributions import DISTRIBUTIONS, RANDOM, support
from .language.evaluate import evaluate
from .language.expression import (
    Call,
    Name,
    Node,
    Number,
    calls,
    is_call,
    joined,
    names,
    substitute,
    text,
    upstream,
)
from .language.functions import FUNCTIONS
from .language.shapes import Scope, ValueShape, join
from .mixtures import flattened
from .restriction import Restriction

LIKELIHOOD_KEYWORDS = ("observed", "event", "weight", "rows")


@dataclass(frozen=True)
class Prior:
    """A parameter and its prior distribution. `size` is its length if it is a vector."""

    name: str
    distribution: Call
    size: int | None


@dataclass(frozen=True)
class Likelihood:
    """Observations and their distribution. With `axes.rows` there is one per analysed participant.

    A line with `rows=` is held rewritten, as `restriction` describes, so engines need know nothing of it.
    `rows` is then its condition, and `unrestricted` the same line without it.

    One that `integrates_blanks` is restricted in that way to the elements of its outcome that are there. For
    `multi_normal`, a weight of 0 on an element means that the element is integrated out.
    """

    name: str
    distribution: Call
    observed: Node
    event: Node | None
    weight: Node | None
    axes: ValueShape
    rows: Node | None = None
    unrestricted: "Likelihood | None" = None
    integrates_blanks: bool = False

    @property
    def as_written(self) -> "Likelihood":
        """The likelihood with its plain columns, before `rows=` gave them weights and fillers."""
        return self.unrestricted or self

    @property
    def nodes(self) -> list[Node]:
        """Every expression that an engine evaluates for this likelihood."""
        return [node for node in (self.distribution, self.observed, self.event, self.weight) if node]


@dataclass
class Program:
    """A model whose derived lines are written out, so every tree reads only parameters and `inputs`."""

    priors: dict[str, Prior] = field(default_factory=dict)
    likelihoods: list[Likelihood] = field(default_factory=list)
    derived: dict[str, Node] = field(default_factory=dict)
    inputs: dict[str, ValueShape] = field(default_factory=dict)

    def inline(self, node: Node) -> Node:
        """Return the expression with each derived line that it reads written out."""
        return substitute(node, self.derived)

    def parameters_in(self, *nodes: Node | None) -> set[str]:
        """Return the parameters that the expressions read directly."""
        return names(*nodes) & self.priors.keys()

    def reached_from(self, *nodes: Node) -> set[str]:
        """Return the parameters that the expressions depend on, directly or through other priors."""
        densities = {name: prior.distribution for name, prior in self.priors.items()}
        return upstream(densities, names(*nodes)) & self.priors.keys()

    def add(self, name: str, line: Node, scope: Scope) -> None:
        """Check one line, add it, and put its name in `scope`."""
        is_column = scope.names.get(name, ValueShape()).rows and name not in self.derived
        if not is_call(line, *RANDOM):
            axes = scope.axes(line)
            if is_column:
                raise mistake(f"`{name}` is a data column, so this line needs a distribution", "or rename it")
            self._read(line, scope)
            self.derived[name] = self.inline(line)
            self._hide(name, axes, scope)
        elif line.function in ("allocate", "accrue"):
            raise mistake(f"`{line.function}` cannot be used in a model", "it belongs in `generate`")
        elif is_column or line.keyword("observed"):
            self._add_likelihood(name, line, scope)
        else:
            self._add_prior(name, line, scope)

    def _add_prior(self, name: str, line: Call, scope: Scope) -> None:
        axes = scope.distribution(line.without(*LIKELIHOOD_KEYWORDS))
        if axes.rows or line != line.without(*LIKELIHOOD_KEYWORDS):
            cause = f"`{name}` reads as a likelihood but is not a data column"
            raise mistake(cause, suggest(name, scope.columns))
        if support(line).discrete:
            raise mistake(f"`{name}` has a discrete prior", "write a discrete choice as a mixture(...)")
        if calls(line, "piecewise_exponential"):
            raise mistake(
                f"`{name}` has a piecewise exponential prior", "that distribution is for event times"
            )
        if line.function == "multi_normal":
            hint = (
                "give its elements priors of their own; if it is a likelihood, name its column or add "
                "`observed=`"
            )
            raise mistake(f"`{name}` has a multi_normal prior, and is not a data column", hint)
        for sd in (call.args[1] for call in calls(line, "normal", "lognormal")):
            if scope.is_constant(sd) and not evaluate(sd, scope.constants).all():
                raise mistake(f"the prior `{name}` has an SD of 0", f"to fix its value, write `{name}: 0`")
        self._read(line, scope)
        self.priors[name] = Prior(name, self._density(line), axes.size)
        self._hide(name, axes, scope)

    def _add_likelihood(self, name: str, line: Call, scope: Scope) -> None:
        distribution = line.without(*LIKELIHOOD_KEYWORDS)
        data: dict[str, Node] = {"observed": Name(name)}
        data |= {key: node for key, node in line.keywords if key in LIKELIHOOD_KEYWORDS}
        axes = _likelihood_axes(line, data, scope)
        for key, node in data.items():
            self._read(node, scope)
            if self.parameters_in(self.inline(node)):
                raise mistake(f"`{key}=` depends on a parameter", "it may read only data and constants")
        if line.function == "cox" and axes.size is not None:
            raise mistake("`cox` takes one time for each participant", "give each time a line of its own")
        _check_joint(line, data, scope)
        strata = line.keyword("strata")
        if strata and self.parameters_in(self.inline(strata)):
            raise mistake("`strata=` depends on a parameter", "it may read only data and constants")
        if "event" in data and (support(line).discrete or line.function not in DISTRIBUTIONS):
            raise mistake(f"`{line.function}` cannot be censored", "`event=` needs a continuous distribution")
        self._read(distribution, scope)
        if not self.parameters_in(self.inline(distribution)):
            hint = f"a line named after a data column is a likelihood; if `{name}` is a prior, rename it"
            raise mistake(f"the likelihood `{name}` reads no parameter", hint)

        data = {key: self.inline(node) for key, node in data.items()}
        density = self._density(distribution)
        if line.function == "multi_normal" and scope.is_constant(density.args[2]):  # as from a derived line
            checked_root(evaluate(density.args[2], scope.constants), axes.size or 1)
        likelihood = Likelihood(name, density, data["observed"], data.get("event"), data.get("weight"), axes)
        conditions = [data["rows"]] if "rows" in data else []
        has_blanks = not (
            names(data["observed"]).isdisjoint(scope.blanked) or calls(data["observed"], "missing")
        )
        if axes.rows and axes.size and (has_blanks or line.function == "multi_normal"):
            likelihood = replace(likelihood, integrates_blanks=True)
            conditions.append(Call("not", (Call("missing", (data["observed"],)),)))
        if conditions:
            likelihood = self.restricted(likelihood, joined("and", conditions), scope)
        self.likelihoods.append(likelihood)

    def restricted(self, likelihood: Likelihood, rows: Node, scope: Scope) -> Likelihood:
        """Return the likelihood with a weight of 0, and harmless data, outside `rows`."""
        self._read(rows, scope)
        restriction = Restriction(rows, self.priors.keys(), scope)
        return replace(
            likelihood,
            distribution=restriction.distribution(likelihood.distribution),
            observed=restriction.observed(likelihood.observed, likelihood.distribution),
            event=restriction.event(likelihood.event) if likelihood.event else None,
            weight=restriction.weight(likelihood.weight),
            rows=rows,
            unrestricted=likelihood,
        )

    def _density(self, line: Call) -> Call:
        """Return a distribution with derived lines written out, if PyTensor can evaluate all of it."""
        inlined = self.inline(flattened(line.without("size")))
        assert isinstance(inlined, Call)
        for call in calls(inlined, *(name for name, row in FUNCTIONS.items() if row.tensor is None)):
            if self.parameters_in(call):
                raise mistake(
                    f"`{call.function}()` of a parameter feeds a distribution", "use it in estimands only"
                )
        return inlined

    def _read(self, node: Node, scope: Scope) -> None:
        """Record as inputs the columns and values of the study that an expression reads."""
        for name in sorted(names(node) - self.priors.keys() - self.derived.keys()):
            self.inputs[name] = scope.names[name]

    def _hide(self, name: str, axes: ValueShape, scope: Scope) -> None:
        """Put a line's name in scope, where it hides any name of the study that is spelt the same."""
        if name in self.inputs:
            raise mistake(f"the model reads the study's `{name}` and then defines its own", "rename one")
        scope.names[name] = axes
        scope.constants.pop(name, None)
        scope.broken.discard(name)


def _check_joint(line: Call, data: dict[str, Node], scope: Scope) -> None:
    """Refuse what has no meaning for a distribution of a whole vector."""
    if line.function == "lkj":
        raise mistake("`lkj` cannot be a likelihood", "it is the prior of the `corr` of a multi_normal")
    if line.function != "multi_normal":
        return
    if "event" in data:
        raise mistake("`multi_normal` cannot be censored", "remove `event=`")
    if "weight" in data and scope.axes(data["weight"]).size is not None:
        hint = "give each participant one weight; to leave visits out, use `rows=`"
        raise mistake("`weight=` of multi_normal is a vector", hint)


def _likelihood_axes(line: Call, data: dict[str, Node], scope: Scope) -> ValueShape:
    """Return the axes of the observations, and refuse an argument that has more values than they do."""
    distribution = line.without(*LIKELIHOOD_KEYWORDS)
    if line.function == "multi_normal":
        distribution = _with_visits_of(distribution, data["observed"], scope)
    distribution_axes = scope.distribution(distribution)
    axes = scope.axes(data["observed"])
    if "rows" in data:
        if not axes.rows:
            cause = f"`rows=` picks participants, but `{text(data['observed'])}` is not a data column"
            raise mistake(cause, "remove it, or use `weight=`")
        scope.one_or_each(data["rows"], "`rows=`", data["observed"])
        scope.condition(data["rows"])
    if join([distribution_axes, *map(scope.axes, data.values())], line) != axes:
        hint = "give fixed data fixed arguments, and pick each participant's element, as in p[arm]"
        raise mistake(f"`{text(line)}` has more values than `{text(data['observed'])}`", hint)
    return axes


def _with_visits_of(multi_normal: Call, outcome: Node, scope: Scope) -> Call:
    """Return the distribution with the outcome's length as its `size=`, if nothing else gives it one."""
    has_length = any(scope.axes(argument).size for argument in multi_normal.args[:2])
    visits = scope.axes(outcome).size
    if visits is None:
        hint = "it needs a value for each visit; from a file, gather them with `columns: {y: [v1, v2, v3]}`"
        raise mistake(f"`{text(outcome)}` is not a vector, so it is not multi_normal", hint)
    if has_length or multi_normal.keyword("size"):
        return multi_normal
    return Call("multi_normal", multi_normal.args, (*multi_normal.keywords, ("size", Number(visits))))
