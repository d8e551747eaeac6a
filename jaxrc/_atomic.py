"""Writing a file so that it is either whole or as it was before."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that `atomic_write` would replace, links followed. `OSError` if it could not."""
    given, target = os.fspath(path), Path(os.path.realpath(path))
    if target.is_dir() or given.endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, "Is a directory, not a file name", given)
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", given)
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), given)
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, given) from None
    return target


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an exception."""
    target = check_writable(path)
    # Not `tempfile`, whose files are private to their owner whatever the umask.
    draft = target.with_name(f".jaxrc-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
