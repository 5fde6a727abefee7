"""The last steps of `run` and of `summarize`, which need none of the engines."""

from ..reports.notebook import Results
from ..results.manifest import Manifest, read_manifest
from ..results.summary import write_summaries
from ..simulate.running.store import Store


def finish(store: Store, manifest: Manifest, report: bool) -> Results:
    """Summarise the stored rows, and write the appendix if a `report` is wanted."""
    with store.finishing(manifest) as staging:
        write_summaries(store.folder, manifest, into=staging)
    results = Results(store.folder, read_manifest(store.folder))
    if report:
        from ..reports.render import write_appendix  # matplotlib is needed only here

        write_appendix(results, repair=True)
        store.drop_superseded_page()
    return results
