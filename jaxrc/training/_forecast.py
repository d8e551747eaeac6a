"""Closed-loop forecasting."""

import functools
from typing import Any

import numpy as np

from .._checks import as_size
from .._memory import require_memory
from .._padding import namespace, to_device
from .._programs import is_direct
from ..core import (
    AbstractSystem,
    Dataset,
    as_batch,
    as_loop,
    check_closable,
    check_forecast,
    check_history,
    check_system,
    forecast_after,
    forecasts,
    is_listed,
    positions_in,
    system_dtype,
)
from ._fused import check_fusable, fused_forecast


def forecast(
    model: AbstractSystem, history: Any, steps: int, *, known: Any = None, fused: bool = False
) -> Any:
    """Continue a series by feeding a one-step forecaster its own outputs.

    Args:
        model: A system whose inputs are its outputs, followed by any known channels. If it has
            names, each output is fed to the input of its name.
        history: `(time, input_size)`, the past of both. It drives the model from its initial state.
            Several histories come as a stack `(batch, time, input_size)`, or as a list of arrays of
            any lengths.
        steps: How many rows to forecast. Row 0 follows the last row of `history`.
        known: `(steps, input_size - output_size)`, the future of the known channels. Its row k
            belongs to the same instant as output row k, and the two produce row k + 1. Several
            histories need a stack or a list, with one for each. If it and `history` are dated
            frames, the rows of the forecast's dates are taken.
        fused: Run the history and the forecast inside a kernel of our own, which spares a GPU its
            launches for each step. It takes a small fitted ESN, full or reduced, with a linear
            readout. A CPU only interprets the kernel. Derivatives come from the ordinary scan.

    Returns:
        `(steps, output_size)` for one history, `(batch, steps, output_size)` for a stack, and a
        list of `(steps, output_size)` arrays for a list. A direct call warns if the forecast
        diverges, or if the history is too short for the model to forget its initial state.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> wave = np.sin(0.3 * np.arange(300))
        >>> reservoir = jaxrc.ESN(1, 50, key=jax.random.key(0))
        >>> model = jaxrc.fit(reservoir, wave[:-1], wave[1:], washout=50, readout=jaxrc.Ridge(1e-2))
        >>> jaxrc.forecast(model, wave, 20).shape
        (20, 1)
        >>> [future.shape for future in jaxrc.forecast(model, [wave[:100], wave[:250]], 5)]
        [(5, 1), (5, 1)]
    """
    check_system("model", model)
    if fused:
        check_fusable(model)
    check_closable(model)
    steps = as_size("steps", steps)
    listed = is_listed("history", history) and not _is_list_of_rows(model, history)
    histories = as_batch("history", history) if listed or getattr(history, "ndim", 0) == 3 else None
    count = 1 if histories is None else len(histories)
    require_memory(
        2 * steps * count * model.output_size * system_dtype(model).itemsize,
        f"A forecast of {steps:,} steps",
        "lower `steps`",
    )
    if histories is None:
        past, future = as_loop(model, history, steps, known)
        if fused:
            check_history(model, past)
            result = fused_forecast(model, past, future)
        else:
            inspect = functools.partial(check_history, model, past)
            result = forecast_after(model, past, future, inspect)
        check_forecast(model, past, result)
        return result if fused else to_device(result)

    # Frames keep their names and dates until `as_loop` has seen them.
    histories = history if listed else histories
    given = [None] * count if known is None else as_batch("known", known)
    futures: Any = known if is_listed("known", known) else given
    if len(futures) != len(histories):
        raise ValueError(
            f"`history` holds {len(histories)} series and `known` {len(futures)}, expected as "
            "many. A stack is (batch, steps, channels), and a ragged batch is a list of arrays."
        )
    loops = [as_loop(model, histories[i], steps, futures[i], f"[{i}]") for i in range(len(futures))]
    xp = namespace(model, loops)
    if fused:
        result = xp.stack([xp.asarray(fused_forecast(model, *loop)) for loop in loops])
    else:
        pasts, futures = zip(*loops, strict=True)
        lengths = np.array([len(past) for past in pasts])
        data = Dataset(xp.concatenate(pasts), position=positions_in(lengths))
        result = forecasts(model, data, np.cumsum(lengths) - 1, xp.stack(futures))
    check_history(model, min((past for past, _ in loops), key=len))
    if is_direct():
        any(check_forecast(model, past, own) for (past, _), own in zip(loops, result, strict=True))
    return [to_device(own) for own in result] if listed else to_device(result)


def _is_list_of_rows(model: AbstractSystem, history: Any) -> bool:
    """Whether a list of arrays is the rows of one history."""
    return all(np.shape(row) == (model.input_size,) for row in history)
