"""A `model:` sorted into priors, likelihoods and derived lines."""

from dataclasses import dataclass, field

from calibrant.study.distributions import DISTRIBUTIONS, RANDOM, support
from calibrant.study.errors import mistake, suggest
from calibrant.study.evaluate import evaluate
from calibrant.study.expression import Call, Name, Node, calls, is_call, names, substitute, text, upstream
from calibrant.study.functions import FUNCTIONS
from calibrant.study.shapes import Axes, Scope, join

LIKELIHOOD_KEYWORDS = ("observed", "event", "weight")


@dataclass(frozen=True)
class Prior:
    name: str
    distribution: Call
    size: int | None


@dataclass(frozen=True)
class Likelihood:
    """Observations and their distribution. With `axes.rows` there is one per analysed participant."""

    name: str
    distribution: Call
    observed: Node
    event: Node | None
    weight: Node | None
    axes: Axes

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.distribution, self.observed, self.event, self.weight) if node]


@dataclass
class Program:
    """A model whose derived lines are written out, so every tree reads only parameters and `inputs`."""

    priors: dict[str, Prior] = field(default_factory=dict)
    likelihoods: list[Likelihood] = field(default_factory=list)
    derived: dict[str, Node] = field(default_factory=dict)
    inputs: dict[str, Axes] = field(default_factory=dict)

    def inline(self, node: Node) -> Node:
        return substitute(node, self.derived)

    def parameters_in(self, *nodes: Node | None) -> set[str]:
        return names(*nodes) & self.priors.keys()

    def reached_from(self, *nodes: Node) -> set[str]:
        """The parameters that the trees depend on, directly or through other priors."""
        densities = {name: prior.distribution for name, prior in self.priors.items()}
        return upstream(densities, names(*nodes)) & self.priors.keys()

    def add(self, name: str, line: Node, scope: Scope) -> None:
        """Check one line, add it, and put its name in `scope`."""
        is_column = scope.names.get(name, Axes()).rows and name not in self.derived
        if not is_call(line, *RANDOM):
            axes = scope.axes(line)
            if is_column:
                raise mistake(f"`{name}` is a data column, so this line needs a distribution", "or rename it")
            self._read(line, scope)
            self.derived[name] = self.inline(line)
            self._hide(name, axes, scope)
        elif line.function == "allocate":
            raise mistake("`allocate` cannot be used in a model", "it belongs in `generate`")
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
        for sd in (call.args[1] for call in calls(line, "normal", "lognormal")):
            if scope.is_constant(sd) and not evaluate(sd, scope.constants).all():
                raise mistake(f"the prior `{name}` has an SD of 0", f"to fix its value, write `{name}: 0`")
        self._read(line, scope)
        self.priors[name] = Prior(name, self._density(line), axes.size)
        self._hide(name, axes, scope)

    def _add_likelihood(self, name: str, line: Call, scope: Scope) -> None:
        distribution = line.without(*LIKELIHOOD_KEYWORDS)
        data = {"observed": Name(name), **{k: v for k, v in line.keywords if k in LIKELIHOOD_KEYWORDS}}
        of_distribution, axes = scope.distribution(distribution), scope.axes(data["observed"])
        if join([of_distribution, *map(scope.axes, data.values())], line) != axes:
            hint = "give fixed data fixed arguments, and pick each participant's element, as in p[arm]"
            raise mistake(f"`{text(line)}` has more values than `{text(data['observed'])}`", hint)
        for key, node in data.items():
            self._read(node, scope)
            if self.parameters_in(self.inline(node)):
                raise mistake(f"`{key}=` depends on a parameter", "it may read only data and constants")
        if "event" in data and (support(line).discrete or line.function not in DISTRIBUTIONS):
            raise mistake(f"`{line.function}` cannot be censored", "`event=` needs a continuous distribution")
        self._read(distribution, scope)
        if not self.parameters_in(self.inline(distribution)):
            hint = f"a line named after a data column is a likelihood; if `{name}` is a prior, rename it"
            raise mistake(f"the likelihood `{name}` reads no parameter", hint)
        observed, event, weight = (self.inline(data[k]) if k in data else None for k in LIKELIHOOD_KEYWORDS)
        assert observed
        self.likelihoods.append(Likelihood(name, self._density(distribution), observed, event, weight, axes))

    def _density(self, line: Call) -> Call:
        inlined = self.inline(line.without("size"))
        assert isinstance(inlined, Call)
        for call in calls(inlined, *(name for name, row in FUNCTIONS.items() if row.tensor is None)):
            if self.parameters_in(call):
                raise mistake(
                    f"`{call.function}()` of a parameter feeds a distribution", "use it in estimands only"
                )
        return inlined

    def _read(self, node: Node, scope: Scope) -> None:
        for name in sorted(names(node) - self.priors.keys() - self.derived.keys()):
            self.inputs[name] = scope.names[name]

    def _hide(self, name: str, axes: Axes, scope: Scope) -> None:
        if name in self.inputs:
            raise mistake(f"the model reads the study's `{name}` and then defines its own", "rename one")
        scope.names[name] = axes
        scope.constants.pop(name, None)
        scope.broken.discard(name)
