"""The system that takes the same step as each of ReservoirPy's nodes."""

import sys
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy

from .._text import label
from ..core import AbstractSystem
from ..families import ES2N, ESN, NVAR, RandomFeatures
from ._foreign import class_path, linear_map, on_host, starting_at

_SHARED = ("tanh", "sigmoid", "relu", "softplus", "identity")
_JAX_ONLY = ("elu", "gelu", "hard_tanh", "leaky_relu", "silu", "soft_sign")
# For each module, its functions that act on each entry by itself, and what `save` knows them as.
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "reservoirpy.activationsfunc": {name: getattr(jax.nn, name) for name in _SHARED},
    "reservoirpy.jax.activationsfunc": {"identity": jax.nn.identity},
    "jax.nn": {name: getattr(jax.nn, name) for name in _SHARED + _JAX_ONLY},
    "jax.numpy": {"sin": jnp.sin, "cos": jnp.cos},
    "numpy": {"tanh": jnp.tanh, "sin": jnp.sin, "cos": jnp.cos},
    "scipy.special": {"expit": jax.nn.sigmoid},
}


def kind_of(thing: Any) -> str:
    """The path of its class, which is the same for both back ends."""
    return class_path(thing).replace("reservoirpy.jax.", "reservoirpy.", 1)


def describe(node: Any) -> str:
    """Such as "Ridge" or "Ridge 'readout'"."""
    name = getattr(node, "name", None)
    return type(node).__name__ + ("" if name is None else f" {name!r:.60}")


def check_node(node: Any) -> None:
    """Raise unless the node has a counterpart here, and has its weights."""
    if (kind := kind_of(node)) not in _CONVERTERS:
        known = ", ".join(path.rpartition(".")[2] for path in _CONVERTERS)
        raise TypeError(
            f"`model` cannot be converted, since jaxrc has no counterpart of {class_path(node)}. "
            f"It takes these nodes of ReservoirPy 0.4, alone or in a Model or an ESN, and no "
            f"subclass of them: {known}."
        )
    if _CONVERTERS[kind] is _readout:
        weights = node.Wout, node.bias
        if any(w is None or callable(w) for w in weights) or not any(map(_any, weights)):
            raise ValueError(
                f"The {describe(node)} of `model` is not trained; call `model.fit(x, y)` first."
            )
    elif not getattr(node, "initialized", False):
        raise ValueError(
            f"The {describe(node)} of `model` is not initialised, so it has no weights or sizes "
            "yet; fit or run `model` first, or call `model.initialize(x)`."
        )


def convert_node(node: Any, reset: bool, dtype: np.dtype) -> AbstractSystem | None:
    """A checked node as a system, or `None` for one that passes its input on."""
    converter = _CONVERTERS[kind_of(node)]
    state = {name: part for name, part in node.state.items() if not reset and np.any(part)}
    try:
        return converter and converter(node, state, dtype)
    except ValueError as error:
        raise ValueError(f"The {describe(node)} of `model` cannot be converted: {error}") from None


def _any(weights: Any) -> bool:
    return bool(_dense(weights).any())


def _dense(weights: Any) -> np.ndarray:
    weights = on_host(weights)
    return weights.toarray() if scipy.sparse.issparse(weights) else weights


def _one_if_equal(values: Any) -> np.ndarray:
    """Equal leaks become one, for which `reduce` selects neurons."""
    values = _dense(values)
    return values.flat[0] if (values == values.flat[0]).all() else values


def _activation(function: Any) -> Any:
    for module, functions in _ACTIVATIONS.items():
        for name, ours in functions.items():
            if getattr(sys.modules.get(module), name, None) is function:
                return ours
    raise ValueError(
        f"its activation is {label(function):.80}, which is not one of ReservoirPy's "
        f"{', '.join(_SHARED)}. For another that acts on each entry by itself, pass its JAX "
        "version and the weights to jaxrc.ESN.from_weights."
    )


