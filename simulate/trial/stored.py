"""Fits that were made before, as a method: a changed threshold needs no new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...models.batch import Batch
from ...results.fits import Fits
from ...study.language.functions import Array
from ...study.stages import StageKey
from ..plan import Method, Request, Traits
from .loop import fit_stage


@dataclass(frozen=True)
class StoredFits(Method):
    """`kept` holds for some stages the ascending numbers of some replicates, and their fits there.

    Any other fit is made by `method`.
    """

    method: Method
    kept: Mapping[StageKey, tuple[Array, Fits]]

    def traits(self, engine: str) -> Traits:
        return replace(self.method.traits(engine), complete=True)

    def fit(self, data: Batch, request: Request) -> Fits:
        if request.stage.key not in self.kept:
            return self._fit_anew(data, request)
        replicates, stored = self.kept[request.stage.key]
        is_stored = np.isin(data.replicates, replicates)
        reused = stored.take(replicates.searchsorted(data.replicates[is_stored]))
        if is_stored.all():
            return reused
        fits = Fits.of(len(data))
        fits.put(np.flatnonzero(is_stored), reused)
        fits.put(np.flatnonzero(~is_stored), self._fit_anew(data.take(~is_stored), request))
        return fits

    def _fit_anew(self, data: Batch, request: Request) -> Fits:
        return fit_stage(request.plan, replace(request.analysis, method=self.method), request.stage, data)
