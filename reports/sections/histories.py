"""Each prior that was fitted to history: its model and data, its mixture, and how close the two are."""

from collections.abc import Iterator
from functools import partial

from ...study.fitted_prior import FittedPrior, PriorFigure, SummaryName
from ...study.language.distributions import RANDOM
from ...study.language.expression import Node, is_call
from ...study.language.latex import latex, line, symbol
from ...study.schema import History, Study
from ..document import (
    Block,
    Chart,
    Equations,
    Heading,
    Math,
    Paragraph,
    Ref,
    Rich,
    Value,
    known,
    only_if,
    simulated,
    table,
)
from ..figures.histories import prior_density
from ..numbers import count, plain, signed

SUMMARIES: dict[SummaryName, str] = {
    "mean": "Mean",
    "sd": "SD",
    "q025": "2.5% quantile",
    "median": "Median",
    "q975": "97.5% quantile",
}
PARAMETERS = {"beta": ("a", "b"), "gamma": ("Shape", "Rate"), "normal": ("Mean", "SD")}


def histories(study: Study) -> Iterator[Block]:
    """Describe each fitted prior."""
    for name, history in study.priors.items():
        if history.fitted:
            yield from _history(name, history, history.fitted)


def _history(name: str, history: History, fitted: FittedPrior) -> Iterator[Block]:
    key, of = f"prior-{name}", Math(symbol(history.of))
    yield Heading(f"Prior “{name}”, fitted to history")
    yield Paragraph(["The prior is the posterior of ", of, " in this model of the earlier trials:"])
    yield Equations([_model_line(history, line_name, node) for line_name, node in history.model.items()])
    yield Paragraph(
        [
            _how_fitted(fitted),
            " The study uses the mixture of ",
            Ref(key),
            " in its place, and treats that mixture as exact. No cumulative probability of the two differs "
            "by "
            f"more than {plain(fitted.distance, 2)} (",
            Ref(f"{key}-closeness"),
            " and ",
            Ref(f"{key}-figure"),
            "). ",
            _effective_size(history, fitted),
        ]
    )
    first, second = PARAMETERS[history.family]
    components = (
        {
            "Weight": _in_full(component.weight),
            first: _in_full(component.parameters[0]),
            second: _in_full(component.parameters[1]),
        }
        for component in fitted.components
    )
    yield from table(key, f"The {history.family} components of the prior “{name}”.", components)
    figures = (
        {
            "Summary": SUMMARIES[figure.summary],
            "History (MCSE)": _of_history(figure),
            "Mixture": known(figure.mixture, like=figure.mcse or 0),
        }
        for figure in fitted.figures
    )
    note = "The mixture is not fitted to the outermost 0.02% of each tail, on which an SD can depend heavily."
    yield from table(f"{key}-closeness", ["The posterior of ", of, ", beside its mixture."], figures, note)
    caption: Rich = [
        "The density of ",
        of,
        ": the history’s posterior as a histogram, and the mixture as a line. The logarithmic scale shows "
        "the tails, which decide how far the prior yields to data that conflict with it.",
    ]
    yield Chart(f"{key}-figure", caption, partial(prior_density, history.of, fitted.density))


def _of_history(figure: PriorFigure) -> Value | str:
    """Print a summary of the history's posterior, with its error if it has one."""
    if figure.history is None:
        return "tail too heavy to estimate"
    return simulated(figure.history, figure.mcse) if figure.mcse else known(figure.history)


def _model_line(history: History, name: str, node: Node) -> tuple[Math, Rich]:
    """Typeset a line with its role. A likelihood shows the historical data themselves."""
    if not is_call(node, *RANDOM, "prior"):
        return Math(line(name, node)), only_if(name == history.of, "becomes the prior")
    if not node.keyword("observed"):
        return Math(line(name, node)), "prior" + only_if(name == history.of, ", whose posterior is wanted")
    observed, event, weight = (node.keyword(key) for key in ("observed", "event", "weight"))
    assert observed
    return Math(line(name, node.without("observed"))), [
        "observed as ",
        Math(latex(observed)),
        [", right-censored where ", Math(latex(event)), " is 0"] if event else "",
        [", to the power ", Math(latex(weight))] if weight else "",
    ]


def _how_fitted(fitted: FittedPrior) -> str:
    """Say which engine gave the posterior, how it was checked, and how precise it is."""
    if fitted.engine == "nuts":
        words = f"It was pooled over {count(fitted.fits, 'independent fit')} by NUTS, which all converged"
    else:
        words = f"It comes from the {fitted.engine} engine, and agrees with a fit by NUTS that converged"
    worst = fitted.diagnostics
    if {"rhat", "ess_bulk", "divergences"} <= worst.keys():
        words += (
            f" ({only_if(fitted.engine == 'nuts', 'at worst, ')}R-hat {worst['rhat']:.3f}, bulk effective "
            "sample "
            f"size {count(worst['ess_bulk'])} and {count(worst['divergences'], 'divergence')})"
        )
    if not fitted.error:
        return f"{words}."
    return f"{words}. Its cumulative probabilities have an error of at most {plain(fitted.error, 2)}."


def _effective_size(history: History, fitted: FittedPrior) -> str:
    """State the expected local information ratio, in the units of the mixture's family."""
    if fitted.effective_size is None:
        return "The mixture has no effective sample size: its expected local information is not positive."
    size = plain(fitted.effective_size, 3)
    worth = {
        "beta": f"{size} participants",
        "gamma": f"{size} units of exposure",
        "normal": f"{size} times the variance of one participant’s outcome",
    }
    return f"The mixture’s effective sample size is {worth[history.family]}."


def _in_full(number: float) -> Value:
    """Print a parameter with every digit that the study uses."""
    return Value(signed(f"{number:.15g}"), number)
