"""The `.npz` file around a description and its arrays."""

import json
import os
import sys
import zipfile
from typing import Any, BinaryIO

import numpy as np

from .._atomic import atomic_write
from ..auto import Forecaster
from ..core import AbstractSystem
from ..training import Classifier
from ._description import describe, oldest_version, rebuild
from ._entries import Entries
from ._errors import Unavailable
from ._soundness import check_sound

FORMAT_VERSION = 2
_HEADER = "jaxrc.json"
_ZIP_SIGNATURE = b"PK"
_LONGEST_REASON = 600


def save(path: str | os.PathLike[str], system: AbstractSystem | Classifier | Forecaster) -> None:
    """Write a system, a stack of them, a classifier or a forecaster to one `.npz` file at `path`.

    A class or function that `register` does not know is refused before anything is written. An
    earlier file at `path` stays whole until the new one is complete.
    """
    if not isinstance(system, AbstractSystem | Classifier | Forecaster):
        hint = "; pass its `.model`" if hasattr(system, "model") else "; call save(path, system)"
        raise TypeError(f"`system` must be a system, but is a {type(system).__name__}{hint}.")
    if isinstance(system, Classifier):
        _check_labels(system.classes)
    arrays: dict[str, np.ndarray] = {}
    description = describe(system, "system", arrays)
    header = {"version": oldest_version(system), "system": description}
    try:
        check_sound(system)
    except ValueError as error:
        raise ValueError(f"Cannot save `system`: {str(error).rstrip('.')}.") from error
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """The model that `save` wrote to `path`, in the precision that it was saved in.

    Nothing in the file is executed. A `ValueError` says whether a file is damaged, foreign or
    newer, or needs `register` or `jax_enable_x64` first. Declared sizes are checked before anything
    is allocated: a file may unpack to 16 times its length, and nest as deeply as Python's recursion
    limit allows.
    """
    name = os.fspath(path)
    with open(name, "rb") as file:
        try:
            system = _read(file)
            check_sound(system)
        except Unavailable as reason:
            raise ValueError(f"{name} {_brief(reason)}.") from None
        except RecursionError:
            raise ValueError(
                f"{name} is nested too deeply for Python's recursion limit of "
                f"{sys.getrecursionlimit():,}, which `save` is under too."
            ) from None
        except MemoryError:
            raise
        # Zip, NumPy, JSON and JAX each meet corrupt bytes with many kinds of exception.
        except Exception as error:
            raise ValueError(f"{name} is damaged: {_brief(error)}.") from error
    return system


def _check_labels(classes: tuple[Any, ...]) -> None:
    for place, label in enumerate(classes):
        try:
            describe(label, f"system.classes[{place}]", {})
        except TypeError as error:
            raise TypeError(
                f"The label {label!r} cannot be saved; fit with labels that are strings, numbers, "
                f"tuples of those, or members of a registered enum. {error}"
            ) from None


def _read(file: BinaryIO) -> Any:
    foreign = Unavailable("is not a jaxrc model file; only files from jaxrc.save can be loaded")
    if not _ZIP_SIGNATURE.startswith(file.read(len(_ZIP_SIGNATURE))):
        raise foreign
    entries = Entries(file)
    if _HEADER not in entries:
        raise foreign
    return rebuild(_supported(entries.read_json(_HEADER)), entries.read_array)


def _brief(error: Exception) -> str:
    """One short line, whatever a file has put into the message."""
    text = str(error).rstrip(".") or type(error).__name__
    if len(text) > _LONGEST_REASON:
        text = f"{text[: _LONGEST_REASON // 2]} ... {text[-_LONGEST_REASON // 2 :]}"
    return "".join(c if c.isprintable() else " " for c in text)


def _supported(header: Any) -> Any:
    """The description in a header whose version this release can read."""
    match header:
        case {"version": int(version)} if version > FORMAT_VERSION:
            raise Unavailable(
                f"comes from a newer jaxrc: it has format version {version}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade jaxrc"
            )
        case {"version": 1 | 2, "system": description}:
            return description
    raise ValueError("its header lacks a version or a system")
