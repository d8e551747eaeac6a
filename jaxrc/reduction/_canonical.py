"""Exact reduction: the canonical form, and its balanced truncations."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._checks import USE_FLOAT64, as_scalar, as_size, is_traced, require_host, warn
from .._programs import program
from .._status import Status, has_failed
from ..analysis import (
    Exact,
    Factors,
    as_balanceable,
    evenly,
    factorize,
    hankel_values,
    powers_vanish,
)
from ..core import AbstractSystem
from ..families import LinearSystem, Model, linear_form
from ._restrict import restrict, restricted_transition
from ._result import Coordinates, Reduction
from ._subspaces import balanced_subspaces

# A Hankel value below this share of the largest may be lost to rounding without a warning.
_UNIMPORTANT = 1e-3


class Balanced(NamedTuple):
    """A system's leading balanced directions. Those that are only rounding are zero."""

    system: AbstractSystem
    view: Exact
    encoder: Float[Any, "states kept"]
    decoder: Float[Any, "states kept"]
    values: Float[Array, " states"]
    floor: Float[Array, ""]
    status: Int[Array, ""]

    @property
    def order(self) -> int:
        """How many values are above rounding."""
        return int(np.sum(np.asarray(self.values) > np.asarray(self.floor)))


def canonicalize(system: AbstractSystem, *, tolerance: ArrayLike | None = None) -> Reduction:
    """The smallest system with the same outputs: reachable states, less the unobservable ones.

    It runs on the host, since it finds a size. Channels count alike, whatever their units.

    Args:
        system: A `LinearSystem`, a `StateAffine`, or a `Model` fitted on either, which stays one.
            A `DelayLine`, `DiagonalReservoir` or `SigSAS` is first written as one of the two.
        tolerance: Also drop the states whose Hankel value is at most this share of the largest.
            `None` drops only those below rounding.

    Examples:
        >>> import numpy as np, jaxrc
        >>> unread = jaxrc.LinearSystem(np.diag([0.5, 0.2]), [[1.0], [1.0]], [[1.0, 0.0]])
        >>> jaxrc.canonicalize(unread).model.state_size
        1
    """
    require_host("canonicalize", "`balanced_truncation`", system, tolerance, jnp.zeros(1))
    if tolerance is not None:
        as_scalar("tolerance", tolerance, "float32", lambda x: (x >= 0) & (x < 1), "in [0, 1)")
    view = as_balanceable(system := linear_form(system))
    own = factorize(view)
    factors = evenly(view, own) if tolerance is None else own
    balanced = Balanced(system, view, *_balance(factors, len(factors.reach)))
    values = np.asarray(balanced.values)
    order = min(
        balanced.order,
        int(np.sum(values > float(np.asarray(tolerance or 0)) * values.max(initial=0))),
    )
    reduction, live = truncate(balanced, order)
    if live < order:
        reduction, _ = truncate(balanced, int(live))
    warn_of(reduction, order)
    if factors is own:
        return reduction
    return eqx.tree_at(lambda r: r.singular_values, reduction, hankel_values(own))


def balanced_truncation(system: AbstractSystem, order: int) -> Reduction:
    """The `order` states with the largest Hankel values, and a proved bound on the error.

    `.bound`, twice the sum of the other values, bounds the peak error of the frequency response.
    States beyond the numerical order come back as decoupled zeros.

    It works under `jit`, `vmap` and `grad`. Derivatives hold for the reduced system's outputs, the
    values and the bound, also if `system` is not minimal. There is none where the cut falls between
    equal values, which sets `Status.TIED_VALUES`. A cut among values of zero does so only while it
    is differentiated; the derivative is then that of the cut at the numerical order.

    Args:
        system: A `LinearSystem`, or a `Model` fitted on one, which stays one. A `DelayLine` or
            `DiagonalReservoir` is first written as a `LinearSystem`.
        order: From 0 to the number of states.

    Returns:
        A `Reduction`. A direct call raises if `system` is unstable or not finite. Under a
        transformation it cannot: `status` names the fault and the result holds NaN.

    Examples:
        >>> import numpy as np, jaxrc
        >>> system = jaxrc.LinearSystem(np.diag([0.9, 0.2]), [[1.0], [0.1]], [[1.0, 0.1]])
        >>> reduction = jaxrc.balanced_truncation(system, 1)
        >>> bool(jaxrc.peak_norm(system - reduction.model) <= 1.001 * reduction.bound < 0.05)
        True
    """
    system = linear_form(system)
    view, order = as_balanceable(system, affine=False), as_size("order", order, 0)
    if order > view.A.shape[0]:
        raise ValueError(f"`order` is {order}, but `system` has only {view.A.shape[0]} states.")
    balanced = Balanced(system, view, *_balance(factorize(view), order))
    reduction, _ = truncate(balanced, order)
    if not is_traced(reduction):
        warn_of(reduction, order)
    return reduction


def balance_fully(system: AbstractSystem, name: str = "system") -> Balanced:
    """Every balanced direction that the factors hold."""
    view = as_balanceable(system := linear_form(system), name)
    factors = factorize(view, name)
    return Balanced(system, view, *_balance(factors, len(factors.reach)))


