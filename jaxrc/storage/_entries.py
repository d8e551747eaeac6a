"""The entries of a zip archive, read without trusting any size that it declares."""

import json
import math
import os
import zipfile
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ._errors import Unavailable, require_room

NUMERIC_KINDS = "biufc"
_MOST_EXPANSION = 16
# Python inflates piece by piece, but unpacks bzip2 and LZMA without a limit.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNPACK = "unzip it, and zip it again without compression"


class Entries:
    """Checks the archive's directory against the file's length, and then every checksum."""

    def __init__(self, file: BinaryIO) -> None:
        if not zipfile.is_zipfile(file):
            raise ValueError("it has been cut short")
        self._archive = zipfile.ZipFile(file)
        listed = self._archive.infolist()
        self._unread = {entry.filename: entry for entry in listed}
        if len(self._unread) < len(listed):
            raise ValueError("two of its entries have the same name")
        # Zip reads from the end, so of two files joined together it would see the second alone.
        if min((entry.header_offset for entry in listed), default=0) != 0:
            raise ValueError("its first entry is not at its start")
        _check_sizes(listed, file.seek(0, os.SEEK_END))
        if corrupt := self._archive.testzip():
            raise ValueError(f"its entry {corrupt!r} fails its checksum")

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def read_json(self, name: str) -> Any:
        """The data in an entry."""
        entry = self._unread.pop(name)
        with self._archive.open(entry) as stream:
            text = stream.read(entry.file_size)
        try:
            return json.loads(text)
        except ValueError as error:
            raise ValueError(f"its entry {name!r} is not JSON: {error}") from error

    def read_array(self, name: str) -> np.ndarray:
        """The numbers in `name`.npy, in this machine's byte order. Each entry is given out once."""
        entry = self._unread.pop(f"{name}.npy", None)
        if entry is None:
            raise ValueError(f"its entry {name!r} is missing, or is used twice")
        with self._archive.open(entry) as stream:
            try:
                shape, dtype = _read_header(stream)
            except Exception as error:  # NumPy parses the header as Python source.
                raise ValueError(f"its entry {name!r} has a bad header: {error}") from error
            held = entry.file_size - stream.tell()
        if dtype.kind not in NUMERIC_KINDS:
            raise ValueError(f"its entry {name!r} does not hold numbers")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
            raise ValueError(
                f"its entry {name!r} holds {held:,} bytes, but declares {dtype} of shape {shape}"
            )
        with self._archive.open(entry) as stream:
            array = npy.read_array(stream, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), copy=False)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    # Later versions exist for longer headers than an array of numbers can have.
    if npy.read_magic(stream) != (1, 0):
        raise ValueError("it is not in version 1.0 of NumPy's format")
    shape, _, dtype = npy.read_array_header_1_0(stream)
    return shape, dtype


def _check_sizes(listed: list[zipfile.ZipInfo], length: int) -> None:
    for entry in listed:
        if entry.compress_type not in _METHODS:
            raise ValueError(
                f"its entry {entry.filename!r} is packed by zip method {entry.compress_type}, and "
                f"not stored or deflated; if that is meant, {_UNPACK}"
            )
        if entry.compress_type == zipfile.ZIP_STORED and entry.file_size != entry.compress_size:
            raise ValueError(f"its entry {entry.filename!r} declares two different sizes")
    if (packed := sum(entry.compress_size for entry in listed)) > length:
        raise ValueError(f"it has {length:,} bytes, but its entries declare {packed:,}")
    if (unpacked := sum(entry.file_size for entry in listed)) > _MOST_EXPANSION * length:
        raise Unavailable(
            f"has {length:,} bytes that unpack to {unpacked:,}, beyond the limit of "
            f"{_MOST_EXPANSION} times as many; if you trust it, {_UNPACK}"
        )
    require_room(unpacked, f"{unpacked:,} bytes")
