"""Linear and state-affine systems of known order, and plain NumPy oracles for them."""

import numpy as np
import scipy.linalg


def stable(rng, size, radius=0.9):
    A = rng.normal(size=(size, size))
    return A * radius / np.abs(np.linalg.eigvals(A)).max() if size else A


def dense(rng, size, inputs=1, outputs=1, radius=0.9):
    """A, B and C of a random system."""
    shapes = (size, inputs), (outputs, size)
    return stable(rng, size, radius), *(rng.normal(size=shape) for shape in shapes)


def basis(rng, size, condition=100):
    left, right = (np.linalg.qr(rng.normal(size=(size, size)))[0] for _ in range(2))
    return left * np.geomspace(1, condition, size) @ right


def hankel_values(A, B, C, steps=600):
    """From the explicit reachability and observability matrices."""
    reach, observe = [B], [C]
    for _ in range(steps):
        reach.append(A @ reach[-1])
        observe.append(observe[-1] @ A)
    factors = (np.linalg.qr(m, mode="r") for m in (np.vstack(observe), np.hstack(reach).T))
    return np.linalg.svdvals(next(factors) @ next(factors).T)


def minimal(rng, order, inputs=1, outputs=1, least=1e-8):
    """A random system whose Hankel values all exceed `least` of the largest."""
    while True:
        matrices = dense(rng, order, inputs, outputs)
        values = hankel_values(*matrices)
        if values[-1] > least * values[0]:
            return matrices


def kalman(rng, core, size, condition=100):
    """`core` inside a four-block Kalman form of `size` states, in a random basis.

    The blocks are: reachable only, both (the core), neither, and observable only.
    """
    order, inputs, outputs = len(core[0]), core[1].shape[1], len(core[2])
    only, neither, seen = map(len, np.array_split(np.arange(size - order), 3))
    blocks = np.split(np.arange(size), np.cumsum([only, order, neither]))
    A = scipy.linalg.block_diag(stable(rng, only), core[0], stable(rng, neither), stable(rng, seen))
    for i, j in [(0, 1), (0, 2), (0, 3), (1, 3), (2, 3)]:
        A[np.ix_(blocks[i], blocks[j])] = (
            rng.normal(size=(len(blocks[i]), len(blocks[j]))) / size**0.5
        )
    B = np.vstack([rng.normal(size=(only, inputs)), core[1], np.zeros((neither + seen, inputs))])
    C = np.zeros((outputs, size))
    C[:, blocks[1]], C[:, blocks[3]] = core[2], rng.normal(size=(outputs, seen))
    T = basis(rng, size, condition)
    return T @ A @ np.linalg.inv(T), T @ B, C @ np.linalg.inv(T)


def partly_reachable(rng, size, reachable, inputs=1, condition=10):
    """A and B whose reachable subspace has the given dimension, and a basis of it."""
    A = scipy.linalg.block_diag(stable(rng, reachable), stable(rng, size - reachable))
    A[:reachable, reachable:] = rng.normal(size=(reachable, size - reachable)) / size**0.5
    B = np.vstack([rng.normal(size=(reachable, inputs)), np.zeros((size - reachable, inputs))])
    T = basis(rng, size, condition)
    return T @ A @ np.linalg.inv(T), T @ B, T[:, :reachable]


def markov(A, B, C, length):
    """C Aᵏ B for k from 0."""
    return np.array([C @ np.linalg.matrix_power(A, k) @ B for k in range(length)])


def linear_outputs(A, B, C, D, inputs, bias=0.0, reads="current"):
    state, rows = np.zeros(len(A)), []
    if np.any(bias):
        state = np.linalg.solve(np.eye(len(A)) - A, bias)
    for u in inputs:
        before, state = state, A @ state + B @ u + bias
        rows.append(C @ (state if reads == "current" else before) + D @ u)
    return np.array(rows)


def gains(A, B, C, frequencies):
    """C (zI - A)⁻¹ B on the unit circle, through the eigenvalues."""
    values, vectors = np.linalg.eig(A)
    poles = 1 / (np.exp(1j * frequencies)[:, None] - values)
    return (C @ vectors * poles[:, None]) @ np.linalg.solve(vectors, B)


def affine(rng, order, size, terms=3):
    """A, b and C of a state-affine system of one input, with `order` states that matter."""
    hidden = (size - order) // 2
    A = rng.normal(size=(terms, size, size))
    # Reachable only, then the core, then observable only.
    A[:, hidden:, :hidden] = A[:, hidden + order :, : hidden + order] = 0
    A *= 0.9 / np.linalg.norm(A, 2, axis=(1, 2)).sum()
    rest, pushes, C = (rng.normal(size=s) for s in (size, (terms, size), (2, size)))
    pushes[0], pushes[:, hidden + order :], C[:, :hidden] = 0, 0, 0
    b = pushes - A @ rest
    b[0] += rest
    T = basis(rng, size, 10)
    return T @ A @ np.linalg.inv(T), b @ T.T, C @ np.linalg.inv(T)


def affine_outputs(A, b, C, powers, inputs):
    state, rows = np.linalg.solve(np.eye(A.shape[1]) - A[0], b[0]), []
    for u in inputs:
        state = np.prod(u ** np.array(powers), axis=1) @ (A @ state + b)
        rows.append(C @ state)
    return np.array(rows)