@program
def _balance(factors: Factors, kept: int) -> tuple[Array, Array, Array, Array, Array]:
    reach, observe, floor, status = factors
    rows, size = reach.shape
    if size == 0:
        return reach, reach, reach.ravel(), floor, status
    encoder, decoder, values = balanced_subspaces(min(kept, rows), reach, observe, floor)
    return encoder, decoder, jnp.pad(values, (0, size - rows)), floor, status


@program
def truncate(balanced: Balanced, order: int) -> tuple[Reduction, Int[Array, ""]]:
    """The reduction to `order` states, and how many of those are not zeros."""
    system, view, encoder, decoder, values, floor, fault = balanced
    padding = ((0, 0), (0, max(order - encoder.shape[1], 0)))
    encoder, decoder = (jnp.pad(basis[:, :order], padding) for basis in (encoder, decoder))
    resolved = jnp.sum(values[:order] > floor)
    live = _stable_order(lax.stop_gradient(restricted_transition(view, encoder, decoder)), resolved)

    status = jnp.where(_is_tied(values, floor, order), Status.TIED_VALUES, Status.SUCCESS)
    status = jnp.where(_is_precision_limited(values, floor), Status.LOW_PRECISION, status)
    status = jnp.where(fault == Status.SUCCESS, status, fault)
    if isinstance(system, Model):
        inherited = (status == Status.SUCCESS) & (system.status == Status.LOW_PRECISION)
        inherited |= has_failed(system.status)
        model_status = jnp.where(inherited, system.status, status)
        status = jnp.where(has_failed(system.status), system.status, status)
    else:
        model_status = status

    fault_nan = jnp.where(fault == Status.SUCCESS, 0, jnp.nan).astype(values.dtype)
    kept = jnp.arange(len(values)) < live
    encoder, decoder = (jnp.where(kept[None, :order], b, 0) + fault_nan for b in (encoder, decoder))
    bound = 2 * jnp.sum(jnp.where(kept, 0, values)) + fault_nan
    model = restrict(system, encoder, decoder, model_status.astype(jnp.int32))
    reservoir: Any = system.reservoir if isinstance(system, Model) else system
    rest = reservoir._rest()
    reduction = Reduction(
        model,
        status.astype(jnp.int32),
        values + fault_nan,
        None,
        None,
        bound if isinstance(view, LinearSystem) else None,
        Coordinates(encoder, decoder, rest, rest),
    )
    return reduction, live


def restrict_to_leading(
    model: Model, reduction: Reduction, order: Int[Array, ""]
) -> AbstractSystem:
    """A truncation of `model` cut further, to a traced order. The later states are zero."""
    assert reduction._coordinates is not None
    encoder, decoder = reduction._coordinates[:2]
    live = _stable_order(restricted_transition(model.reservoir, encoder, decoder), order)
    kept = jnp.arange(encoder.shape[1])[None] < live
    return restrict(model, jnp.where(kept, encoder, 0), jnp.where(kept, decoder, 0), model.status)


def _stable_order(A: Float[Array, "kept kept"], most: Int[Array, ""]) -> Int[Array, ""]:
    """The largest leading block that is stable. Only rounding or a tie makes one that is not."""

    def unstable(order: Array) -> Bool[Array, ""]:
        kept = jnp.arange(len(A)) < order
        return ~powers_vanish(jnp.where(kept[:, None] & kept[None], A, 0))

    return lax.while_loop(unstable, lambda order: order - 1, most)


def _is_tied(values: Array, floor: Array, order: int) -> Bool[Array, ""]:
    if order == 0:
        return jnp.array(False)
    last = values[order - 1]
    among_zeros = (last <= floor) & (_differentiated(last) > 0)
    if order == len(values):
        return among_zeros
    return among_zeros | (
        (last > floor) & (last - values[order] <= jnp.minimum(floor, 1e-3 * last))
    )


@jax.custom_jvp
def _differentiated(x: Float[Array, ""]) -> Float[Array, ""]:
    """1 while `x` is being differentiated, and otherwise 0."""
    return jnp.zeros_like(x)


_differentiated.defjvp(lambda x, _: (jnp.ones_like(x[0]), jnp.zeros_like(x[0])))


def _is_precision_limited(values: Array, floor: Array) -> Bool[Array, ""]:
    """Whether a value under the floor is both clearly more than rounding and of some importance."""
    lost = jnp.where(values <= floor, values, 0).max(initial=0)
    return (lost > floor / 10) & (lost > _UNIMPORTANT * values.max(initial=0))


def warn_of(reduction: Reduction, order: int) -> None:
    """Warn of a status that leaves a working model."""
    if int(reduction.status) == Status.TIED_VALUES:
        warn(
            f"Hankel values {order} and {order + 1} are equal, so this truncation is one of many, "
            "and has no derivative. Choose an order at a gap."
        )
    elif int(reduction.status) == Status.LOW_PRECISION:
        single = reduction.singular_values.dtype == np.float32  # pyright: ignore
        warn(
            "Rounding hides states that matter, since the outputs are a small difference of large "
            "states; see `.singular_values`. Raise the penalty of the fit"
            + (f", or {USE_FLOAT64}." if single else ".")
        )
