"""An analysis with `weighting: CANDIDATE`: the columns that it gains, and what it may not do with them."""

from .errors import Mistakes, suggest
from .language.expression import calls, names
from .language.shapes import Scope, ValueShape
from .program import Program
from .schema import Analysis, Study
from .weighting import ORACLE

CANDIDATE_COLUMNS = ("score", "weight", "stratum")
MATCHED_SET = "matched set"  # a column for the sandwich alone, which no line can name without backticks
WITH_SANDWICH = "maximum likelihood under a fitted weight, with sandwich errors"  # the reason for its engine


def with_candidate_columns(
    study: Study, name: str, scope: Scope, read: set[str], mistakes: Mistakes
) -> Scope:
    """Return the scope of an analysis that `read`s these names, with its candidate's columns added."""
    spec, where = study.analyses[name], ("analyses", name, "weighting")
    if spec.weighting is None:
        return scope
    if study.weighting is None:
        mistakes.add("the study has no propensity candidates", "add a top-level `weighting:` section", *where)
    elif spec.weighting not in (*study.weighting.candidates, ORACLE):
        hint = suggest(spec.weighting, [*study.weighting.candidates, ORACLE])
        mistakes.add(f"there is no candidate `{spec.weighting}`", hint, *where)
    reads_every_column = spec.code is not None
    for column in CANDIDATE_COLUMNS:
        if column in scope.names and (column in read or reads_every_column):
            cause = f"`{column}` is both the candidate's column and a name in the study or its data"
            mistakes.add(cause, "rename the other", *where)
    for column in sorted(names(*study.schedule_of(spec)) & set(CANDIDATE_COLUMNS) - scope.names.keys()):
        cause = f"a look or the end reads `{column}`, which is not known until the candidate is fitted there"
        mistakes.add(cause, "count participants, or a column of the data", *where)
    rules = [rule for section in study.rule_sections(spec) for rule in section.values()]
    if any(calls(rule, "predictive") for rule in rules):
        cause = "`predictive` cannot weight its futures, since it draws no covariates for a candidate to fit"
        mistakes.add(cause, "stop on P(...), or give this analysis `looks:` of its own", *where)
    scope = scope.copy()
    for column in CANDIDATE_COLUMNS:
        scope.names.setdefault(column, ValueShape(rows=True))
    return scope


def has_fitted_weight(spec: Analysis, program: Program) -> bool:
    """Whether the `weight=` of a likelihood reads a column of the analysis's candidate."""
    weights = [likelihood.as_written.weight for likelihood in program.likelihoods]
    return spec.weighting is not None and not names(*weights).isdisjoint(CANDIDATE_COLUMNS)
