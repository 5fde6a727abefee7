"""What a study asks of a Python generator: how many rows it must return, and which truths."""

from collections.abc import Collection

from .columns import names_analysed
from .errors import Mistakes, mistake, suggest
from .language.expression import Name, names
from .language.shapes import BROKEN
from .scenarios import Scenario
from .schema import Study

TRUTH_OF = "truth of "  # before an estimand's name, the value of each trial that holds its generated truth


def why_size_is_fixed(study: Study) -> str:
    """The part of the study that needs every trial to have exactly `n` rows; empty if none does."""
    ends = [end for analysis in study.analyses.values() for end in study.end_of(analysis)]
    parts = {"looks": study.all_looks, "end": ends, "timing": study.timing, "cohort": study.cohort}
    return next((f"`{key}`" for key, stated in parts.items() if stated), "")


def check_size_is_known(study: Study, scenario: Scenario) -> None:
    """Refuse a scenario with no `n` if the study counts towards it or reads it."""
    if "n" in scenario.values:
        return
    if part := why_size_is_fixed(study):
        raise mistake(f"a study with {part} needs its number of participants", "add `n:` under `scenarios`")
    truths = [estimand.truth for estimand in study.estimands.values()]
    if "n" in names(*study.parameters.values(), *study.missing.values(), *truths) | names_analysed(study):
        hint = "add `n:` under `scenarios`, or write count() for the number of rows"
        raise mistake("the study reads `n`, but does not state it", hint)


def with_generated_truths(study: Study, supplied: Collection[str], mistakes: Mistakes) -> Study:
    """The study with each estimand that is declared as `{}` reading the truth that the generator returns."""
    if isinstance(study.generate, dict):
        return study
    returned = [name.removeprefix(TRUTH_OF) for name in supplied if name.startswith(TRUTH_OF)]
    estimands = dict(study.estimands)
    for name, estimand in study.estimands.items():
        is_stated = estimand.truth is not None or estimand.definition is not None
        if name in returned and is_stated:
            hint = "declare it as {} to use the generator's, or leave it out of what the generator returns"
            mistakes.add(
                "the truth is stated here, and the generator returns one too", hint, "estimands", name
            )
        elif name in returned:
            estimands[name] = estimand.model_copy(update={"truth": Name(TRUTH_OF + name)})
        elif not is_stated:
            hint = f'state it, or let the generator return (data, {{"{name}": ...}})'
            cause = f"the generator returns no truth for `{name}`"
            mistakes.add(cause, suggest(name, returned) if returned else hint, "estimands", name)
            estimands[name] = estimand.model_copy(update={"truth": Name(BROKEN)})
    return study.model_copy(update={"estimands": estimands})
