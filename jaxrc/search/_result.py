"""What a sweep returns."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from .._checks import as_size
from .._status import Status
from .._text import label
from ..core import AbstractSystem
from ..families import Ensemble
from ..readouts import AbstractEstimator, path_parameter
from ..training import fit, fit_classifier
from ._orders import score_orders
from ._readouts import Readouts
from ._scores import Scores
from ._study import ScoreTable, Study


class Refit(NamedTuple):
    """The arguments of `fit`, for all rows."""

    inputs: Any
    targets: Any
    washout: int
    standardize: bool

    def __call__(
        self, reservoir: AbstractSystem, readout: AbstractEstimator, representation: Any
    ) -> Any:
        """A model, or with a representation a classifier."""
        options: Any = {
            "readout": readout,
            "washout": self.washout,
            "standardize": self.standardize,
        }
        if representation is None:
            return fit(reservoir, *self[:2], **options)
        return fit_classifier(reservoir, *self[:2], representation=representation, **options)


class Sweep(Scores):
    """The scores of a sweep, and the models that it leads to. Printing it ranks the points.

    Attributes:
        axes: Each axis's name and values, in order: the grid's, then "seed", then "penalty", or
            "readout" if the sweep was given estimators in place of penalties.
        scores: A NumPy array with those axes. Lower is better, and a failure is infinite.
        status: The same, of `Status` codes.
        keys: Each seed's key.
    """

    def __init__(self, study: Study, readouts: Readouts, table: ScoreTable, refit: Refit) -> None:
        super().__init__(study.grid, *readouts.axis, *table)
        self._study, self._readouts, self._refit = study, readouts, refit
        self.keys: PRNGKeyArray = study.keys

    @property
    def best(self) -> dict[str, Any]:
        """The point with the lowest mean over seeds, and its `penalty` or `readout`."""
        point, column = self._best()
        return self._grid.point(point) | {self._column: self.axes[self._column][column]}

    @functools.cached_property
    def model(self) -> Any:
        """The best point's best seed, refitted on all rows of `inputs` when first asked for.

        It is a `Model`, or with a `representation` a `Classifier`.
        """
        point, column = self._best()
        return self._fit(point, int(self._by_point()[point, :, column].argmin()), column)

    def ensemble(self, count: int) -> Ensemble:
        """The best `count` members, each at its own best penalty, refitted on all rows."""
        self._require_regression("ensemble", "use `.model`")
        scores, count = self._by_point(), as_size("count", count)
        least = scores.min(axis=2)
        if count > (sound := int(np.isfinite(least).sum())):
            raise ValueError(f"`count` is {count}, but only {sound} members have a score.")
        ranked = np.unravel_index(np.argsort(least, axis=None, kind="stable")[:count], least.shape)
        return Ensemble(
            [self._fit(p, s, scores[p, s].argmin()) for p, s in zip(*ranked, strict=True)]
        )

    def reduce(self, orders: Any, *, key: PRNGKeyArray | None = None) -> Scores:
        """The score of every member, at its own best penalty, once reduced to each of `orders`.

        A linear reservoir goes through `balanced_truncation`, and any other through
        `balanced_projection` on the training rows, with `key`. Readouts are not fitted again.
        """
        self._require_regression("reduce", "pass the `.model` of its classifier to jaxrc.reduce")
        columns = self._by_point().argmin(axis=2).reshape(-1, 1)
        orders, table = score_orders(self._study, self._readouts.values[columns], orders, key)
        return Scores(self._grid, "order", orders, *table)

    def table(self, rows: int | None = 10) -> str:
        """The best `rows` points, or all for `None`, each at its best penalty."""
        scores = self._by_point()
        status = self.status.reshape(scores.shape)

        def cells(point: int, column: int) -> list[str]:
            own = scores[point, :, column]
            codes, counts = np.unique(status[point, :, column], return_counts=True)
            notes = [
                f"{n} {Status(code).name}" for code, n in zip(codes, counts, strict=True) if code
            ]
            figures = (self.axes[self._column][column], own.mean(), own.min(), own.max())
            return [*map(label, figures), ", ".join(notes) or "ok"]

        return self._table([self._column, "mean", "least", "most", "status"], cells, rows)

    def _require_regression(self, method: str, remedy: str) -> None:
        if self._study.representation is not None:
            raise ValueError(f"`{method}` takes no classifiers, and this sweep has them; {remedy}.")

    def _preference(self) -> Float[np.ndarray, " #columns"]:
        # Error rates often tie, and the stronger penalty is then the safer one.
        sign = 1 if path_parameter(self._readouts.estimator) == "radius" else -1
        return sign * self._readouts.values * (self._study.representation is not None)

    def _best(self) -> tuple[int, int]:
        if not np.isfinite(self.scores).any():
            raise ValueError("Every member of the sweep failed, so none is best; see `.status`.")
        points, columns = self._ranking()
        return int(points[0]), int(columns[0])

    def _fit(self, point: Any, seed: Any, column: Any) -> Any:
        group, _, _, job = next(part for part in self._study.parts if point in part.group.points)
        floats = {n: jnp.asarray(a[group.points == point][0]) for n, a in group.floats.items()}
        reservoir = job.build(self.keys[seed], floats)
        return self._refit(reservoir, self._readouts.at(column), self._study.representation)
