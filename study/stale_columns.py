"""A cohort's derived columns, which keep the file's values when a simulation changes their sources."""

from collections.abc import Collection, Set

from .blanks import blanked_columns
from .errors import mistake
from .language.distributions import without_draws
from .language.expression import Name, calls, downstream, names
from .schema import Study


def refuse_stale_columns(study: Study, needed: Set[str]) -> None:
    """Refuse a derived column whose source is drawn anew, blanked or set, unless `generate` repeats it."""
    means = [mean for x in study.estimands.values() if x.definition for mean in calls(x.definition, "E")]
    changes = {
        "`generate` replaces": set(study.lines),
        "`missing` blanks": blanked_columns(study) | study.missing.keys(),
        "a `definition` sets": {name for mean in means for name, _ in mean.keywords},
    }
    for change, changed in changes.items():
        for name, source in _derived_from(study, changed).items():
            if name in needed and name not in {*changed, *study.lines}:
                cause = (
                    f"`{name}` would keep the values that the file's `{source}` gives, though {change} that"
                )
                hint = (
                    f"repeat the line under `generate`, below any for `{source}`; or read a copy, as in "
                    f"`real_{source}: {source}`"
                )
                raise mistake(cause, hint, ("columns", name))


def computed_from(study: Study, column: str) -> set[str]:
    """Return the columns that `columns:` or `generate` computes from this one, directly or not."""
    return downstream(without_draws(study.lines), [column, *_derived_from(study, [column])]) - {column}


def _derived_from(study: Study, changed: Collection[str]) -> dict[str, str]:
    """Return each line of `columns:` that reads a changed column, directly or not, and the first such column.

    A plain copy, such as `real_arm: arm`, is taken to be meant to keep the real values.
    """
    sources: dict[str, set[str]] = {}
    for name, line in study.columns.items():
        is_copy = isinstance(line, Name) and line.id in changed
        read = () if is_copy else names(line)
        sources[name] = {x for x in read if x in changed}.union(*(sources.get(x, ()) for x in read))
    return {name: min(found) for name, found in sources.items() if found}
