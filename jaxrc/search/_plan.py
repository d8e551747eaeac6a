"""What a group's members look like, and how they are cut into batches that fit in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from .._checks import as_dtype
from .._frames import Spacing
from .._padding import tight_size
from .._platform import choices
from ..core import (
    AbstractSystem,
    Dataset,
    Groups,
    Padded,
    check_solvable,
    even_chunks,
    has_fit_hook,
    most_scanned_rows,
    schema_of,
    system_dtype,
    traits,
)
from ..families import VolterraKernel
from ..readouts import VALUES_AT_ONCE, AbstractEstimator, is_wide, wide_numbers
from ._data import capacity
from ._fitting import BLOCK_ROWS
from ._frozen import Frozen
from ._grid import Group

# From about this many penalties, a CPU makes one decomposition faster than a Cholesky factor each.
MANY_PENALTIES = 40
# A batch that runs again is padded to a power of this, so that there are few programs for it.
_RERUN_STEP = 16

Shape = tuple[int, int]
"""The seeds and the points of a batch."""


class Blueprint(NamedTuple):
    """The sizes of a group's reservoirs."""

    inputs: int
    features: int | None
    """`None` for a kernel, which has as many as there are rows."""
    states: int
    weights: int
    groups: Groups | None
    """`None` unless the members have a `_prepare` hook. `features` are then one group's."""
    spacing: Spacing
    dtype: np.dtype

    def padded(self, data: Dataset, estimator: AbstractEstimator) -> Padded:
        """Training rows for members of these sizes. Where padding costs work, there is little."""
        rows = len(data.inputs)
        if self.features is None:
            return data.padded(rows)
        if rows < self.features:
            return data.padded(min(tight_size(rows), self.features - 1))
        alone = self.groups or estimator.holds_rows or estimator.span
        return data.padded(tight_size(rows) if alone else capacity(rows))

    def numbers(
        self, rows: int, outputs: int, penalties: int, estimator: AbstractEstimator
    ) -> tuple[int, int]:
        """How many numbers each member holds during a fit, and how many more while it is solved."""
        if self.groups is not None and self.features is not None:
            # Such members are fitted in turn, a group at a time, with the blocks that `fit` takes.
            number, shared = self.groups
            data = 8 * rows * (self.inputs + outputs)
            rows, own = rows * number if shared else rows, max(outputs // number, 1)
            block = even_chunks(rows, most_scanned_rows(self.features, self.dtype.itemsize))
            models = penalties * (3 * outputs * (self.features + outputs) + 4 * self.states)
            solving = sum(self._replace(groups=None).numbers(rows, own, penalties, estimator))
            return 4 * self.weights, solving + data + 4 * block * self.features + models
        features = rows if self.features is None else self.features
        held = 4 * (self.weights + self.states) + 3 * penalties * features * outputs
        together = min(penalties, VALUES_AT_ONCE) if choices().side_by_side else 1
        if self.features is None:
            return held + 2 * rows**2, 12 * together * rows**2
        if rows < features or estimator.holds_rows:
            squares = 3 * (1 + together) * min(rows, features) ** 2
            return held + 2 * rows * features, 4 * rows * features + squares
        if is_wide(min(features, estimator.span or features), outputs):
            return held + 2 * rows * features, penalties * wide_numbers(features, outputs, rows)
        rank, folds = estimator.span, getattr(estimator, "folds", 1)
        side = int(1.1 * min(features, rank or features)) + outputs + 33
        block = min(rows, BLOCK_ROWS)
        if rank and choices().side_by_side:
            # All members at once make their two passes with the blocks that `fit` takes.
            block = even_chunks(rows, most_scanned_rows(features, self.dtype.itemsize))
        held, adding = held + 2 * folds * side**2, 4 * block * (features if rank else side)
        if choices().side_by_side:
            # A batch's factors take the room that its rows have left.
            return held, max(adding, (6 * (folds - 1) + 2 * together) * side**2)
        return held + 2 * block * features, (6 * folds + 3) * side**2 + adding


def inspect(
    build: Callable[..., AbstractSystem], group: Group, key: PRNGKeyArray
) -> tuple[Frozen, Blueprint]:
    """`build` as a function of a key and the group's floats, and its sizes. Nothing is computed."""
    found = []

    def make(key: PRNGKeyArray, floats: dict[str, jax.Array]) -> AbstractSystem:
        system = build(key=key, **group.fixed, **floats)
        check_solvable("build(...)", system)
        features = None if isinstance(system, VolterraKernel) else system.output_size
        groups = traits(system).groups if has_fit_hook(system) else None
        features = system.output_size // groups.number if groups else features
        weights = sum(leaf.size for leaf in jax.tree.leaves(system) if eqx.is_array(leaf))
        sizes = system.input_size, features, system.state_size, weights, groups
        found.append(Blueprint(*sizes, schema_of(system).spacing, system_dtype(system)))
        return system

    floats = {name: np.zeros((), as_dtype(None)) for name in group.floats}
    try:
        return Frozen(make, key, floats), found[0]
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            f"`build` needs the value of a traced argument, one of {['key', *floats]}. Compute "
            "with jax.numpy, or give that axis integers, which compile once each, and convert them "
            "inside `build`."
        ) from error


