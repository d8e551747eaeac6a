"""A working call of every public function, and which rows of bad input concern each argument."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrc
from jaxrc import barron, datasets, losses, metrics, operators, weights
from jaxrc.core import LinearReadout, Scaling
from jaxrc.readouts import AbstractEstimator
from jaxrc.readouts._held import AbstractHoldingEstimator

MODULES = jaxrc, barron, datasets, losses, metrics, operators, weights
ROWS, CHANNELS, SIZE = 60, 2, 4
# Whole numbers, so that every form of the data holds the same ones. Each target is the next input.
SERIES = np.random.default_rng(0).integers(0, 2, (ROWS + 1, CHANNELS)).astype(float)
U, Y, LABELS = SERIES[:-1], SERIES[1:], np.arange(ROWS) % 2
A, B, C = (
    np.random.default_rng(1).uniform(-0.4, 0.4, shape)
    for shape in [(SIZE, SIZE), (SIZE, CHANNELS), (CHANNELS, SIZE)]
)

# What the table of calls leaves out, and why.
UNCONCERNED = {
    "a result, which the library builds": """Classifier Model Reduction Status Sweep
        barron.Conditions barron.Rates""",
    "a method of a result, in tests/reduction, tests/search and tests/storage": """Model.with_names
        Reduction.lift Reduction.project Sweep.ensemble Sweep.reduce Sweep.table""",
    "an interface": "AbstractSystem operators.AbstractOperator",
    "takes nothing": """DelayLine.as_linear DiagonalReservoir.as_linear SigSAS.as_state_affine
        LMS.readout RLS.readout""",
    "files, in tests/storage": "load register save",
}


def public():
    """Every exported function and class, and the public methods that those classes define.

    Those of the interfaces of systems, operators and estimators are left out. They work on arrays
    inside compiled code, and each is tested as a whole.
    """
    inside = {"init_state", "step"} | set(dir(operators.AbstractOperator))
    found = {}
    for module in MODULES:
        for name in module.__all__:
            if not callable(thing := getattr(module, name)):
                continue
            name = f"{module.__name__}.{name}".removeprefix("jaxrc.")
            found[name] = thing
            if not inspect.isclass(thing):
                continue
            own = dir(AbstractHoldingEstimator) if issubclass(thing, AbstractEstimator) else inside
            for method in vars(thing).keys() - own:
                if not method.startswith("_") and inspect.isfunction(getattr(thing, method, None)):
                    found[f"{name}.{method}"] = getattr(thing, method)
    return dict(sorted(found.items()))


_BY_NAME = {
    "series": ("inputs", "history", "known"),
    "targets": ("targets",),
    "predictions": ("predictions",),
    "leak": ("leak", "proximity"),
    "penalty": ("penalty", "penalties"),
    "washout": ("washout",),
    "validation": ("validation",),
    "weights": ("A", "B", "C", "T", "f", "blocks", "diagonals", "matrix", "response", "taps"),
}
_BY_PLACE = {
    "reservoir_kernel": {"a": "series", "b": "series"},
    "estimate_state": {"outputs": "targets"},
    # NaN in this history is a gap, and a backtest's `start` may be negative.
    "metrics.mase": {"history": None},
    "backtest": {"series": "series", "model": "system", "start": None, "known": None},
    "Pooling": {"rates": None},
    "spectral_radius": {"system": "system"},
    "Ensemble": {"members": "system"},
    "RandomFeatures.from_weights": {"weights": "weights"},
    "operators.Cycle": {"weights": "weights"},
    "operators.Diagonal": {"weights": "weights"},
    "operators.Shift": {"weights": "weights"},
    "operators.FixedDegree": {"values": "weights", "columns": "size"},
    "ES2N.from_weights": {"rotation": "weights"},
}


def kinds(name, function):
    """The kind of each parameter that a row concerns, from its name or else its annotation."""
    found = {}
    for parameter in inspect.signature(function).parameters.values():
        annotation = str(parameter.annotation)
        if re.search(r"^<class 'int'>$|^int \||Sequence\[int\]", annotation):
            found[parameter.name] = "size"
        system = re.search(r"AbstractSystem|~System|\.ESN'|\.Model'", annotation)
        if system and "Callable" not in annotation:
            found[parameter.name] = "system"
        for kind, names in _BY_NAME.items():
            if parameter.name in names:
                found[parameter.name] = kind
    return found | _BY_PLACE.get(name, {})


def as_model(reservoir, matrix=C, status=jaxrc.Status.SUCCESS):
    """A model with a given readout, which needs no fit to be compiled."""
    zeros = np.zeros(reservoir.input_size)
    arrays = zeros, zeros + 1, matrix.T, np.zeros(len(matrix)), np.array(1e-2), np.int32(status)
    shift, scale, *readout, status = jax.device_put(arrays)
    return jaxrc.Model(Scaling(shift, scale), reservoir, LinearReadout(*readout), status)


def network(key=None, gain=1.0):
    return jaxrc.ESN.from_weights(gain * A, B, np.full(SIZE, 0.1))


@functools.cache
def calls(dtype="float64"):
    """By public name, for JAX's default precision `dtype`. Keywords replace their arguments."""
    call, table, everything = functools.partial, {}, public()

    def add(names, **arguments):
        for name in names.split():
            table[name] = call(everything[name], **arguments)

    esn, linear, ridge = network(), jaxrc.LinearSystem(A, B, C), jaxrc.Ridge(1e-2)
    model, driven = as_model(esn), as_model(esn, C[:1])
    data, sizes = dict(inputs=U, targets=Y), dict(input_size=CHANNELS, size=SIZE, key=None)
    matrices = dict(A=A, B=B, bias=0.1)

    add("ESN ES2N ContinuousESN DiagonalReservoir StateAffine LinearSystem.random", **sizes)
    add("BarronReservoir RandomFeatures", **sizes)
    add("weights.dense_input weights.sparse_input weights.block_input", **sizes)
    add("BarronReservoir.in_ball", **sizes, lags=2)
    add("SigSAS.projected", **sizes, delays=2)
    add("ESN.from_weights ContinuousESN.from_weights", **matrices)
    add("ES2N.from_weights", **matrices, rotation=np.eye(SIZE), proximity=0.5)
    add("LinearSystem LinearSystem.from_continuous", A=A, B=B, C=C)
    add("DiagonalReservoir.from_weights", eigenvalues=A[0], B=B)
    add("RandomFeatures.from_weights", weights=B, bias=0.1)
    add("StateAffine.from_weights", A=np.stack([A, A / 2]), b=B.T, C=C)
    add("DelayLine NVAR SigSAS", input_size=CHANNELS, delays=2)
    add("Identity Squares VolterraKernel barron.Functional.standard", input_size=CHANNELS)
    add("barron.Functional", input_size=CHANNELS, key=None)
    add("Feedback", system=esn, channels=1)
    add("Noisy", system=esn, scale=0.1)
    add("Parallel", local=esn, groups=2, overlap=0)
    table["Chain"] = call(lambda systems: jaxrc.Chain(systems), systems=esn)
    table["Concat"] = call(lambda systems: jaxrc.Concat(systems), systems=esn)
    table["Ensemble"] = call(lambda members: jaxrc.Ensemble([members]), members=model)
    add("operators.Cycle operators.Diagonal operators.Shift", weights=A[0])
    add("operators.Dense", matrix=A)
    add("operators.Banded", diagonals=A[:3])
    add("operators.BlockDiagonal", blocks=A.reshape(4, 2, 2))
    add("operators.FixedDegree", indices=np.zeros((2, SIZE), int), values=C, columns=SIZE)
    add("weights.random weights.orthogonal weights.cycle weights.banded", size=30, key=None)
    add("weights.diagonals", size=30, key=None)
    add("weights.cycle_with_jumps weights.block_diagonal weights.small_world", size=30, key=None)
    add("datasets.henon datasets.logistic datasets.lorenz datasets.lorenz96", length=10)
    add("datasets.kuramoto_sivashinsky datasets.mackey_glass datasets.narma", length=10)
    add("datasets.rossler datasets.weakly_dependent", length=10)
    add("barron.rates", size=100, input_size=1, decay=0.5, contraction=0.8)
    add("barron.static_bound", size=100, moment=1.0, input_norm=1.0)
    add("barron.conditions", reservoir=jaxrc.BarronReservoir(**sizes))

    add("Ridge KernelRidge LMS RLS RidgeCV ModelSpace Pooling losses.Huber losses.Quantile")
    add("LMS.init_state", self=jaxrc.LMS(), features=SIZE, outputs=1)
    add("RLS.init_state", self=jaxrc.RLS(), features=SIZE, outputs=1)
    add("ConstrainedLeastSquares", radius=1.0)
    add("Representer", loss="huber", penalty=1e-2)
    add("OptaxReadout", optimizer=optax.sgd(1e-3), loss="squared", steps=2)
    add("AbstractSystem.run", self=model, inputs=U)
    add("fit", reservoir=esn, **data, readout=ridge)
    add("train", model=model, **data, optimizer=optax.sgd(1e-3), steps=1)
    add("intrinsic_plasticity", network=esn, inputs=U)
    loop = dict(history=U, steps=ROWS, known=U[:, 1:])
    add("forecast", model=driven, **loop)
    add("backtest", model=model, series=U, horizon=3, start=40)
    add("Ensemble.forecast", self=jaxrc.Ensemble([driven]), **loop)
    add("Ensemble.predict", self=jaxrc.Ensemble([model]), inputs=U)
    add("fit_classifier", reservoir=esn, inputs=U, labels=LABELS, representation="steps")
    classifier = jaxrc.Classifier(model, None, jnp.asarray(1.0), None, (0, 1), "steps", 0)
    add("Classifier.scores Classifier.predict_proba Classifier.predict", self=classifier, inputs=U)
    add("Classifier.error_rate Classifier.log_loss", self=classifier, inputs=U, labels=LABELS)
    add("Classifier.with_model", self=classifier, model=model)
    options = dict(key=None, penalties=[1e-2], devices=jax.devices()[:1])
    add("sweep", build=network, grid={"gain": [1.0]}, **data, **options)
    add("tune", **data, size=SIZE, key=None, budget=16)
    add("metrics.mse metrics.nmse metrics.nrmse metrics.rmse", predictions=U, targets=Y)
    add("metrics.smape", predictions=U, targets=Y)
    add("metrics.mase", predictions=U, targets=Y, history=U)
    add("metrics.valid_time", predictions=U, targets=Y, threshold=1.9)

    add("reduce", model=model, **data, states=2, neurons=SIZE, tolerance=10)
    add("refine", model=as_model(network(gain=0.5)), **data, steps=1, validation=None)
    # Only a slow network's last state still depends on the first, and so on the outputs.
    slow = as_model(jaxrc.ESN.from_weights(A, B, np.full(SIZE, 0.1), leak=0.02))
    add("estimate_state", model=slow, inputs=U, outputs=Y)
    add("linearize", model=model)
    add("balanced_projection", model=model, inputs=U, states=2)
    add("canonicalize gramians gramian_factors hankel_singular_values is_canonical", system=linear)
    add("h2_norm peak_norm l1_norm washout_length spectral_radius", system=linear)
    add("reachable_subspace unobservable_subspace", system=linear)
    add("balanced_truncation", system=linear, order=2)
    add("impulse_response", system=linear, length=5)
    add("frequency_response", system=linear, frequencies=[0.5])
    add("change_basis", system=linear, T=np.eye(SIZE))
    add("isomorphism", a=linear, b=linear)
    add("realize", response=0.5 ** np.arange(10), order=1)
    add("shift_register", taps=A[0])
    add("morphism_residuals", f=2 * np.eye(SIZE), a=esn, b=esn, inputs=U)
    add("reservoir_kernel", reservoir=esn, a=U, b=Y)
    add("echo_state_conditions has_echo_state_property memory_capacity", system=esn)
    add("memory_curve", system=esn, lags=3)
    add("processing_capacity", system=esn, lags=[3])
    add("state_forgetting input_forgetting echo_state_test effective_rank", system=esn, inputs=U)
    add("conditional_lyapunov_spectrum", system=esn, inputs=U, count=1)
    add("lyapunov_spectrum", model=driven, **loop, count=1)
    add("kaplan_yorke_dimension", exponents=[0.1, -1.0])
    return table


def arguments(*wanted):
    """The function's name and the parameter's, for every parameter of these kinds."""
    return [
        (name, parameter)
        for name, function in public().items()
        if not any(name in names.split() for names in UNCONCERNED.values())
        for parameter, kind in kinds(name, function).items()
        if kind in wanted
    ]
