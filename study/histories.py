"""The `priors:` section: the checks of each history, and `prior(NAME)` written out as its distribution."""

from collections.abc import Mapping
from functools import partial

from .errors import InputError, Mistakes, Where, mistake, suggest
from .language.expression import Call, Name, Node, calls, is_call, names, rewrite, text
from .language.functions import OVER_PARTICIPANTS
from .schema import History, Study


def with_priors_written_out(study: Study, priors: Mapping[str, Call]) -> Study:
    """Return the study with each `prior(NAME)` replaced by its distribution, wherever one can stand."""
    mistakes = Mistakes()
    sections: dict[str, object] = {
        "parameters": _written_out(study.parameters, priors, mistakes, ("parameters",))
    }
    if study.lines:
        sections["generate"] = _written_out(study.lines, priors, mistakes, ("generate",))
    analyses = {}
    for name, analysis in study.analyses.items():
        where = ("analyses", analysis.variant_of or name)
        models = {
            key: _written_out(lines, priors, mistakes, (*where, key))
            for key, lines in (("model", analysis.model), ("predict_with", analysis.predict_with))
            if lines
        }
        analyses[name] = analysis.model_copy(update=models)
    if mistakes:
        raise InputError(*mistakes)
    return study.model_copy(update=sections | {"analyses": analyses})


def history_written_out(name: str, history: History, earlier: Mapping[str, Call]) -> History:
    """Check that a history stands alone, and write out the `earlier` priors that it reads."""
    mistakes, where = Mistakes(), ("priors", name)
    lines = _written_out(history.model, earlier, mistakes, (*where, "model"))
    if mistakes:
        raise InputError(*mistakes)
    if history.of not in lines:
        mistakes.add(f"the model has no line `{history.of}`", suggest(history.of, lines), *where, "of")
    if not any(isinstance(line, Call) and line.keyword("observed") for line in lines.values()):
        hint = "give them in a likelihood, as in `events: binomial([50, 80], p, observed=[9, 17])`"
        mistakes.add("the history has no data", hint, *where, "model")
    above: list[str] = []
    for line_name, line in lines.items():
        with mistakes.at(*where, "model", line_name):
            _check_reads(line, above)
        above.append(line_name)
    if mistakes:
        raise InputError(*mistakes)
    return history.model_copy(update={"model": lines})


def _check_reads(line: Node, above: list[str]) -> None:
    """Refuse a line that reads a scenario, a parameter or the participants."""
    unknown = sorted(names(line) - set(above))
    if unknown:
        hint = "a history is fitted once, so it reads only its own lines above"
        raise mistake(f"unknown name `{unknown[0]}`", f"{hint}; {suggest(unknown[0], above)}")
    summaries = calls(line, *OVER_PARTICIPANTS)
    if summaries:
        cause = f"`{text(summaries[0])}` runs over participants, and a history has none"
        raise mistake(cause, "add up a vector with total()")


def _written_out(
    lines: Mapping[str, Node], priors: Mapping[str, Call], mistakes: Mistakes, where: Where
) -> dict[str, Node]:
    written = dict(lines)
    for name, line in lines.items():
        if calls(line, "prior"):
            with mistakes.at(*where, name):
                written[name] = rewrite(line, partial(_distribution_for, priors))
    return written


def _distribution_for(priors: Mapping[str, Call], node: Node) -> Node | None:
    """The distribution that a `prior(NAME)` stands for, with its `size=`; None for any other node."""
    if not is_call(node, "prior"):
        return None
    match node.without("size"):
        case Call(args=(Name(name),), keywords=()):
            if name not in priors:
                raise mistake(f"there is no fitted prior `{name}`", suggest(name, priors))
            return Call(priors[name].function, priors[name].args, node.keywords, node.written)
    hint = "write prior(NAME) or prior(NAME, size=3), with a name from `priors:`"
    raise mistake(f"`{text(node)}` does not name one fitted prior", hint)