def batch_shape(seeds: int, points: int, most: int) -> Shape:
    """A batch of at most `most` members. Points share more, and go first."""

    def fill(count: int, room: int) -> int:
        if choices().side_by_side:
            # An accelerator solves the padding too, so its batches are as even as can be.
            return -(-count // -(-count // room))
        # A CPU solves no padding, and multiplies whole vectors; few shapes mean few programs.
        return min(1 << (count - 1).bit_length(), room)

    width = fill(points, most)
    return fill(seeds, most // width), width


def members_within(budget: float, held: int, solving: int) -> int:
    """How many members a budget of bytes has room for."""
    if choices().side_by_side:
        return math.floor(min(budget / (held + solving), 2**31))
    return math.floor(min((budget - solving) / held, 2**31))


class Tile(NamedTuple):
    """A batch's place in its group. Its last seed and point are repeated to fill the shape."""

    seeds: Int[np.ndarray, " seeds"]
    points: Int[np.ndarray, " points"]
    wanted: Bool[np.ndarray, "seeds points"]


def tiles(wanted: Bool[np.ndarray, "seeds points"], shape: Shape) -> Iterator[Tile]:
    """The batches that hold any wanted member. They do not depend on which others are wanted."""
    (seeds, points), (height, width) = wanted.shape, shape
    padded = np.pad(wanted, ((0, -seeds % height), (0, -points % width)))
    for top in range(0, seeds, height):
        for left in range(0, points, width):
            if (own := padded[top : top + height, left : left + width]).any():
                rows, columns = top + np.arange(height), left + np.arange(width)
                yield Tile(np.minimum(rows, seeds - 1), np.minimum(columns, points - 1), own)


def reruns(failures: Sequence[Tile]) -> Iterator[Tile]:
    """Batches of one shape for the wanted members of these, without other seeds and points.

    A CPU takes them singly, and an accelerator runs their reservoirs side by side.
    """
    kept = [(tile.wanted.any(1), tile.wanted.any(0)) for tile in failures]

    def size(axis: int) -> int:
        count, padded = max(own[axis].sum() for own in kept), 1
        while choices().side_by_side and padded < count:
            padded *= _RERUN_STEP
        return min(padded, failures[0].wanted.shape[axis])

    for tile, (rows, columns) in zip(failures, kept, strict=True):
        for part in tiles(tile.wanted[rows][:, columns], (size(0), size(1))):
            seeds, points = tile.seeds[rows][part.seeds], tile.points[columns][part.points]
            yield Tile(seeds, points, part.wanted)
