"""Echo state networks."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import (
    as_bounded,
    as_dtype,
    as_key,
    as_nonnegative,
    as_real,
    as_scales,
    as_size,
    as_vector,
)
from ..core import AbstractSystem, Traits, as_built_in, as_step_input, assemble, recast
from ..kernels import Network, as_network
from ..linalg import (
    AbstractOperator,
    Dense,
    Matrix,
    as_operator,
    multiply,
    per_row,
    random_weights,
    require_input_memory,
    require_operator_memory,
    wrap,
)
from ..weights import dense_input, random
from ._linear_core import split_activation

Activation = Callable[[Array], Array]


class ESN(AbstractSystem):
    """An echo state network, whose output is its state:

        x' = (1 - leak) x + leak (E activation(A x + B u + bias) + e)

    `E`, `e` and the initial state `x0` are `None` (the identity, zero and zero) until the network
    is reduced. The activation of a reduced network may leave its first neurons linear, as many as
    `activation.linear` says.

    Args:
        input_size: Channels of the input.
        size: Neurons.
        key: Draws the weights; one key gives the same network in both precisions.
        spectral_radius: Largest absolute eigenvalue of `A`. Larger values give longer memory.
        leak: In (0, 1], one number or one for each neuron; 1 is no leak.
        input_scale: `B` is uniform between minus and plus this: one number, or one per channel.
        bias_scale: `bias` is uniform between minus and plus this.
        degree: Links into each neuron; `size` or more gives a full matrix.
        activation: A function that acts on each entry by itself.
        weights: Draws `A`, as `weights(size, key=, spectral_radius=, dtype=)`, such as
            `jaxrc.weights.orthogonal`. `None` gives `degree` normal entries in each row.
        input_weights: Draws `B`, as `input_weights(size, input_size, key=, scale=, dtype=)`, such
            as `jaxrc.weights.block_input`. `B` is an operator if the result is not dense.
        dtype: float32 or float64; `None` follows JAX's default.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> reservoir = jaxrc.ESN(1, 50, leak=0.5, key=jax.random.key(0))
        >>> reservoir(np.sin(np.arange(200))).shape
        (200, 50)
    """

    A: AbstractOperator
    B: Matrix
    bias: Float[Array, " neurons"]
    leak: Float[Array, "*states"]
    E: Float[Array, "states neurons"] | None
    e: Float[Array, " states"] | None
    x0: Float[Array, " states"] | None
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        spectral_radius: Any = 0.9,
        leak: Any = 1.0,
        input_scale: Any = 0.5,
        bias_scale: Any = 0.5,
        degree: int = 10,
        activation: Activation = jnp.tanh,
        weights: Callable[..., Any] | None = None,
        input_weights: Callable[..., Any] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype = as_dtype(dtype)
        size, degree = as_size("size", size), as_size("degree", degree)
        key, input_size = as_key(key), as_size("input_size", input_size)
        self.leak = _as_leak(leak, size, dtype)
        self.activation = as_activation(activation)
        scales = (
            as_nonnegative("spectral_radius", spectral_radius, dtype),
            as_scales("input_scale", input_scale, input_size, dtype),
            as_nonnegative("bias_scale", bias_scale, dtype),
        )
        if weights is None and input_weights is None:
            require_operator_memory(size, degree, dtype)
            require_input_memory(size, input_size)
            self.A, self.B, self.bias = random_weights(key, input_size, size, degree, *scales)
        else:
            if weights is not None and degree != 10:
                raise ValueError(
                    f"`degree` is {degree}, but `weights` decides the links; pass a function such "
                    f"as functools.partial(jaxrc.weights.random, degree={degree})."
                )
            weights = functools.partial(random, degree=degree) if weights is None else weights
            reading = dense_input if input_weights is None else input_weights
            self.A, self.B, self.bias = _drawn_by(weights, reading, key, input_size, size, *scales)
        self.E = self.e = self.x0 = None

    @staticmethod
    def from_weights(
        A: Any,
        B: Any,
        bias: Any,
        *,
        leak: Any = 1.0,
        activation: Activation = jnp.tanh,
        dtype: DTypeLike | None = None,
    ) -> "ESN":
        """A network with the given weights.

        `A` is `(size, size)` and `B` is `(size, input_size)`; each is an array, a SciPy sparse
        matrix or an operator. `bias` and `leak` are one number, or one per neuron.
        """
        dtype = as_dtype(dtype)
        A, B = as_operator("A", A, dtype), as_operator("B", B, dtype).as_matrix()
        size = A.shape[0]
        if A.shape != (size, size) or size < 1:
            raise ValueError(f"`A` has shape {A.shape}, expected (size, size), at least (1, 1).")
        if len(B) != size or B.shape[1] < 1:
            raise ValueError(
                f"`B` has shape {B.shape}, expected ({size}, input_size) to match `A`."
            )
        bias = as_vector("bias", bias, size, dtype)
        return assemble_esn(A, B, bias, _as_leak(leak, size, dtype), as_activation(activation))

    @property
    def size(self) -> int:
        """How many neurons a step evaluates."""
        return self.A.shape[0]

    @property
    def input_size(self) -> int:
        return self.B.shape[-1]

    @property
    def output_size(self) -> int:
        return self.A.shape[1]

    def init_state(self) -> Float[Array, " states"]:
        return jnp.zeros(self.output_size, self.bias.dtype) if self.x0 is None else self.x0

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "states *lanes"]]:
        u = as_step_input(self, state, u)
        preactivation = self.A.mv(state) + wrap(self.B).mv(u) + per_row(self.bias, u)
        state = esn_update(state, preactivation, self.leak, self.activation, self.E, self.e)
        return state, state

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.bias.shape[:-1],
            settings=("leak",),
            rounding_gain=lambda: jnp.max(1 / (self.leak * (2 - self.leak))),
            step_lanes=lambda x, u: self.step(x, u),
            linear=self.activation is jax.nn.identity,
            normal_form=lambda: recast(ESN, self),
            network=lambda: _as_network(as_built_in(recast(ESN, self))),
        )


def _as_network(esn: ESN) -> Network | None:
    return as_network(
        esn.A, esn.B, esn.bias, esn.leak, *split_activation(esn.activation), esn.E, esn.e
    )


def esn_update(
    state: Float[Array, "states *lanes"],
    preactivation: Float[Array, "neurons *lanes"],
    leak: Float[Array, "..."],
    activation: Activation,
    E: Float[Array, "states neurons"] | None = None,
    e: Float[Array, " states"] | None = None,
) -> Float[Array, "states *lanes"]:
    """An ESN's next state, (1 - leak) x + leak (E activation(A x + B u + bias) + e).

    `preactivation` is A x + B u + bias. The axes of `leak` are the leading ones of `state`.
    """
    update = activation(preactivation)
    if E is not None:
        update = multiply(E, update)
    if e is not None:
        update = update + per_row(e, update)
    leak = per_row(leak, state)
    return (1 - leak) * state + leak * update


def assemble_esn(
    A: AbstractOperator,
    B: Matrix,
    bias: Array,
    leak: Array,
    activation: Activation,
    E: Array | None = None,
    e: Array | None = None,
    x0: Array | None = None,
) -> ESN:
    """A network from its fields, unchecked."""
    return assemble(ESN, A=A, B=B, bias=bias, leak=leak, E=E, e=e, x0=x0, activation=activation)


def _drawn_by(
    weights: Any,
    input_weights: Any,
    key: PRNGKeyArray,
    input_size: int,
    size: int,
    radius: Array,
    input_scale: Array,
    bias_scale: Array,
) -> tuple[AbstractOperator, Matrix, Float[Array, " neurons"]]:
    """A, B and the bias, from the user's choice of functions."""
    keys, dtype = jax.random.split(key, 3), radius.dtype

    def draw(name: str, function: Any, columns: int, *sizes: int, **options: Any) -> Any:
        if not callable(function):
            raise TypeError(
                f"`{name}` must be a function, as in jaxrc.weights, but is a "
                f"{type(function).__name__}; pass matrices to ESN.from_weights."
            )
        matrix = as_operator(name, function(*sizes, dtype=dtype, **options), dtype)
        if matrix.shape != (size, columns):
            raise ValueError(f"`{name}` gave shape {matrix.shape}, expected {(size, columns)}.")
        return matrix

    A = draw("weights", weights, size, size, key=keys[0], spectral_radius=radius)
    B = draw(
        "input_weights", input_weights, input_size, size, input_size, key=keys[1], scale=input_scale
    )
    bias = dense_input(size, 1, key=keys[2], scale=bias_scale, dtype=dtype).as_matrix()[:, 0]
    return A, B.matrix if isinstance(B, Dense) else B, bias


def _as_leak(leak: Any, size: int, dtype: DTypeLike) -> Float[Array, "*states"]:
    leak = as_real("leak", leak)
    if leak.shape not in ((), (size,)):
        raise ValueError(f"`leak` has shape {leak.shape}, expected one number or ({size},).")
    return as_bounded("leak", leak, dtype, lambda a: (a > 0) & (a <= 1), "in (0, 1]")


def as_activation(activation: Activation) -> Activation:
    """`activation`, if it is a function."""
    if not callable(activation):
        raise TypeError(
            f"`activation` must be a function, such as jnp.tanh, but is {activation!r}."
        )
    return activation
