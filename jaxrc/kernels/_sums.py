"""The sums of a ridge regression, and the frame that they are taken in, by CPU kernels."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float

from ._library import call


def ridge_frame(
    x: Float[Array, "rows features"],
    y: Float[Array, "rows outputs"],
    weight: Float[Array, " rows"],
    *rest: Array,
) -> Sequence[Array]:
    """A frame for these rows. `rest` is a frame, the weight seen in it, and the penalty.

    If any weight has been seen, that frame is the result.
    """
    return call("jaxrc_find_frame", [a.shape for a in rest[:-2]], x, y, weight, *rest)


def ridge_sums(
    panels: Sequence[int],
    x: Float[Array, "rows features"],
    y: Float[Array, "rows outputs"],
    weight: Float[Array, " rows"],
    *frame: Array,
) -> Sequence[Array]:
    """The upper blocks, row by row, of the Gram matrix that `Ridge` keeps for these rows.

    `frame` holds the origins of x and y, the scale of y, the strong directions and the guess.
    """
    shapes = [(a, b) for i, a in enumerate(panels) for b in panels[i:]]
    return call("jaxrc_sum", shapes, x, y, weight, *frame, panels=np.array(panels, np.int64))
