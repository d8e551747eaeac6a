"""Optional dependencies, and the command that installs a missing one."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, package: str, purpose: str) -> Iterator[None]:
    """Around the import of `package`, which the extra of that name installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {package}: {error}. Run pip install {package}, or "
            f'pip install ".[{extra}]" in a clone of jaxrc.'
        ) from error
