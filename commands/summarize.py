"""`calibrant summarize`: the summaries and appendix of a run, for estimates made elsewhere."""

import shlex
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from ..reports.notebook import Results
from ..simulate.running.store import open_store
from ..simulate.tasks.file_columns import ByMethod, FileColumns, as_methods, as_truth
from ..simulate.tasks.imported_run import adapt_study, load_settings, store_imported
from ..simulate.tasks.summarize import import_estimates
from ..study.load import StudyLike
from ..study.schema import Study
from .finishing import finish


def summarize(
    file: str | PathLike[str] | pd.DataFrame,
    out: str | PathLike[str] | None = None,
    *,
    estimate: ByMethod,
    truth: float | str,
    se: ByMethod | None = None,
    low: ByMethod | None = None,
    high: ByMethod | None = None,
    analysis: str | None = None,
    by: str | Sequence[str] = (),
    replicate: str | None = None,
    cluster: str | None = None,
    level: float = 0.95,
    study: StudyLike | None = None,
    report: bool = True,
) -> Results:
    """Summarise a table of estimates into the folder `out`, or into a new temporary one.

    `estimate` to `cluster` name columns, and `truth` may be a number. `replicate` pairs the analyses, which
    gives their contrasts the right Monte Carlo error. `study` may add `title`, `text`, `combine`, `require`
    and `random_numbers`.

    A long table has a row for each fit. A wide one has a row for each data set and columns for each method:
    give `estimate={"ols": "b1", "ipw": "b2"}`, and likewise any of `se`, `low` and `high`. A list of columns
    of estimates names the methods after them.
    """
    by = (by,) if isinstance(by, str) else tuple(by)
    methods = as_methods(estimate, se, low, high)
    file_columns = FileColumns(methods, as_truth(truth), analysis, replicate, cluster, by)
    study = load_settings({} if study is None else study, level)
    scenarios = import_estimates(file, file_columns, level, study.random_numbers == "common")
    study = adapt_study(study, scenarios, file_columns)
    folder = Path(out if out is not None else tempfile.mkdtemp(prefix="calibrant-"))
    with study.source.locating(), open_store(folder) as store:
        manifest = store_imported(store, study, scenarios, _command(file, folder, file_columns, study))
        return finish(store, manifest, report)


def _command(
    file: str | PathLike[str] | pd.DataFrame, folder: Path, file_columns: FileColumns, study: Study
) -> str:
    """The command line that makes the same summaries, for the manifest."""
    name = "estimates.csv" if isinstance(file, pd.DataFrame) else Path(file).name
    options = [*file_columns.options(), ("level", study.level)]
    if study.source.path or study.combine or study.require:
        options.append(("study", (study.source.path or Path("study.yaml")).name))
    words = [
        word for key, value in [("out", folder.name or "."), *options] for word in (f"--{key}", str(value))
    ]
    return shlex.join(["calibrant", "summarize", name, *words])
