"""The Lyapunov spectrum of a trained Lorenz forecaster, and of its reduction.

Data: the Lorenz system (10, 28, 8/3), all three channels, sampled every 0.02 without noise and
standardised by the training rows. One trajectory gives 10,000 training steps, of which 200 are
washout, and then 15,000 validation steps.

Tuning: networks of 500 tanh neurons with 10 links each and dense uniform input weights predict the
next row. Each library tries the same 24 random settings (spectral radius 0.001 to 1.2, input scale
0.03 to 1.5 and bias scale 0.1 to 2, all log-uniform; leak 0.3 to 1, and 1 for a third of them),
each with 5 ridge penalties, on one network of a key that is not scored. The score is the mean valid
time of 10 validation forecasts of 1,500 steps. No exponent takes part in any choice.

Test: each key draws and trains a network with the chosen setting. `reduce` shrinks it to 50 states
and 150 neurons, with `horizon=1200`, on the training rows alone. Each model is driven by 200 rows
of another trajectory, and then runs in closed loop for 250,000 steps, or 5,000 units of time.
`lyapunov_spectrum` discards the first tenth, and its exponents are divided by 0.02.

ReservoirPy draws, runs and fits its own networks, with states reused across penalties. Their
weights are copied into a `Model`, so that the same code gives the valid times and the exponents.
ReservoirPy has no reduction.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxrc
from jaxrc.core import LinearReadout, Scaling
from jaxrc.metrics import valid_time

TITLE = "Lyapunov spectrum of a trained Lorenz model, and of its reduction"
PUBLISHED = "0.906, 0, -14.57"
TARGET = "first within 3%, second within 0.02"

DT, WASHOUT, DEGREE, TUNING_KEY = 0.02, 200, 10, 1000


class Plan(NamedTuple):
    size: int = 500
    train: int = 10_000
    trials: int = 24
    penalties: tuple[float, ...] = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6)
    starts: int = 10
    forecast: int = 1500
    states: int = 50
    neurons: int = 150
    horizon: int = 1200
    steps: int = 250_000


QUICK = Plan(40, 1000, 1, (1e-6,), 2, 100, 4, 12, 100, 1000)


class Settings(NamedTuple):
    spectral_radius: float
    leak: float
    input_scale: float
    bias_scale: float


Trainer = Callable[[int, Settings, tuple[float, ...], int, np.ndarray], Iterator[jaxrc.Model]]


def ours(keys: list[int], quick: bool) -> dict[str, list[float]]:
    plan = QUICK if quick else Plan()
    training, validation, history = load(plan)
    settings, penalty = choose("jaxrc", train_ours, plan, training, validation)
    full, reduced = [], []
    for key in keys:
        (model,) = train_ours(plan.size, settings, (penalty,), key, training)
        with warnings.catch_warnings():
            # The sizes are given, so the valid time that they keep decides nothing.
            warnings.filterwarnings("ignore", ".*valid time")
            small = jaxrc.reduce(
                model,
                training,
                states=plan.states,
                neurons=plan.neurons,
                horizon=plan.horizon,
                tolerance=0.1,
                washout=WASHOUT,
                key=jax.random.key(key),
            ).model
        full.append(exponents(model, history, plan))
        reduced.append(exponents(small, history, plan))
        print(f"key {key}: full {full[-1]}, reduced {reduced[-1]}", file=sys.stderr)
    return figures(full) | figures(reduced, ", reduced")


def peer(keys: list[int], quick: bool) -> dict[str, list[float]]:
    plan = QUICK if quick else Plan()
    training, validation, history = load(plan)
    settings, penalty = choose("ReservoirPy", train_peer, plan, training, validation)
    models = (next(train_peer(plan.size, settings, (penalty,), key, training)) for key in keys)
    return figures([exponents(model, history, plan) for model in models])


def load(plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows, the validation windows with their washouts, and the test history."""
    series = np.asarray(jaxrc.datasets.lorenz(plan.train + plan.starts * plan.forecast, dt=DT))
    history = np.asarray(jaxrc.datasets.lorenz(WASHOUT, dt=DT, key=jax.random.key(1)))
    mean, deviation = series[None, : plan.train].mean(1), series[None, : plan.train].std(1)
    series, history = (series - mean) / deviation, (history - mean) / deviation
    starts = plan.train + plan.forecast * np.arange(plan.starts)
    windows = series[starts[:, None] + np.arange(-WASHOUT, plan.forecast)]
    return series[: plan.train], windows, history


