"""Labels of any type as the numbers of their classes, and back."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._checks import is_traced
from .._padding import namespace
from ._sequences import Sequences

MISSING, UNKNOWN = -1, -2
_SHOWN = 8
_MOST_FRACTIONS = 20


class _Dates(tuple):
    """Classes with NumPy's dates or durations, which Equinox takes for arrays in a plain tuple."""


class Labels(NamedTuple):
    classes: tuple[Any, ...]
    codes: Int[np.ndarray | Array, " labels"]
    """Each label's place in `classes`, or `MISSING`. Only a traced one can be `UNKNOWN`."""
    by_step: bool
    """Whether each step has a label, or each sequence."""

    def of_steps(self, sequences: Sequences, washout: int = 0) -> "Labels":
        """A label for each step, with those in the washout missing."""
        codes = self.codes if self.by_step else self.codes[sequences.owner]
        return Labels(self.classes, codes, True).without(sequences.data.positions < washout)

    def without(self, dropped: Bool[Any, " labels"]) -> "Labels":
        """With more of them missing."""
        xp = namespace(self.codes, dropped)
        return self._replace(codes=xp.where(dropped, MISSING, self.codes))

    def has_unknown(self) -> Bool[Any, ""]:
        return (self.codes == UNKNOWN).any()

    def one_hot(self, dtype: np.dtype, missing: float = 0) -> Float[Any, "labels classes"]:
        """A row for each label, filled with `missing` where there is none."""
        hot = (self.codes[:, None] == np.arange(len(self.classes))[None]).astype(dtype)
        return namespace(hot).where(self.codes[:, None] < 0, np.array(missing, dtype), hot)

    def require_two_classes(self) -> None:
        """Raise unless there is something to tell apart."""
        if is_traced(self.codes):
            return
        codes = np.asarray(self.codes)
        if len(found := np.unique(codes[codes >= 0])) < 2:
            held = f"only the class {self.classes[found[0]]!r}" if len(found) else "no label"
            raise ValueError(
                f"`labels` holds {held}, apart from missing ones and any in the washout; a "
                "classifier needs at least two classes."
            )


def as_labels(labels: Any, sequences: Sequences, steps: bool, classes: Any = None) -> Labels:
    """Check the labels against their sequences. With `steps`, each step may have its own."""
    given, by_step = _flatten(labels, sequences, steps)
    classes = None if classes is None else _as_classes(classes)
    if isinstance(given, jax.Array):
        return Labels(*_encode_traced(given, classes), by_step)
    found = _distinct("labels", given)
    if classes is None:
        classes = _sorted(found)
        fractions = any(isinstance(label, float) and not label.is_integer() for label in found)
        if fractions and len(found) > max(_MOST_FRACTIONS, len(given) / 2):
            raise ValueError(
                f"`labels` holds {len(found):,} different real numbers among {len(given):,}, which "
                "look like measurements and not classes. Use `fit` for a regression."
            )
    places = {label: place for place, label in enumerate(classes)}
    if unknown := [label for label in found if label not in places]:
        raise ValueError(f"`labels` holds {unknown[0]!r}, expected one of {_show(classes)}.")
    codes = np.array([places.get(x, MISSING) for x in given], np.int32)
    dated = any(isinstance(leaf, np.generic) for leaf in jax.tree.leaves(classes))
    return Labels(_Dates(classes) if dated else classes, codes, by_step)


def as_array(classes: tuple[Any, ...]) -> np.ndarray:
    """The classes as a NumPy array: of their own type if it can hold them, or else of objects."""
    kinds = {type(label) for label in classes}
    if kinds in ({bool}, {int}, {float}, {str}, {np.datetime64}, {np.timedelta64}):
        array = np.array(classes)
        if [(type(x), x) for x in map(_plain, array)] == [(type(x), x) for x in classes]:
            return array
    return np.fromiter(classes, object, len(classes))


def _flatten(labels: Any, sequences: Sequences, steps: bool) -> tuple[list[Any] | Array, bool]:
    """All labels in order, and whether they are those of steps."""
    lengths = sequences.data.lengths
    if steps and sequences.form == "one":
        return _column("labels", labels, lengths[0], "steps"), True
    labels = _as_collection("labels", labels)
    rows = np.asarray(labels) if hasattr(labels, "columns") else labels
    first = next(iter(rows), None)
    nested = isinstance(first, list | range) or getattr(first, "ndim", 0) > 0
    one_each = getattr(rows, "shape", ())[1:] == (1,) and lengths.max() > 1
    if not (steps and nested) or one_each:
        hint = "" if steps else ' For a label at each step, pass representation="steps".'
        column = _column("labels", labels, len(lengths), "sequences", hint, sequences.argument)
        if steps and isinstance(first, tuple):
            _refuse_tuples_of_steps(column, lengths)
        return column, False
    if len(rows) != len(lengths):
        raise ValueError(
            f"`labels` has {len(rows)} entries, expected one for each of the {len(lengths)} "
            "sequences of `inputs`."
        )
    if is_traced(rows):
        parts = [_column(f"labels[{i}]", rows[i], n, "steps") for i, n in enumerate(lengths)]
        return jnp.concatenate([jnp.asarray(part) for part in parts]), True
    pairs = enumerate(zip(rows, lengths, strict=True))
    return [x for i, (row, n) in pairs for x in _column(f"labels[{i}]", row, n, "steps")], True


