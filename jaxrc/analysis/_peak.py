"""The frequency at which a linear system's gain peaks, found on the host by level sets.

Bruinsma and Steinbuch, *A fast algorithm to compute the H∞-norm of a transfer function matrix*.
"""

from collections.abc import Callable

import numpy as np
import scipy
from jaxtyping import Float

_MOST_LEVELS = 30
_LIFT = 1e-7


def peak_frequency(*matrices: np.ndarray) -> Float[np.ndarray, ""]:
    """The peak of ‖D + C (zI - A)⁻¹ B‖₂ on the unit circle; NaN unless A is finite and stable."""
    A, B, C, D = (np.asarray(m, np.float64) for m in matrices)
    best = np.nan
    if all(np.isfinite(m).all() for m in (A, B, C, D)):
        best = _search(A, B, C, D) if len(A) else 0.0
    return np.asarray(best, matrices[0].dtype)


def _search(A: np.ndarray, B: np.ndarray, C: np.ndarray, D: np.ndarray) -> float:
    A, (scale, _) = scipy.linalg.matrix_balance(A, permute=False, separate=True)
    B, C = B / scale[:, None], C * scale
    triangle, basis = scipy.linalg.schur(A, output="complex")[:2]
    poles, right, left = np.diag(triangle), basis.conj().T @ B, C @ basis
    if np.abs(poles).max() >= 1:
        return np.nan

    def gain(frequency: float) -> float:
        shifted = np.exp(1j * frequency) * np.eye(len(A)) - triangle
        return np.linalg.norm(D + left @ scipy.linalg.solve_triangular(shifted, right), 2).item()

    # More points than the order cannot all be zeros of the response.
    best, level = _climb(gain, np.r_[np.linspace(0, np.pi, len(A) + 2), np.abs(np.angle(poles))])
    for _ in range(_MOST_LEVELS if level > 0 else 0):
        edges = np.unique(np.r_[0, np.pi, _crossings(A, B, C, D, level * (1 + _LIFT))])
        frequency, higher = _climb(gain, np.r_[edges, (edges[1:] + edges[:-1]) / 2])
        if higher <= level * (1 + _LIFT):
            return frequency if higher > level else best
        best, level = frequency, higher
    return best


def _climb(gain: Callable[[float], float], points: np.ndarray) -> tuple[float, float]:
    """The best of `points`, refined between its neighbours, and its gain."""
    points = np.unique(points)
    gains = np.array([gain(point) for point in points])
    top = int(gains.argmax())
    low, high = points[max(top - 1, 0)], points[min(top + 1, len(points) - 1)]
    found: scipy.optimize.OptimizeResult = scipy.optimize.minimize_scalar(  # pyright: ignore
        lambda t: -gain(low + t * (high - low)), bounds=(0, 1), options={"xatol": 1e-8}
    )
    if -found.fun > gains[top]:
        return low + found.x * (high - low), -found.fun
    return points[top], gains[top]


def _crossings(
    A: np.ndarray, B: np.ndarray, C: np.ndarray, D: np.ndarray, level: float
) -> np.ndarray:
    """Frequencies among which are all those where a singular value of the gain equals `level`.

    They belong to the imaginary eigenvalues of a Hamiltonian matrix of the continuous counterpart.
    All eigenvalues are taken, so no tolerance has to tell which are imaginary.
    """
    M = np.linalg.inv(np.eye(len(A)) + A)
    A, D = M @ (A - np.eye(len(A))), (D - C @ M @ B) / level
    B, C = np.sqrt(2 / level) * M @ B, np.sqrt(2 / level) * C @ M
    R = np.linalg.inv(np.eye(D.shape[1]) - D.T @ D)
    F, seen = A + B @ R @ D.T @ C, D.T @ C
    hamiltonian = np.block([[F, B @ R @ B.T], [-C.T @ C - seen.T @ R @ seen, -F.T]])
    return 2 * np.arctan(np.abs(np.linalg.eigvals(hamiltonian).imag))
