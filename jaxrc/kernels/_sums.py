"""The sums of a ridge regression, the frame that they are taken in and their solve, by kernels."""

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


def ridge_solution(
    panels: Sequence[int],
    directions: Float[Array, "features strong"],
    means: Float[Array, " size"],
    right: Float[Array, "size outputs"],
    probes: Float[Array, "size probes"],
    *rest: Array,
) -> Sequence[Array]:
    """The solution of the normal equations, ‖L⁻¹ probes‖² for their Cholesky factor L, and a flag.

    The flag is 1 if L exists. `rest` is the rows' weight, the weight of the strong directions in
    the remainder, the penalty and the blocks of `ridge_sums`.
    """
    given = directions, means, right, probes, *rest
    return call("jaxrc_solve", [right.shape, (), ()], *given, panels=np.array(panels, np.int64))
