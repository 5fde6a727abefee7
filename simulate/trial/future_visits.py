"""The visits still to come of someone who has already been seen at some."""

from collections.abc import Mapping

import numpy as np

from ...study.language.correlation import as_matrix
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call
from ...study.language.functions import Array


def given_seen_visits(distribution: Call, values: Mapping[str, Array], drawn: Array, seen: Array) -> Array:
    """Turn draws y* from a `multi_normal` into draws given the visits `seen`, which is blank at the others.

    With s the visits that were seen, y* + Σ[:, s] Σ[s, s]⁻¹ (y - y*)[s] has the conditional distribution.
    """
    visits, is_seen = drawn.shape[-1], ~np.isnan(seen)
    is_partial = is_seen.any(axis=-1) & ~is_seen.all(axis=-1)
    sd, correlation = (evaluate(argument, values) for argument in distribution.args[1:])
    sd = np.broadcast_to(sd, drawn.shape)[is_partial]
    correlation = np.broadcast_to(correlation, (*drawn.shape[:2], correlation.shape[-1]))[is_partial]
    matrix, is_seen = as_matrix(np, correlation, correlation.shape[-1], visits), is_seen[is_partial]

    of_those_seen = np.where(is_seen[:, :, None] & is_seen[:, None, :], matrix, np.eye(visits))
    surprise = np.where(is_seen, (seen[is_partial] - drawn[is_partial]) / sd, 0.0)
    conditional = drawn.copy()
    conditional[is_partial] += sd * (matrix @ np.linalg.solve(of_those_seen, surprise[..., None]))[..., 0]
    return conditional
