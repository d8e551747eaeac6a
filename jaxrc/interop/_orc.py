"""The forecasters of OpenReservoirComputing."""

from typing import Any

import numpy as np
import scipy
from jax.typing import DTypeLike

from .._checks import as_real, require_host
from ..core import AbstractSystem
from ..families import ESN, Chain, Model, Parallel, Squares
from ..linalg import Dense, FixedDegree, as_operator
from ._foreign import as_model, choose_dtype, class_path, from_entries, linear_map, starting_at

_QUADRATIC = "orc.readouts.ParallelQuadraticReadout"
_ENSEMBLE = "orc.forecaster.models.EnsembleESNForecaster"
_DRIVER = ("orc.drivers.ParallelESNDriver",)
_PARTS = {
    "orc.forecaster.models.ESNForecaster": {
        "embedding": ("orc.embeddings.ParallelLinearEmbedding",),
        "driver": _DRIVER,
        "readout": ("orc.readouts.ParallelLinearReadout", _QUADRATIC),
    },
    _ENSEMBLE: {
        "embedding": ("orc.embeddings.EnsembleLinearEmbedding",),
        "driver": _DRIVER,
        "readout": ("orc.readouts.EnsembleLinearReadout",),
    },
}


def from_orc(model: Any, *, state: Any = None, dtype: DTypeLike | None = None) -> Model:
    """The model whose outputs are `model`'s readout of the states that `model.force` gives.

    Args:
        model: A trained `ESNForecaster` or `EnsembleESNForecaster` of `orc.forecaster`.
        state: Where every run starts, `(chunks, res_dim)`, such as the last of the states that
            training returns. `None` is zero.
        dtype: float32 or float64; `None` follows JAX's default, and warns if that rounds weights.
    """
    _check(model, state)
    embedding, driver = model.embedding, model.driver
    win, wout = np.array(embedding.win), np.array(model.readout.wout)
    dtype, (chunks, size, _) = choose_dtype(dtype, [win, wout]), win.shape
    state = np.zeros((chunks, size)) if state is None else np.asarray(as_real("state", state))
    if state.shape != (chunks, size):
        raise ValueError(
            f"`state` has shape {state.shape}, expected {(chunks, size)}; of the states that "
            "training or `force` returns, pass the last."
        )
    entries = zip(np.asarray(driver.wr.data), np.asarray(driver.wr.indices), strict=True)
    blocks = [from_entries(*pair, (size, size)) for pair in entries]

    def network(A: Any, B: np.ndarray, x0: Any) -> AbstractSystem:
        esn = ESN.from_weights(A, B, driver.bias, leak=driver.leak, dtype=dtype)
        esn = starting_at(esn, x0 if state.any() else None, dtype)
        quadratic = class_path(model.readout) == _QUADRATIC
        return Chain(esn, Squares(size, alternate=True)) if quadratic else esn

    if class_path(model) == _ENSEMBLE:
        # Members that share their input are one network, which `reduce` can then shrink.
        reservoir = network(scipy.sparse.block_diag(blocks), np.vstack([*win]), state)
        return as_model(reservoir, linear_map(np.hstack([*wout]).T / chunks, 0, dtype), dtype)
    readouts = [linear_map(weights.T, 0, dtype) for weights in wout]
    if chunks == 1:
        # The window of a single chunk wraps around, and reads some channels twice.
        sites = (np.arange(win.shape[2]) - embedding.locality) % embedding.in_dim
        B = win[0] @ np.eye(embedding.in_dim)[sites]
        return as_model(network(blocks[0], B, state), readouts[0], dtype)
    groups = list(map(network, _padded_alike(blocks, dtype), win, state))
    reservoir = Parallel(groups, chunks, overlap=embedding.locality)
    return as_model(reservoir, Parallel(readouts, chunks, overlap=0), dtype)


def _check(model: Any, state: Any) -> None:
    if (parts := _PARTS.get(class_path(model))) is None:
        raise TypeError(
            f"`model` cannot be converted, since jaxrc has no counterpart of {class_path(model)}. "
            "It takes an ESNForecaster or an EnsembleESNForecaster of orc, and no subclass of "
            "them. Of the pair that training returns, pass the first."
        )
    for name, known in parts.items():
        if (held := class_path(getattr(model, name))) not in known:
            raise TypeError(
                f"`model` cannot be converted, since its {name} is a {held}, expected "
                f"{' or '.join(known)}."
            )
    require_host("from_orc", "", model, state)
    embedding = model.embedding
    if model.driver.mode != "discrete":
        raise ValueError(
            f"`model` cannot be converted, since its driver has mode={model.driver.mode!r}, "
            'expected "discrete".'
        )
    if not getattr(embedding, "periodic", True):
        raise ValueError(
            "`model` cannot be converted, since it has `periodic=False`, with which orc overwrites "
            "inputs at the ends of the field, even at `locality=0`. Train it with `periodic=True`."
        )
    if getattr(embedding, "locality", 0) > embedding.in_dim:
        raise ValueError(
            f"`model` cannot be converted, since its `locality` of {embedding.locality} is more "
            f"than its {embedding.in_dim} channels, and orc wraps a window around only once."
        )
    if not np.any(model.readout.wout):
        raise ValueError(
            "`model` is not trained: its readout is zero. Pass the model that training returns, "
            "as in `model, states = train_ESNForecaster(model, series)`."
        )


def _padded_alike(blocks: list[Any], dtype: np.dtype) -> list[Any]:
    """Operators of one form and degree, as the groups of a `Parallel` need."""
    whole, size = as_operator("wr", scipy.sparse.vstack(blocks), dtype), blocks[0].shape[0]
    parts = [slice(first, first + size) for first in range(0, whole.shape[0], size)]
    if isinstance(whole, FixedDegree):
        return [FixedDegree(whole.indices[:, rows], whole.values[:, rows], size) for rows in parts]
    return [Dense(whole.as_matrix()[rows]) for rows in parts]
