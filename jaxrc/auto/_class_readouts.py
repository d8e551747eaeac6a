"""Readouts that `auto.classifier` tries on a sample's features, each scored by leave-one-out."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._padding import to_device
from .._status import Status
from ..core import AbstractSystem, LinearReadout, Scaling, as_scaling
from ..families import Model, NearestNeighbor, RadialBasis
from ..readouts import kernel_spectrum, leave_one_out, unscaled

# Lower ones would fit the rounding of a kernel matrix that was summed in float32.
_PENALTIES = np.logspace(-4, 2, 13)

Features = Float[np.ndarray, "sequences size"]
Targets = Float[np.ndarray, "sequences classes"]
Batches = Iterable[tuple[Features, Targets]]


class Sample(NamedTuple):
    """The sequences that a readout may keep. The leading ones choose among readouts."""

    x: Features
    """After `scaling`."""
    y: Targets
    scaling: Scaling
    gram: Float[np.ndarray, "leading leading"]


class Tried(NamedTuple):
    scores: Float[np.ndarray, "leading classes"]
    """Of each leading sequence, when it is left out."""
    loss: float
    """Their mean squared error, if they estimate the one-hot rows."""
    penalty: float | None
    fit: Callable[[Batches | None], AbstractSystem]
    """The readout for the sample and these other sequences; with `None`, for the leading ones."""


def most_common(sample: Sample) -> Tried:
    """Each class scores its share."""
    y, zero = sample.y[: len(sample.gram)], np.zeros((sample.x.shape[1], sample.y.shape[1]))
    readout = unscaled(LinearReadout(zero, y.mean(0), 0.0), sample.scaling)  # pyright: ignore
    return Tried(np.broadcast_to(y.mean(0), y.shape), y.var(0).mean(), None, lambda _: readout)


def nearest_neighbor(sample: Sample) -> Tried:
    """Among the whole sample, by Euclidean distance."""
    distances, members = np.sqrt(_squared_distances(sample.gram)), sample.y > 0
    # A class's only sequence has no neighbour in it.
    np.fill_diagonal(distances, distances.max() * 1.001)
    scores = [-distances[:, own].min(1) for own in members[: len(distances)].T]

    def fit(_: Batches | None) -> AbstractSystem:
        nearest, size = NearestNeighbor(to_device(sample.x), to_device(members)), len(scores)
        unchanged = as_scaling(np.zeros(size), np.ones(size), sample.x.dtype)
        return Model(sample.scaling, nearest, unchanged, to_device(Status.SUCCESS, np.int32))

    # It must make fewer mistakes to win, unless no class has a second sequence to tell by.
    return Tried(np.stack(scores, 1), np.inf if len(scores) < len(distances) else 0, None, fit)


def kernel_ridge(sample: Sample, gaussian: bool = False) -> Tried:
    """With the linear kernel, or a Gaussian one as wide as the median distance."""
    leading, dtype = len(sample.gram), sample.x.dtype
    kernel, y, width = sample.gram, sample.y[:leading].astype(np.float64), 1.0
    if gaussian:
        squares = _squared_distances(sample.gram)
        width = float(np.median(squares[squares > 0])) if squares.any() else 1.0
        kernel = np.exp(-squares / width)
    values, vectors = kernel_spectrum(kernel)
    found = leave_one_out(values, vectors, y, np.ones(leading, bool), values.mean(), _PENALTIES)

    def fit(batches: Batches | None) -> AbstractSystem:
        centres, coefficients = sample.x[:leading], found.coefficients
        intercept = y.mean(0) - kernel.mean(0, dtype=np.float64) @ coefficients
        if batches is not None:
            centres, norms = sample.x, np.einsum("ij,ij->i", sample.x, sample.x)

            def similar(x: Features) -> np.ndarray:
                products = (x @ centres.T).astype(np.float64)
                if not gaussian:
                    return products
                return np.exp((2 * products - norms - np.einsum("ij,ij->i", x, x)[:, None]) / width)

            among, eps = similar(centres), float(np.finfo(dtype).eps)
            others = ((similar(sample.scaling.apply(x)), y) for x, y in batches)
            rows = itertools.chain([(among, sample.y)], others)
            coefficients, intercept = _nystrom(among, rows, found.penalty, eps)
        if not gaussian:
            weights = centres.T @ coefficients.astype(dtype)
            return unscaled(LinearReadout(weights, intercept, found.penalty), sample.scaling)  # pyright: ignore
        shift, scale = np.asarray(sample.scaling.shift), np.asarray(sample.scaling.scale)
        return Model(
            as_scaling(shift, scale * width**0.5, dtype),
            RadialBasis(to_device(centres / width**0.5, dtype)),
            LinearReadout(*(to_device(a, dtype) for a in (coefficients, intercept, found.penalty))),
            to_device(Status.SUCCESS, np.int32),
        )

    return Tried(
        found.predictions, np.mean((found.predictions - y) ** 2), float(found.penalty), fit
    )


def _nystrom(
    kernel: Float[np.ndarray, "centres centres"], rows: Batches, penalty: float, eps: float
) -> tuple[Float[np.ndarray, "centres classes"], Float[np.ndarray, " classes"]]:
    """Kernel ridge regression within the span of the centres, from each row's kernel values."""
    from scipy import linalg  # Only those who need it wait for its import.

    jitter = 4 * eps * np.trace(kernel) + np.finfo(float).tiny ** 0.5
    factor, origin = linalg.cholesky(kernel + jitter * np.eye(len(kernel))), kernel.mean(0)
    gram = cross = np.zeros(())
    for similar, y in rows:
        x = linalg.solve_triangular(factor, (similar - origin).T, trans=1, check_finite=False)
        x = np.vstack([np.ones(len(y)), x])
        gram, cross = gram + x @ x.T, cross + x @ y
    solution = np.linalg.solve(gram + penalty * np.diag(np.arange(len(gram)) > 0), cross)
    coefficients = linalg.solve_triangular(factor, solution[1:])
    return coefficients, solution[0] - origin @ coefficients


def _squared_distances(gram: np.ndarray) -> np.ndarray:
    norms = np.diagonal(gram).astype(np.float64)
    return np.maximum(norms + norms[:, None] - 2 * gram, 0)
