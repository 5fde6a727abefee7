"""An analysis with no model, whose rules read only the data. It estimates nothing."""

from dataclasses import dataclass

from ...models.batch import Batch
from ...results.fits import Fits
from ...study.analysis import ResolvedAnalysis
from ...study.schema import Study
from ..plan import Method, Request, Traits


@dataclass(frozen=True)
class DataOnly(Method):
    """There is nothing to fit, so no fit fails. A summary that does not exist leaves its rule unknown."""

    def traits(self, engine: str) -> Traits:
        return Traits(kind="data", estimator="none", large_n=0, deterministic=True, examines_data=False)

    def fit(self, data: Batch, request: Request) -> Fits:
        return Fits.of(len(data), engine=request.analysis.engine)


def plan_data_only(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of an analysis with no model, its engine, and the reason for that engine."""
    return DataOnly(), "none", "its rules read only the data"
