"""LAPACK on one thread, where more would only spin on cores that other work needs."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), set[object]()


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX calls its LAPACK, which must be loaded to be limited.

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """The limit holds for the whole process, until the last thread that wants it has left."""
    holder = object()
    with _lock:
        if wanted and not _holders:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        if wanted:
            _holders.add(holder)
    try:
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()
