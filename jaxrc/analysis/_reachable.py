"""The reachable subspace in exact arithmetic, told from rounding by a perturbed twin.

The rank of a Gramian will not do: a reachable direction may hold less variance than rounding.
So every quantity that is zero for an unreachable direction is computed twice, for the system and
for a twin whose entries are moved by many roundings. A quantity that the twin shares is real, one
that is tiny and differs is zero, and any other leaves the answer in doubt.
"""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Inexact

_AGREEMENT = 1e-2


class Reachable(NamedTuple):
    """A basis in the system's coordinates, and A and B in that basis."""

    basis: Float[np.ndarray, "states reachable"]
    A: Float[np.ndarray, "reachable reachable"]
    B: Float[np.ndarray, "reachable inputs"]
    certain: bool


Pair = tuple[Inexact[np.ndarray, "states states"], Inexact[np.ndarray, "states inputs"]]


def find_reachable(A: np.ndarray, B: np.ndarray, spread: Float[np.ndarray, " states"]) -> Reachable:
    """`spread` is how far inputs move each state; it sets the units that the tests work in."""
    move = max(4 * float(np.finfo(A.dtype).eps), 32 * len(A) ** 0.5 * np.finfo(float).eps)
    A, B, spread = (np.asarray(a, np.float64) for a in (A, B, spread))
    linked = np.asarray(B.any(1))
    while (more := A[:, linked].any(1) & ~linked).any():
        linked |= more
    if not linked.any():
        return Reachable(np.zeros((len(A), 0)), A[:0, :0], B[:0], True)

    # Summing sizes keeps a state whose inputs cancel from being scaled up to its rounding.
    units = (np.abs(A) * spread).max(1) + np.abs(B).max(1)
    units = np.where(units > 0, units, units[units > 0].min())[linked, None]
    A, B = A[linked][:, linked] * (units.T / units), B[linked] / units
    channels = np.linalg.norm(B, axis=0)
    pair = A / (np.linalg.norm(A, 2) or 1), B / np.where(channels > 0, channels, 1)
    signs = np.random.default_rng(0)
    twin = tuple(m * (1 + move * signs.choice([-1, 1], m.shape)) for m in pair)

    # Arnoldi's basis carries the error of what it drops, so it goes first only if that is slight.
    attempts = []
    for method, tiny in ((_by_krylov, 100 * move), (_by_modes, move**0.5), (_by_krylov, move**0.5)):
        attempts.append(method(pair, (twin[0], twin[1]), _Judge(move, tiny)))
        if attempts[-1][1]:
            break
    basis, certain = attempts[-1] if attempts[-1][1] else attempts[1]
    embedded = np.zeros((len(linked), basis.shape[1]))
    embedded[linked] = units * basis
    return Reachable(embedded, basis.T @ A @ basis, basis.T @ B, certain)


class _Judge(NamedTuple):
    move: float
    """How far the twin's entries are moved, relative to their size."""
    tiny: float
    """The most that rounding may be taken to explain."""

    def __call__(self, size: float, twin: float) -> tuple[bool, bool]:
        """Whether a quantity is above zero, and whether that is certain."""
        if abs(size - twin) < _AGREEMENT * size and size > self.move / 100:
            return True, True
        if size <= self.tiny and (size < twin / 2 or size <= self.move):
            return False, True
        return size > twin / 2, False


def _by_krylov(pair: Pair, twin: Pair, judge: _Judge) -> tuple[np.ndarray, bool]:
    """Arnoldi's iteration. It settles repeated and defective eigenvalues, and most full cases."""
    size = len(pair[0])
    bases = [np.zeros((size, size), A.dtype) for A, _ in (pair, twin)]
    queue, found, certain = list(zip(pair[1].T, twin[1].T, strict=True)), 0, True
    while queue and found < size:
        fresh = []
        for rows, vector in zip(bases, queue.pop(0), strict=True):
            for _ in range(2):
                vector = vector - (rows[:found] @ vector.conj()).conj() @ rows[:found]
            fresh.append(vector)
        lengths = [float(np.linalg.norm(vector)) for vector in fresh]
        real, sure = judge(lengths[0], lengths[1])
        certain &= sure
        if real:
            for rows, vector, length in zip(bases, fresh, lengths, strict=True):
                rows[found] = vector / (length or 1)
            queue.append((pair[0] @ bases[0][found], twin[0] @ bases[1][found]))
            found += 1
    return bases[0][:found].T, certain


def _by_modes(pair: Pair, twin: Pair, judge: _Judge) -> tuple[np.ndarray, bool]:
    """A mode is reachable if B has a component on its left eigenvector.

    Eigenvalues that rounding cannot tell apart form a cluster, which Arnoldi's iteration settles.
    """
    (values, left), (moved, twin_left) = (np.linalg.eig(A.T) for A, _ in (pair, twin))
    distance = np.abs(values[:, None] - moved)
    blur = 10 * distance.min(1) + judge.move
    close = np.abs(values[:, None] - values) <= blur[:, None] + blur
    count, cluster = scipy.sparse.csgraph.connected_components(close)
    partner, twin_cluster = distance.argmin(1), cluster[distance.argmin(0)]
    weights = np.linalg.norm(left.T @ pair[1], axis=1)
    twin_weights = np.linalg.norm(twin_left.T @ twin[1], axis=1)[partner]

    simple = np.flatnonzero(np.bincount(cluster)[cluster] == 1)
    verdicts = np.array([judge(weights[j], twin_weights[j]) for j in simple]).reshape(-1, 2)
    real, certain = verdicts[:, 0].astype(bool), bool(verdicts[:, 1].all())
    # Without a wide gap, more modes may be reachable below the rounding.
    certain &= weights[simple[real]].min(initial=1) > 1e2 * twin_weights[simple[~real]].max(
        initial=0
    )
    hidden = [_trailing(pair, values, np.isin(np.arange(len(values)), simple[~real]))[0]]
    for label in range(count):
        if np.sum(cluster == label) > 1:
            space, block = _trailing(pair, values, cluster == label)
            twin_block = _trailing(twin, moved, twin_cluster == label)[1]
            matched = block[0].shape == twin_block[0].shape
            inside, sure = _by_krylov(block, twin_block if matched else block, judge)
            hidden.append(space @ scipy.linalg.null_space(inside.conj().T))
            certain &= sure and matched
    unreachable = np.hstack(hidden)
    basis = np.linalg.svd(np.hstack([np.real(unreachable), np.imag(unreachable)]))[0]
    return basis[:, unreachable.shape[1] :], bool(certain)


def _trailing(pair: Pair, values: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, Pair]:
    """An orthonormal basis of the left invariant space of `values[chosen]`, and the pair on it."""
    triangle, basis, rest = scipy.linalg.schur(  # pyright: ignore[reportAssignmentType]
        pair[0].astype(complex), sort=lambda z: not chosen[np.abs(values - z).argmin()]
    )
    space = basis[:, rest:]
    return space, (triangle[rest:, rest:], space.conj().T @ pair[1])
