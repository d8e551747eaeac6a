"""The derivative of one member's score in its traced hyperparameters."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .. import metrics
from .._checks import as_dtype
from .._programs import program
from .._status import Status
from ._members import Chosen
from ._program import Batch, Job
from ._scoring import lost_time_and_margin
from ._study import Study


def score_gradient(study: Study, penalty: float, score: float) -> Float[np.ndarray, " floats"]:
    """For a study of one member, whose score at this penalty is known.

    A valid time is a count, and has no derivative. The logarithm of the forecasts' error over half
    of that time stands in.
    """
    group, blueprint, _, job = study.parts[0]
    if job.evaluation.metric is lost_time_and_margin:
        early = job.evaluation.shortened(_log_error, 1 << max(int(-score).bit_length() - 2, 1))
        job = dataclasses.replace(job, evaluation=early)
    floats: Any = {name: values.astype(as_dtype(None)) for name, values in group.floats.items()}
    values: Any = np.full((1, 1), penalty, blueprint.dtype)
    found, status = _gradient(job, study.keys, floats, values, False)
    if int(status) == Status.SOLVE_FAILED:
        found = _gradient(job, study.keys, floats, values, True)[0]
    return np.array([np.asarray(found[name], np.float64).item() for name in floats])


def _log_error(predictions: Array, targets: Array) -> Array:
    return jnp.log(metrics.rmse(predictions, targets))


@program
def _gradient(
    job: Job, keys: PRNGKeyArray, floats: dict[str, Array], penalties: Array, use_qr: bool
) -> tuple[dict[str, Array], Array]:
    def score(floats: dict[str, Array]) -> tuple[Array, Array]:
        first = jnp.zeros(1, jnp.int32)
        batch = Batch(keys, floats, first, penalties, Chosen(first, jnp.int32(1)))
        scores, status = job(batch, use_qr)
        return scores[0, 0], status[0, 0]

    # Forward mode holds no history, and there are few hyperparameters.
    return jax.jacfwd(score, has_aux=True)(floats)
