"""Each observation's log likelihood at each draw of a `model:`, as leave-one-out cross-validation needs.

The compiled model gives only the sum, so it is loaded once for each observation, with all the others at a
weight of 0. The terms are thus those of the very density that was sampled, times any `weight=`.
"""

from dataclasses import replace

import numpy as np

from ..study.language.expression import Call, Name, Number
from ..study.language.functions import Array
from ..study.language.shapes import ValueShape
from ..study.program import Likelihood, Program
from .batch import Batch
from .compiled.calls import densities
from .compiled.target import ProgramTarget


def observations_of(likelihood: Likelihood, data_set: Batch) -> Array:
    """The positions of the participants that have any weight in a likelihood, or of its fixed values.

    A participant's repeated measures count as one observation, so it is the participant that is left out.
    """
    weight = data_set.evaluate(likelihood.weight or Number(1))[0]
    if likelihood.axes.rows:
        return np.flatnonzero(data_set.mask[0, :, 0] & (weight > 0).any(axis=1))
    return np.flatnonzero(np.broadcast_to(weight[0] > 0, likelihood.axes.size or 1))


def pointwise_log_likelihood(program: Program, position: int, data_set: Batch, points: Array) -> Array:
    """log f(y_i | draw) under the likelihood at this `position`, with shape `(draw, observation)`.

    `points` holds the draws on the sampler's unconstrained scale, as `(draw, parameter)`.
    """
    likelihood = program.likelihoods[position]
    by_participant = likelihood.axes.rows
    chosen = "chosen observation"  # no name in a study has a space
    lines = [
        replace(
            line,
            weight=Call("*", (line.weight or Number(1), Name(chosen) if line is likelihood else Number(0))),
        )
        for line in program.likelihoods
    ]
    shape = ValueShape(rows=True) if by_participant else likelihood.axes
    target = ProgramTarget(replace(program, likelihoods=lines, inputs=program.inputs | {chosen: shape}))

    if by_participant:
        positions = np.arange(data_set.mask.shape[1]).reshape(1, -1, 1)
    else:
        positions = np.arange(likelihood.axes.size or 1).reshape(1, 1, -1)
    observations = observations_of(likelihood, data_set)
    terms = np.empty((len(points), len(observations)))
    for column, observation in enumerate(observations):
        values = {**data_set.values, chosen: (positions == observation).astype(float)}
        loaded = target.load(replace(data_set, values=values), 0)
        terms[:, column] = densities(loaded.without_priors(), points)[0]
    return terms