def _network(node: Any, state: dict, dtype: np.dtype, A: Any, B: Any, bias: Any, leak: Any) -> ESN:
    activation = _activation(node.activation)
    bias, leak = _one_if_equal(bias), _one_if_equal(leak)
    network = ESN.from_weights(A, B, bias, leak=leak, activation=activation, dtype=dtype)
    return starting_at(network, state.get("out"), dtype)


def _reservoir(node: Any, state: dict, dtype: np.dtype) -> ESN:
    return _network(node, state, dtype, on_host(node.W), _dense(node.Win), node.bias, node.lr)


def _scaled_rows(factors: Any, node: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """The node's W, Win and bias, with each neuron's row multiplied by its factor."""
    factors = np.broadcast_to(np.asarray(factors, np.float64), node.units)
    rows = scipy.sparse.diags_array(factors)
    return rows @ on_host(node.W), rows @ _dense(node.Win), factors * _dense(node.bias)


def _local_plasticity(node: Any, state: dict, dtype: np.dtype) -> ESN:
    # Its leak lies inside the activation, and so is part of the weights.
    A, B, bias = _scaled_rows(node.lr, node)
    kept = scipy.sparse.diags_array(np.ones(node.units) - node.lr)
    return _network(node, state, dtype, A + kept, B, bias, 1)


def _intrinsic_plasticity(node: Any, state: dict, dtype: np.dtype) -> ESN:
    if (leaks := np.unique(node.lr)).tolist() != [1]:
        raise ValueError(
            f"its `lr` is {leaks[leaks != 1][0]:g}, and it leaks before its activation, as no "
            "system of jaxrc does. Only `lr=1` is the same network."
        )
    A, B, bias = _scaled_rows(node.a, node)
    return _network(node, state, dtype, A, B, bias + _dense(node.b), 1)


def _es2n(node: Any, state: dict, dtype: np.dtype) -> ES2N:
    if np.ndim(proximity := _one_if_equal(node.proximity)):
        raise ValueError("its `proximity` differs between neurons, and jaxrc's ES2N has only one.")
    system = ES2N.from_weights(
        on_host(node.W),
        _dense(node.Win),
        _one_if_equal(node.bias),
        on_host(node.O),
        proximity=proximity,
        activation=_activation(node.activation),
        dtype=dtype,
    )
    network = starting_at(system.network, state.get("out"), dtype)
    return eqx.tree_at(lambda s: s.network, system, network)


def _nvar(node: Any, state: dict, dtype: np.dtype) -> NVAR:
    system = NVAR(node.input_dim, node.delay, degree=node.order, stride=node.strides, dtype=dtype)
    # Its store ends in rows that are never read again.
    rows = state["store"][: (node.delay - 1) * node.strides] if "store" in state else None
    return eqx.tree_at(lambda s: s.line, system, starting_at(system.line, rows, dtype))


def _readout(node: Any, state: dict, dtype: np.dtype) -> AbstractSystem:
    return linear_map(_dense(node.Wout), _dense(node.bias), dtype, getattr(node, "ridge", 0))


def _entrywise(node: Any, state: dict, dtype: np.dtype) -> RandomFeatures:
    identity = np.eye(node.input_dim)
    return RandomFeatures.from_weights(identity, 0, activation=_activation(node.f), dtype=dtype)


_CONVERTERS: dict[str, Callable[[Any, dict, np.dtype], AbstractSystem] | None] = {
    f"reservoirpy.nodes.{path}": converter
    for path, converter in {
        "reservoir.Reservoir": _reservoir,
        "hag_reservoir.HAGReservoir": _reservoir,
        "local_plasticity_reservoir.LocalPlasticityReservoir": _local_plasticity,
        "intrinsic_plasticity.IPReservoir": _intrinsic_plasticity,
        "es2n.ES2N": _es2n,
        "nvar.NVAR": _nvar,
        "ridge.Ridge": _readout,
        "rls.RLS": _readout,
        "lms.LMS": _readout,
        "activations.Tanh": _entrywise,
        "activations.Sigmoid": _entrywise,
        "activations.ReLU": _entrywise,
        "activations.Softplus": _entrywise,
        "activations.Identity": None,
        "io.Input": None,
        "io.Output": None,
    }.items()
}
