"""What .ci/install asks of an installed jaxrc: `bare`, or with its `extras`."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import jaxrc

KEY = jax.random.key(0)


def main_job() -> None:
    """The README's calls, at a small size."""
    series = jaxrc.datasets.mackey_glass(1001, dt=6.0)
    inputs, targets = series[:-1], series[1:]
    reservoir = jaxrc.ESN(input_size=1, size=50, spectral_radius=0.8, key=KEY)
    model = jaxrc.fit(reservoir, inputs, targets, readout=jaxrc.Ridge(1e-4), washout=200)
    small = jaxrc.reduce(model, inputs, targets, tolerance=0.05, washout=200).model
    assert small.state_size < model.state_size
    assert jaxrc.metrics.nrmse(small(inputs)[200:], targets[200:]) < 0.2
    future = jaxrc.forecast(small, series, 100)
    assert future.shape == (100, 1) and np.isfinite(future).all()
    jaxrc.save("small.npz", small)
    assert np.array_equal(jaxrc.load("small.npz")(inputs), small(inputs))


def fit_table() -> None:
    days = np.datetime64("2020-01-01") + np.arange(500)
    rows = "".join(f"{day},{np.sin(t / 3)},\n" for t, day in enumerate(days))
    Path("some.csv").write_text(f"day,level\n{rows}")
    command = [Path(sys.executable).with_name("jaxrc"), "fit", "some.csv", "--size", "20"]
    result = subprocess.run([*command, "--no-reduce"], capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    if result.returncode:
        raise ImportError(result.stderr)


LINEAR = jaxrc.LinearSystem([[0.5]], [[1.0]], [[1.0]])
USES = {
    "continuous": lambda: jaxrc.ContinuousESN(2, 4, key=KEY)(np.ones((3, 2))),
    "control": lambda: jaxrc.interop.from_control(jaxrc.interop.to_control(LINEAR)),
    "export": lambda: jaxrc.export.step(LINEAR).serialize(),
    "plot": lambda: jaxrc.plot.eigenvalues(LINEAR),
    "sklearn": lambda: jaxrc.sklearn.ESNRegressor(5, penalty=1.0).fit(np.eye(9), np.arange(9)),
    "sktime": lambda: jaxrc.sktime.ReservoirForecaster(budget=0).fit_predict(np.ones(9), fh=1),
    "tables": fit_table,
}

assert Path(jaxrc.__file__).is_relative_to(sys.prefix), jaxrc.__file__
if sys.argv[1] == "bare":
    main_job()
    for extra, use in USES.items():
        try:
            use()
        except ImportError as error:
            assert f'pip install ".[{extra}]"' in str(error), error
        else:
            raise SystemExit(f"The use of `{extra}` did not ask for that extra.")
    print("The main job runs, and each missing extra gives its command.")
else:
    main_job()
    for use in USES.values():
        use()
    print("Each extra works.")