def _refuse_tuples_of_steps(labels: Any, lengths: Int[np.ndarray, " sequences"]) -> None:
    """`zip` gives a series' labels as a tuple, which would silently count as one label."""
    if all(isinstance(x, tuple) and len(x) == n for x, n in zip(labels, lengths, strict=True)):
        raise ValueError(
            "`labels` holds a tuple for each sequence, with as many entries as it has steps, but a "
            "tuple is one label. For a label at each step, pass [list(x) for x in labels]; for "
            "that one label at all steps, [[x] * len(x) for x in labels]."
        )


def _as_collection(name: str, value: Any) -> Any:
    sized = isinstance(value, Iterable) and hasattr(value, "__len__") and getattr(value, "ndim", 1)
    if not sized or isinstance(value, str | bytes | Mapping | Set):
        raise TypeError(f"`{name}` must be a list or an array of labels, but is {value!r:.80}.")
    # Indexing a JAX array would compile for each length.
    return namespace(value).asarray(value) if isinstance(value, jax.Array) else value


def _column(
    name: str, value: Any, count: int, unit: str, hint: str = "", of: str = "inputs"
) -> list[Any] | Array:
    """`count` labels as a list, or as an array if they are traced."""
    value = _as_collection(name, value)
    value = jnp.asarray(value) if is_traced(value) else value
    if getattr(value, "ndim", 1) > 1:
        if value.shape[1:] != (1,):
            raise ValueError(
                f"`{name}` has shape {value.shape}, expected one label for each of the {count} "
                f"{unit}. For one-hot rows, pass their arg max.{hint}"
            )
        value = value.iloc[:, 0] if hasattr(value, "iloc") else value[:, 0]
    if len(value) != count:
        raise ValueError(
            f"`{name}` has {len(value)} labels, expected one for each of the {count} {unit} "
            f"of `{of}`.{hint}"
        )
    return value if is_traced(value) else _as_list(value)


def _as_list(value: Any) -> list[Any]:
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    if kind in "biufU":
        return value.tolist()
    return [_plain(label) for label in value]


def _plain(label: Any) -> Any:
    """Python's own number or string in place of NumPy's or JAX's."""
    if type(label) is tuple:
        return tuple(map(_plain, label))
    if getattr(label, "shape", None) == () and label.dtype.kind in "biufcUS":
        return label.item()
    return label


def _is_missing(label: Any) -> bool:
    # pandas' NA refuses to be compared; NaN and NaT differ from themselves.
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def _distinct(name: str, labels: list[Any]) -> list[Any]:
    try:
        return [label for label in dict.fromkeys(labels) if not _is_missing(label)]
    except TypeError as error:
        raise TypeError(
            f"`{name}` must hold hashable values, such as strings, numbers or tuples: {error}. "
            'For a list of labels in each sequence, pass representation="steps".'
        ) from None


def _sorted(labels: list[Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(labels)


def _as_classes(classes: Any) -> tuple[Any, ...]:
    given = _as_list(_as_collection("classes", classes))
    if len(given) < 2 or len(_distinct("classes", given)) < len(given):
        raise ValueError(
            f"`classes` is {_show(given)}, expected at least two, all different and none missing."
        )
    return tuple(given)


def _encode_traced(labels: Array, classes: tuple[Any, ...] | None) -> tuple[tuple[Any, ...], Array]:
    if classes is None or not all(isinstance(label, int | float) for label in classes):
        raise TypeError(
            "`labels` is traced, so its classes cannot be read from it; list them as numbers, "
            "as in `classes=range(3)`."
        )
    matches = labels[:, None] == jnp.asarray(classes)[None]
    absent = jnp.where(jnp.isnan(labels), MISSING, UNKNOWN)
    return classes, jnp.where(matches.any(1), matches.argmax(1), absent).astype(jnp.int32)


def _show(classes: Any) -> str:
    return f"[{', '.join(map(repr, classes[:_SHOWN]))}{', ...' * (len(classes) > _SHOWN)}]"
