"""Bounded inputs that forget their past at a chosen rate."""

import math

import scipy
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_size
from .._padding import to_device
from ._host import as_fraction, as_length, generator


def weakly_dependent(
    length: int,
    channels: int = 1,
    *,
    decay: float = 0.5,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time channels"]:
    """A stationary series, uniform on [-1, 1], whose dependence on its past fades geometrically.

    Each channel is erf(g_t / √2), where g_t = decay g_{t-1} + √(1 - decay²) ξ_t, the ξ_t are
    independent standard normals, and g starts in its stationary law. That is a causal Bernoulli
    shift: drawing all but the last k of the ξ anew moves an entry by at most decay^k on average.
    `decay` is in [0, 1), and 0 gives independent rows.

    Examples:
        >>> weakly_dependent(500, 3, decay=0.9).shape
        (500, 3)
    """
    channels, decay, dtype = (
        as_size("channels", channels),
        as_fraction("decay", decay),
        as_dtype(dtype),
    )
    length = as_length(length, channels, "`length` or `channels`")
    g = generator(key).standard_normal((length, channels))
    g[1:] *= math.sqrt(1 - decay**2)
    # Each round doubles the number of terms that a row has summed.
    span = 1
    while span < length and decay**span > 0:
        g[span:] += decay**span * g[:-span]
        span *= 2
    return to_device(scipy.special.erf(g / math.sqrt(2)), dtype)
