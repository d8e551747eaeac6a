"""The checkout's jaxrc and what it imports, on a machine where nothing can be installed."""

import hashlib
import importlib
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# All that the jobs import beyond JAX and its own dependencies. Only psutil holds machine code.
SMALL = (
    *("psutil", "threadpoolctl", "tqdm"),
    *("equinox", "jaxtyping", "typing_extensions", "wadler_lindig"),
    *("optax", "absl-py"),
)


def gather(folder: Path, others: Sequence[str]) -> int:
    """Unpack the small packages and `others` into `folder`, and return pip's exit status."""
    options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--upgrade", "--target", folder]
    return subprocess.call([sys.executable, "-m", "pip", "install", *options, *SMALL, *others])


def require(folder: Path) -> None:
    """Import the checkout's jaxrc, with `folder` for what is not installed, or say what lacks."""
    sys.path.insert(0, str(ROOT))
    sys.path.append(str(folder))
    try:
        importlib.import_module("jaxrc")
    except ModuleNotFoundError as error:
        sys.exit(
            f"jaxrc needs `{error.name}`, which this Python lacks. JAX must be installed. For any "
            "other package, run `python benchmarks/gpu.py --gather` on a machine with a network "
            f"and the same kind of processor, and bring {folder.relative_to(ROOT)} along."
        )


def digest() -> str:
    """A short name for the present code of the library and the benchmarks."""
    files = sorted(file for name in ("jaxrc", "benchmarks") for file in (ROOT / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
