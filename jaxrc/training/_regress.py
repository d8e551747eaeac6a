"""The streaming core of `fit`: run the reservoir block by block, and feed an estimator."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import is_traced
from .._status import Status
from ..readouts import AbstractEstimator
from ..systems import AbstractSystem, State, drive
from ..systems._lanes import interleave
from ..systems._scan import settle_state

_BLOCK_BYTES = 2**27


class _Restarting(AbstractSystem):
    """A system that returns to its initial state where an extra, last input channel is set.

    Many series then run as one, which is cut into lanes like any other and needs no padding.
    """

    system: AbstractSystem

    @property
    def input_size(self) -> int:
        return self.system.input_size + 1

    @property
    def output_size(self) -> int:
        return self.system.output_size

    def init_state(self) -> State:
        return self.system.init_state()

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        state = jax.tree.map(lambda a, x: jnp.where(u[-1] > 0, a, x), self.init_state(), state)
        return self.system.step(state, u[:-1])

    def _step_lanes(self, state: State, u: Array) -> tuple[State, Array]:
        def restart(first: Array, x: Array) -> Array:
            flag = jnp.broadcast_to(u[-1] > 0, x.shape)
            return jnp.where(flag, jnp.asarray(first)[..., None], x)

        return self.system._step_lanes(jax.tree.map(restart, self.init_state(), state), u[:-1])


def regress(
    reservoir: AbstractSystem,
    inputs: Float[Array, "rows inputs"],
    targets: Float[Array, "rows outputs"],
    weight: Float[Array, " rows"],
    estimator: AbstractEstimator,
    key: PRNGKeyArray,
    index: Int[Array, " rows"] | None = None,
) -> tuple[AbstractSystem, Int[Array, ""]]:
    """A readout from the reservoir's outputs to the targets, and a status. Nothing is checked.

    `index` is each row's position in its series, where several are laid end to end.
    """
    problem = (reservoir, inputs, targets, weight, index, key)
    readout, status = _stream(estimator, *problem)
    fallback = estimator.fallback()
    if fallback is None:
        return readout, status
    if is_traced(status):
        return _retry((readout, status), fallback, problem)
    # Deciding here spares most fits the fallback's compilation.
    return _stream(fallback, *problem) if int(status) == Status.SOLVE_FAILED else (readout, status)


@eqx.filter_jit
def _retry(first: Any, fallback: AbstractEstimator, problem: Any) -> Any:
    failed = first[1] == Status.SOLVE_FAILED

    def again() -> Any:
        return jax.tree.map(
            lambda a, b: jnp.where(failed, a, b), _stream(fallback, *problem), first
        )

    # One decision for a whole batch, since a batched `cond` would always run both branches.
    return lax.cond(unvmap_any(failed), again, lambda: first)


@eqx.filter_jit
def _stream(
    estimator: AbstractEstimator,
    reservoir: AbstractSystem,
    inputs: Array,
    targets: Array,
    weight: Array,
    index: Array | None,
    key: PRNGKeyArray,
) -> tuple[AbstractSystem, Int[Array, ""]]:
    rows, features, dtype = len(inputs), reservoir.output_size, targets.dtype
    rounding = reservoir._rounding_gain()
    if index is None:
        index = jnp.arange(rows, dtype=jnp.int32)
    else:
        reservoir = _Restarting(reservoir)
        inputs = jnp.concatenate([inputs, (index == 0)[:, None].astype(inputs.dtype)], 1)
    blocks = -(-rows // max(4096, _BLOCK_BYTES // (max(features, 1) * dtype.itemsize)))
    size = -(-rows // blocks)

    def in_blocks(a: Array) -> Array:
        return jnp.concatenate([a, a[: blocks * size - rows]]).reshape(blocks, size, *a.shape[1:])

    def consume(carry: Any, block: tuple[Array, ...]) -> tuple[Any, None]:
        state, sums, finite = carry
        state, x = drive(reservoir, state, block[0], interleaved=True)
        y, w, t = map(interleave, block[1:])
        finite &= jnp.all(jnp.isfinite(x) | (w[None] == 0))
        return (state, estimator.update(sums, x.T.astype(dtype), y.T, w, t), finite), None

    start = (
        settle_state(reservoir, reservoir.init_state(), inputs[0]),
        estimator.init(features, targets.shape[1], rows=rows, dtype=dtype, key=key),
        jnp.array(True),
    )
    weight = jnp.pad(weight.astype(dtype), (0, blocks * size - rows)).reshape(blocks, size)
    data = (in_blocks(inputs), in_blocks(targets), weight, in_blocks(index))
    if blocks == 1:
        (_, sums, finite), _ = consume(start, tuple(a[0] for a in data))
    else:
        consume = jax.checkpoint(consume, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
        (_, sums, finite), _ = lax.scan(consume, start, data)
    readout, status = estimator.finish(sums, rounding)
    status = jnp.where(finite, status, Status.NONFINITE_STATES)
    return readout, jnp.where(jnp.any(weight > 0), status, Status.NO_ROWS).astype(jnp.int32)