def choose(
    name: str, train: Trainer, plan: Plan, training: np.ndarray, validation: np.ndarray
) -> tuple[Settings, float]:
    """The setting and the penalty with the longest valid time on the validation windows."""
    rng, trials = np.random.default_rng(0), []
    for _ in range(plan.trials):
        radius, scale, bias = np.exp(rng.uniform(np.log([1e-3, 0.03, 0.1]), np.log([1.2, 1.5, 2])))
        settings = Settings(*map(float, (radius, min(rng.uniform(0.3, 1.35), 1), scale, bias)))
        models = train(plan.size, settings, plan.penalties, TUNING_KEY, training)
        for penalty, model in zip(plan.penalties, models, strict=True):
            trials.append((float(mean_valid_time(model, validation)), settings, penalty))
    score, settings, penalty = max(trials, key=lambda trial: trial[0])
    print(f"{name}: {settings}, penalty {penalty:g}, valid for {score:.1f}", file=sys.stderr)
    return settings, penalty


@eqx.filter_jit
def mean_valid_time(model: jaxrc.Model, windows: np.ndarray) -> jax.Array:
    """In Lyapunov times."""

    def one(window: jax.Array) -> jax.Array:
        predicted = jaxrc.forecast(model, window[:WASHOUT], len(window) - WASHOUT)
        return valid_time(predicted, window[WASHOUT:], dt=0.906 * DT)

    return jax.vmap(one)(jnp.asarray(windows)).mean()


def train_ours(
    size: int, settings: Settings, penalties: tuple[float, ...], key: int, series: np.ndarray
) -> Iterator[jaxrc.Model]:
    reservoir = jaxrc.ESN(3, size, key=jax.random.key(key), degree=DEGREE, **settings._asdict())
    for penalty in penalties:
        readout = jaxrc.Ridge(penalty)
        yield jaxrc.fit(
            reservoir, series[:-1], series[1:], readout=readout, washout=WASHOUT, standardize=False
        )


def train_peer(
    size: int, settings: Settings, penalties: tuple[float, ...], key: int, series: np.ndarray
) -> Iterator[jaxrc.Model]:
    from reservoirpy import mat_gen, nodes  # pyright: ignore[reportMissingImports]

    node = nodes.Reservoir(
        size,
        lr=settings.leak,
        sr=settings.spectral_radius,
        input_scaling=settings.input_scale,
        input_connectivity=1.0,
        rc_connectivity=DEGREE / size,
        Win=mat_gen.uniform,
        bias=mat_gen.uniform(low=-settings.bias_scale, high=settings.bias_scale),
        seed=key,
    )
    states = np.asarray(node.run(series[:-1]))[WASHOUT:]
    reservoir = jaxrc.ESN.from_weights(node.W, node.Win, node.bias, leak=settings.leak)
    for penalty in penalties:
        with warnings.catch_warnings():
            # Small penalties leave its normal equations ill-conditioned, which the score judges.
            warnings.simplefilter("ignore")
            ridge = nodes.Ridge(penalty)
            ridge.fit(states, series[WASHOUT + 1 :])
        readout = LinearReadout(*map(jnp.asarray, (ridge.Wout, ridge.bias, penalty)))
        yield jaxrc.Model(Scaling(jnp.zeros(3), jnp.ones(3)), reservoir, readout, jnp.int32(0))


def exponents(model: jaxrc.AbstractSystem, history: np.ndarray, plan: Plan) -> np.ndarray:
    return np.asarray(jaxrc.lyapunov_spectrum(model, history, plan.steps, count=3)) / DT


def figures(spectra: list[np.ndarray], suffix: str = "") -> dict[str, list[float]]:
    names = (f"{place} exponent{suffix}" for place in ("first", "second", "third"))
    return dict(zip(names, np.transpose(spectra).tolist(), strict=True))
