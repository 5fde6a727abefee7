"""The analyses that `binding: false` adds, in which a stopping rule is never obeyed."""

from .language.expression import Number
from .schema import Analysis, Look, Study


def with_nonbinding_analyses(study: Study) -> Study:
    """Return the study with `NAME, ignoring RULE` after each analysis that has a non-binding rule.

    An analysis with several has one for each, and one that ignores them all. A follower follows each of them.
    """
    analyses = {}
    for name, analysis in study.analyses.items():
        analyses[name] = analysis
        looks = study.looks_of(analysis)
        rules = list(
            dict.fromkeys(rule for look in looks for rule, stop in look.stops.items() if not stop.binding)
        )
        for ignored in [*([rule] for rule in rules), *([rules] if len(rules) > 1 else [])]:
            suffix = f", ignoring {' and '.join(ignored)}"
            course = (
                {"follows": analysis.follows + suffix}
                if analysis.follows
                else {"looks": [_ignoring(look, ignored) for look in looks]}
            )
            variant: Analysis = analysis.model_copy(update=course)
            variant._variant_of = name
            analyses[name + suffix] = variant
    return study if len(analyses) == len(study.analyses) else study.model_copy(update={"analyses": analyses})


def _ignoring(look: Look, rules: list[str]) -> Look:
    """The rules stay, so that decisions can still read them, but they never hold."""
    ignored = (name for name, stop in look.stops.items() if name in rules and not stop.binding)
    return look.model_copy(
        update={name: look.stops[name].model_copy(update={"condition": Number(0)}) for name in ignored}
    )
