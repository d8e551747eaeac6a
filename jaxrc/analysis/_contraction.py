"""Proved bounds on the factor by which a step brings any two states together.

For a network the difference of two runs obeys d' = (I - L) d + L E D A d, where L holds the leaks
and D the activation's slopes. If E D A has a norm of at most g, then the step has one of at most
max(1 - L + L g). That holds in any weighted maximum norm row by row, and in any weighted 2-norm,
reweighted by L^(-1/2), by Cauchy-Schwarz.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..core import AbstractSystem, ModuleReadout, normal_form, parts_of, traits
from ..families import (
    ES2N,
    ESN,
    BarronReservoir,
    Chain,
    Concat,
    ContinuousESN,
    LinearSystem,
    Model,
    Noisy,
    Parallel,
    VolterraKernel,
    split_activation,
)
from ..linalg import (
    AbstractOperator,
    Banded,
    BlockDiagonal,
    Cycle,
    Dense,
    Diagonal,
    FixedDegree,
    Scaled,
    Shift,
    Transposed,
    as_dense,
    is_large,
    safe_norm,
    singular_values,
    wrap,
)
from ._stability import radius_of

Bound = Float[Array, ""] | float

_ITERATIONS = 200
_SLOPES: tuple[tuple[Callable[..., Any], float], ...] = (
    (jnp.tanh, 1),
    (jnp.sin, 1),
    (jnp.cos, 1),
    (jax.nn.elu, 1),
    (jax.nn.gelu, 1.13),
    (jax.nn.hard_tanh, 1),
    (jax.nn.identity, 1),
    (jax.nn.leaky_relu, 1),
    (jax.nn.relu, 1),
    (jax.nn.sigmoid, 0.25),
    (jax.nn.silu, 1.1),
    (jax.nn.soft_sign, 1),
    (jax.nn.softplus, 1),
)


def contraction(system: AbstractSystem, reach: float = 0.0) -> Bound:
    """The bound, or infinity where none is known.

    `reach` bounds the size of inputs that come from another part. The user's own are taken to be
    within `input_bound`.
    """
    if not system.state_size:
        return 0.0
    if _steps_as(system, Model):
        return contraction(system.reservoir, reach and math.inf)  # pyright: ignore
    for kind, bound in _RULES.items():
        if _steps_as(system, kind):
            return bound(system, reach)
    if (own := traits(system).contraction) is None:
        form = normal_form(system)
        return math.inf if form is None else contraction(form, reach)
    if reach > (getattr(system, "input_bound", None) or math.inf):
        return math.inf
    return own()


def _steps_as(system: AbstractSystem, kind: Any) -> bool:
    """What is proved for a class does not hold for a subclass with another step."""
    return isinstance(system, kind) and type(system).step is kind.step


def _network(esn: ESN, _: float) -> Bound:
    return jnp.max(1 - esn.leak + esn.leak * _gain(esn))


def _edge(system: ES2N, _: float) -> Bound:
    """In the plain 2-norm, since a scaling of the neurons would stretch the rotation."""
    gain = _slope(system.network) * _two_norm(system.network.A)
    bound = (1 - system.proximity) * _two_norm(system.rotation) + system.proximity * gain
    return jnp.where(jnp.isnan(bound), jnp.inf, bound)


def _flow(system: ContinuousESN, _: float) -> Bound:
    """Over one unit of time: the limit of many steps with a small leak."""
    return jnp.max(jnp.exp((_gain(system.network) - 1) / system.time_constant))


def _linear(system: LinearSystem, _: float) -> Bound:
    if is_large(system.A) and wrap(system.A)._known_radius() is None:
        return _scaled_norm(wrap(system.A))
    return radius_of(system.A)


def _chain(chain: Chain, reach: float) -> Bound:
    """The derivative is block triangular, so the slowest part sets the rate."""
    stateful = [i for i, part in enumerate(chain.systems) if part.state_size]
    # Across a jump, states that merge can go on handing different inputs to a later part.
    if not all(map(_is_lipschitz, chain.systems[stateful[0] : stateful[-1]])):
        return math.inf
    bounds, before = [], None
    for part, copies in chain._reached():
        if len(copies) == part.input_size:
            bounds.append(contraction(part, reach))
        else:
            bounds.append(contraction(part, 1.0 if _is_squashed(before) else math.inf))
        before = part
    return functools.reduce(jnp.maximum, bounds)


def _is_lipschitz(system: AbstractSystem) -> bool:
    """Whether every map inside is known to have a finite slope on bounded sets."""
    if type(system).step.__module__.split(".")[0] != "jaxrc" or isinstance(system, ModuleReadout):
        return False
    if hasattr(system, "activation") and _slope(system) == math.inf:
        return False
    return all(map(_is_lipschitz, parts_of(system)))


def _is_squashed(system: Any) -> bool:
    """Whether the outputs stay within ±1."""
    plain = _steps_as(system, ESN) and system.E is None and system.e is None
    return plain and system.activation is jnp.tanh


def _parallel(system: Parallel, reach: float) -> Bound:
    if not system.stacked:
        return contraction(system.local, reach)
    return system._each(lambda local: jnp.asarray(contraction(local, reach))).max()


_RULES: dict[type, Callable[[Any, float], Bound]] = {
    ESN: _network,
    ES2N: _edge,
    ContinuousESN: _flow,
    LinearSystem: _linear,
    Chain: _chain,
    Parallel: _parallel,
    Concat: lambda s, r: functools.reduce(jnp.maximum, (contraction(p, r) for p in s.systems)),
    BarronReservoir: lambda s, r: contraction(s.network, r),
    Noisy: lambda s, r: contraction(s.system, r),
    VolterraKernel: lambda s, _: s.decay**2 / (1 - s.gain**2),
}


def _slope(system: Any) -> float:
    linear, activation = split_activation(system.activation)
    return max(next((slope for f, slope in _SLOPES if f is activation), math.inf), min(linear, 1))


def _gain(esn: ESN) -> Bound:
    """A bound on E D A for all slopes D, in one norm."""
    if (slope := _slope(esn)) == math.inf:
        return math.inf
    if esn.E is None:
        return slope * _scaled_norm(esn.A)
    if not esn.size:
        return 0.0
    # D commutes with a scaling of the neurons, so each may be as strong going in as coming out.
    A, E = as_dense(esn.A), esn.E
    into, out = lax.stop_gradient((safe_norm(A, 1), safe_norm(E, 0)))
    used = (into > 0) & (out > 0)
    scale = jnp.sqrt(jnp.where(used, into, 1)) / jnp.sqrt(jnp.where(used, out, 1))
    even = _norm(E * (used * scale)[None]) * _norm(A * (used / scale)[:, None])
    return slope * jnp.minimum(_norm(E) * _norm(A), even)


def _scaled_norm(A: AbstractOperator) -> Bound:
    """The least of some norms of S A S⁻¹, for diagonal S. Any S gives a true bound."""
    if type(A) in (Diagonal, Cycle, Shift):
        # With one entry in each row and column, scaling brings the norm down to the radius.
        return radius_of(A)
    if is_large(A):
        return _by_rows(_absolute(A)) if _is_plain(A) else math.inf
    matrix = as_dense(A)
    squares = lax.stop_gradient(matrix / jnp.maximum(jnp.abs(matrix).max(), _tiny(matrix))) ** 2
    # These weights make each row of S A S⁻¹ about as long as its column.
    left, right = jax.vmap(lambda m: _leading_vector(Dense(m)))(jnp.stack([squares.T, squares]))
    scale = left**0.25 / right**0.25
    norms = jax.vmap(_norm)(jnp.stack([matrix, scale[:, None] * matrix / scale[None]]))
    return jnp.minimum(norms.min(), _by_rows(Dense(jnp.abs(matrix))))


def _two_norm(A: AbstractOperator) -> Bound:
    """Exact, or for a large operator at most the geometric mean of its 1-norm and maximum norm."""
    if not is_large(A):
        return _norm(as_dense(A))
    if not _is_plain(A):
        return math.inf
    positive, ones = _absolute(A), jnp.ones(A.shape[0], A.dtype)
    return jnp.sqrt(positive.mv(ones).max() * positive.transpose().mv(ones).max())


def _by_rows(positive: AbstractOperator) -> Float[Array, ""]:
    """A weighted maximum norm, which tends to the spectral radius of `positive` from above."""
    weights = _leading_vector(lax.stop_gradient(positive))
    return jnp.max(positive.mv(weights) / weights)


def _leading_vector(positive: AbstractOperator) -> Float[Array, " size"]:
    """Near the leading eigenvector of a matrix without negative entries, and nowhere zero."""

    def iterate(_: Any, vector: Array) -> Array:
        image = positive.mv(vector)
        # Keeping some of the old vector damps the turning of a periodic graph.
        vector = vector + image / jnp.maximum(image.max(), _tiny(vector))
        return jnp.maximum(vector / vector.max(), _tiny(vector) ** 0.5)

    return lax.fori_loop(0, _ITERATIONS, iterate, jnp.ones(positive.shape[0], positive.dtype))


def _is_plain(A: AbstractOperator) -> bool:
    """Whether the entries are sums of products of the arrays that the operator holds."""
    if type(A) in (Scaled, Transposed):
        return _is_plain(A.operator)  # pyright: ignore[reportAttributeAccessIssue]
    return type(A) in (Banded, BlockDiagonal, Cycle, Dense, Diagonal, FixedDegree, Shift)


def _absolute(A: AbstractOperator) -> AbstractOperator:
    return jax.tree.map(lambda a: jnp.abs(a) if eqx.is_inexact_array(a) else a, A)


def _norm(matrix: Float[Array, "rows columns"]) -> Float[Array, ""]:
    finite = jnp.isfinite(matrix).all()
    return jnp.where(finite, singular_values(jnp.where(finite, matrix, 0)).max(initial=0), jnp.inf)


def _tiny(array: Array) -> float:
    return float(jnp.finfo(array.dtype).tiny)
