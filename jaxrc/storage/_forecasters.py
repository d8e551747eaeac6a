"""What a forecaster in a file must satisfy. Its arrays bound every size that it works with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..auto import Direct, Forecaster, Loop
from ..families import ESN, Model
from ._static import check_static, require, require_names


def check_forecaster(model: Forecaster, check_system: Callable[[Any], None]) -> None:
    """Raise `ValueError` unless the parts of a forecaster fit each other."""
    check_static(model)
    channels, known = np.size(model._lowest), np.size(model._known_moments) // 2
    shapes = {"_spread": (model.horizon, channels), "_known_moments": (2, known)}
    _check_arrays(model, _quantiles=(64,), **shapes)
    valid = isinstance(model._lowest, np.ndarray) and np.isin(model._lowest, (0, -np.inf)).all()
    require(valid and model._lowest.ndim == 1 and channels > 0, model, "_lowest", "0 or -inf")
    require(type(model._freedom) is float and model._freedom >= 1, model, "_freedom", "at least 1")
    for field in ("_step", "series_name"):
        require(isinstance(getattr(model, field), str | None), model, field, "a string")
    require_names(model, names=channels, known_names=known)
    kinds = set(map(type, model._members)) if type(model._members) is tuple else set()
    require(bool(kinds) and kinds <= {Direct, Loop}, model, "_members", "a tuple of forecasts")
    for member in model._members:
        if isinstance(member, Loop):
            _check_arrays(member, **dict.fromkeys(["shift", "scale", "low", "high"], (channels,)))
            require(type(member.model) is Model, member, "model", "a Model")
            check_system(member.model)
            sizes = member.model.input_size, member.model.output_size
            require(sizes == (channels + known, channels), member, "model", "of these channels")
            continue
        check_static(member)
        require(member.known_lags <= member.lags, member, "known_lags", "at most its `lags`")
        require(member.degree in (1, 2), member, "degree", "1 or 2")
        require(member.base in Direct.BASES, member, "base", f"one of {Direct.BASES}")
        group = channels if member.joint else 1
        if (reservoir := member.reservoir) is not None:
            require(type(reservoir) is ESN, member, "reservoir", "an ESN")
            check_system(reservoir)
            valid = reservoir.input_size == Direct.SIGNALS * group
            require(valid, member, "reservoir", "of these channels")
        given = [name for name in ("floor", "scale") if getattr(member, name) is not None]
        _check_arrays(member, **dict.fromkeys(given, (channels,)))
        if member.lags or member.weights is not None:
            width = member.width(channels, known, model.horizon)
            regimes = 1 if member.thresholds is None else np.size(member.thresholds) + 1
            _check_arrays(member, weights=(regimes, width, group * model.horizon))
        if member.thresholds is not None:
            _check_arrays(member, thresholds=(np.size(member.thresholds),))
            require(not member.joint, member, "joint", "false, since it has regimes")


def _check_arrays(part: Any, **shapes: tuple[int, ...]) -> None:
    for field, shape in shapes.items():
        array = getattr(part, field)
        valid = isinstance(array, np.ndarray) and array.shape == shape and array.dtype.kind == "f"
        require(valid and np.isfinite(array).all(), part, field, f"finite, of shape {shape}")
