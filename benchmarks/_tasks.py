"""Data and tests that several benchmarks share. Nothing here starts JAX on import."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

DATA = Path(__file__).resolve().parents[2] / "shared/data"
SANTA_FE = DATA / "santafe/santafe_laser.txt"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def valid_times(
    model: Any,
    inputs: np.ndarray,
    targets: np.ndarray,
    starts: Iterable[int],
    *,
    washout: int,
    horizon: int,
    dt: float,
) -> list[Any]:
    """That of a forecast of the targets from each start, after `washout` earlier inputs."""
    import jaxrc

    times = []
    for start in starts:
        predicted = jaxrc.forecast(model, inputs[start - washout : start + 1], horizon)
        times.append(jaxrc.metrics.valid_time(predicted, targets[start : start + horizon], dt=dt))
    return times


def in_16_bits(model: Any) -> Any:
    """`model` with each matrix rounded to 16-bit integers times one scale."""
    import jax

    def rounded(array: Any) -> Any:
        if array.ndim < 2 or array.dtype.kind != "f":
            return array
        unit = np.abs(array).max() / 32767
        return (array / unit).round() * unit

    return jax.tree.map(rounded, model)


def stays_in_range(model: Any, targets: np.ndarray) -> float:
    """1 if 5,000 inputs of zero give no output beyond the range of `targets`, and otherwise 0."""
    outputs = np.asarray(model(np.zeros((5000, model.input_size))))
    return float(((targets.min(0) <= outputs) & (outputs <= targets.max(0))).all())


def object_kilobytes(model: Any, compiler: str) -> float:
    """The size of the object file that this command makes of `model` in C."""
    import jaxrc

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(jaxrc.export.to_c(model))
        subprocess.run([*shlex.split(compiler), *STRICT, "-c", "model.c"], cwd=folder, check=True)
        return Path(folder, "model.o").stat().st_size / 1000
