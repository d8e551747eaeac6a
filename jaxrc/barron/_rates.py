"""How the error of a Barron learner depends on its size and on the length of its data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._checks import as_real, require_host
from .._text import record

Numbers = Float[np.ndarray, "..."]


class Rates(NamedTuple):
    """Terms of an error, each up to an unknown constant. Their sum is not a bound."""

    target_memory: Numbers
    """decay^(states / inputs): the part of the target's past that the network cannot hold."""
    network_memory: Numbers
    """contraction^⌈states / inputs⌉: what the network keeps of inputs older than that."""
    sampling: Numbers
    """1 / √size: an expectation replaced by finitely many features."""
    estimation: Numbers | None
    """(radius √size √(log steps / steps))^½: weights learnt from one trajectory."""
    long_enough: Bool[np.ndarray, "..."] | None
    """Whether log steps < steps log(1 / max(contraction, dependence)), as `estimation` needs."""

    __repr__ = record


def rates(
    size: Any,
    *,
    input_size: Any,
    decay: Any,
    contraction: Any,
    states: Any = None,
    steps: Any = None,
    radius: Any = None,
    dependence: Any = 0.0,
) -> Rates:
    """The terms of the approximation rate and, given `steps` and `radius`, of the learning rate.

    Arguments are numbers, or arrays that broadcast together. Results are NumPy's, in float64.

    Args:
        size: Features.
        input_size: Channels of the input.
        decay: In [0, 1), and above the rate at which the target forgets.
        contraction: The norm of the network's `A`, in [0, 1).
        states: Of the network. `None` means `size`, the case that the theorems state.
        steps: Rows of training data.
        radius: The bound on the readout's norm, as in `ConstrainedLeastSquares`.
        dependence: In [0, 1): the rate at which the data forget, as in `weakly_dependent`.
    """
    given = size, input_size, decay, contraction, states, steps, radius, dependence
    require_host("rates", "", given)
    if (steps is None) != (radius is None):
        raise ValueError("The estimation term needs both `steps` and `radius`; one is missing.")
    size, input_size, states, decay, contraction, dependence, n, bound = _broadcast(
        size=_count("size", size),
        input_size=_count("input_size", input_size),
        states=_count("states", size if states is None else states),
        decay=_fraction("decay", decay),
        contraction=_fraction("contraction", contraction),
        dependence=_fraction("dependence", dependence),
        steps=_numbers("steps", 2 if steps is None else steps, lambda n: n >= 2, "at least 2"),
        radius=_numbers("radius", 1 if radius is None else radius, lambda r: r > 0, "positive"),
    )
    lags = states / input_size
    approximation = decay**lags, contraction ** np.ceil(lags), size**-0.5
    if steps is None:
        return Rates(*approximation, None, None)
    estimation = np.sqrt(bound * np.sqrt(size * np.log(n) / n))
    return Rates(*approximation, estimation, np.maximum(contraction, dependence) < n ** (-1 / n))


def static_bound(
    size: Any,
    *,
    moment: Any,
    input_norm: Any,
    density_ratio: Any = 1.0,
    lipschitz: Any = 1.0,
    at_zero: Any = 0.0,
) -> Numbers:
    """A bound on the error of `RandomFeatures` for a target H(u) = E[w activation(c · u + b)].

    Some readout has, at every input, a root mean square error over draws of the features of at most

        √(2 max(2 lipschitz², at_zero²) max(1, input_norm²) density_ratio moment / size).

    It says nothing of one draw, or of a readout fitted to data. Arguments broadcast together.

    Args:
        size: Features.
        moment: The target's E[w² (‖c‖² + b² + 1)].
        input_norm: The largest length of an input.
        density_ratio: The largest ratio of the target's density to that of the features.
        lipschitz: The activation's Lipschitz constant. This default and the next are ReLU's.
        at_zero: The activation's value at zero.
    """
    require_host("static_bound", "", size, moment, input_norm, density_ratio, lipschitz, at_zero)
    size, moment, input_norm, density_ratio, lipschitz, at_zero = _broadcast(
        size=_count("size", size),
        moment=_nonnegative("moment", moment),
        input_norm=_nonnegative("input_norm", input_norm),
        density_ratio=_numbers("density_ratio", density_ratio, lambda r: r >= 1, "at least 1"),
        lipschitz=_nonnegative("lipschitz", lipschitz),
        at_zero=_numbers("at_zero", at_zero, np.isfinite, "real"),
    )
    constant = 2 * np.maximum(2 * lipschitz**2, at_zero**2) * np.maximum(1, input_norm**2)
    return np.sqrt(constant * density_ratio * moment / size)


def _numbers(name: str, value: Any, valid: Callable[[Any], Any], expected: str) -> Numbers:
    numbers = np.asarray(as_real(name, value), np.float64)
    good = np.isfinite(numbers) & valid(numbers)
    if not good.all():
        raise ValueError(f"`{name}` must be finite and {expected}, but holds {numbers[~good][0]}.")
    return numbers


def _count(name: str, value: Any) -> Numbers:
    return _numbers(name, value, lambda x: x >= 1, "at least 1")


def _fraction(name: str, value: Any) -> Numbers:
    return _numbers(name, value, lambda x: (x >= 0) & (x < 1), "in [0, 1)")


def _nonnegative(name: str, value: Any) -> Numbers:
    return _numbers(name, value, lambda x: x >= 0, "not negative")


def _broadcast(**arrays: Numbers) -> tuple[Numbers, ...]:
    try:
        return tuple(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        shapes = ", ".join(f"`{name}` {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(f"These shapes do not broadcast together: {shapes}.") from None
