"""All that the stress tests take from behind Calibrant's public interface."""

import ctypes
from unittest import mock

import numpy as np

from calibrant import cli
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.methods.engines import target_for
from calibrant.simulate.planning import make_plans
from calibrant.study.language.distributions import DISTRIBUTIONS

ALL_DISTRIBUTIONS = list(DISTRIBUTIONS)
CONTINUOUS_DISTRIBUTIONS = [name for name, row in DISTRIBUTIONS.items() if not row.support.discrete]


def command_line():
    """The `calibrant` program, without its changes to the settings of this process."""
    with mock.patch.object(cli, "_tune_process"):
        cli.main()


class FirstTrial:
    """The first replicate of a study's first scenario. Each value has the shape (participant, vector)."""

    def __init__(self, study):
        _, (self._plan, *_) = make_plans(study)
        self._block = as_observed(self._plan, first_replicates(self._plan, 1))
        self.columns = {
            name: np.broadcast_to(self._block.values[name][0], (self._block.n, value.shape[-1]))
            for name, value in self._block.values.items()
            if name in study["generate"]
        }

    def _analysed(self, analysis):
        return self._block.where(self._plan.analyses[analysis].resolved.spec.rows)

    def data(self, analysis):
        """The scenario's values, the parameters, and the columns of those whom the analysis keeps."""
        block = self._analysed(analysis)
        kept = np.broadcast_to(block.mask[0, :, 0], block.n)
        constants = {name: value[0] for name, value in block.values.items() if name not in block.columns}
        return constants | {name: column[kept] for name, column in self.columns.items()}

    def compiled_density(self, analysis):
        """The machine code that the samplers call, as a function of an unconstrained point; and its start."""
        loaded = target_for(self._plan.analyses[analysis]).load(self._analysed(analysis), 0)
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
        function = signature(loaded.density.address)

        def at(point):
            density, gradient = np.full(1, np.nan), np.full(len(point), np.nan)
            arrays = (point, gradient, density, loaded.table)
            function(len(point), *(array.ctypes.data for array in arrays))
            return float(density[0]), gradient

        return at, np.array(loaded.start)
