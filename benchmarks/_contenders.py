"""Each library behind one interface, at the fastest settings that it offers.

A contender imports its library only when it is created, in a process of its own.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from _harness import describe_cpu, repeat, start_jax
from _problem import LEAK, RADIUS, WASHOUT, Problem, Readout, draw_network

Call = Callable[[], Any]
PRIVATE_PREDICT = "predict, private method under jit"


class Contender(ABC):
    """A library loaded with a problem's weights. `reference` is jaxrc's float64 readout."""

    name: ClassVar[str]
    package: ClassVar[str]
    dtype: ClassVar[str]
    device: str
    layout: str

    @abstractmethod
    def __init__(self, problem: Problem, reference: Readout | None) -> None: ...

    @abstractmethod
    def construct(self) -> Any:
        """Draw a network of the problem's size and density with the library's own constructor."""

    @abstractmethod
    def fit(self) -> Readout:
        """Run the reservoir over the training series and solve for the readout."""

    @abstractmethod
    def calls(self, readout: Readout) -> dict[str, Call]:
        """With this readout, "predict" on the test series and "forecast" from the history."""


class Jaxrc64(Contender):
    name = package = "jaxrc"
    dtype = "float64"

    def __init__(self, problem: Problem, reference: Readout | None) -> None:
        self.device = start_jax(self.dtype)
        import jax.numpy as jnp

        import jaxrc

        self.problem = problem
        A = self.construct().A if problem.diagonals else problem.A
        self.esn = jaxrc.ESN.from_weights(A, problem.B, problem.bias, leak=LEAK)
        self.layout = f"{type(self.esn.A).__name__}, {jaxrc.kernels.describe_path()}"
        self.inputs, self.targets = jnp.asarray(problem.train[:-1]), jnp.asarray(problem.train[1:])

    def construct(self) -> Any:
        return draw_network(self.problem.size, self.problem.degree, self.problem.diagonals)

    def fit(self) -> Readout:
        import jaxrc

        ridge = jaxrc.Ridge(self.problem.penalty)
        self.model = jaxrc.fit(
            self.esn, self.inputs, self.targets, readout=ridge, washout=WASHOUT, standardize=False
        )
        return Readout(self.model.readout.weights, self.model.readout.intercept)

    def calls(self, readout: Readout) -> dict[str, Call]:
        import equinox as eqx
        import jax.numpy as jnp

        import jaxrc

        model = eqx.tree_at(
            lambda model: (model.readout.weights, model.readout.intercept),
            self.model,
            tuple(map(jnp.asarray, readout)),
        )
        inputs, history = jnp.asarray(self.problem.test[:-1]), jnp.asarray(self.problem.history)
        return {
            "predict": partial(model, inputs),
            "forecast": partial(jaxrc.forecast, model, history, self.problem.steps),
        }


class Jaxrc32(Jaxrc64):
    dtype = "float32"


class ReservoirPy(Contender):
    """What the two back ends share. Each is given the faster of a sparse and a dense matrix."""

    package = "reservoirpy"
    nodes: Any
    mat_gen: Any
    array: Callable[[Any], Any]

    def __init__(self, problem: Problem, reference: Readout | None) -> None:
        self.problem = problem
        self.solver = "cholesky"
        density = problem.degree / problem.size
        builders = {}
        if density < 0.5:
            builders["sparse"] = self.sparse_matrix
        if density > 0.01:
            builders["dense"] = lambda: self.array(problem.A.toarray())
        matrices = {layout: build() for layout, build in builders.items()}
        self.layout = min(matrices, key=lambda k: repeat(self.products(matrices[k]), 3, 1)[1].best)
        self.W = matrices[self.layout]
        self.inputs, self.targets = self.array(problem.train[:-1]), self.array(problem.train[1:])

    @abstractmethod
    def sparse_matrix(self) -> Any:
        """The recurrent matrix in the back end's sparse format."""

    @abstractmethod
    def products(self, W: Any) -> Call:
        """A short run of products with `W`, by which layouts are compared."""

    @abstractmethod
    def close_loop(self, readout: Readout) -> Call:
        """The closed-loop forecast."""

    def reservoir(self) -> Any:
        B, bias = self.array(self.problem.B), self.array(self.problem.bias)
        reservoir = self.nodes.Reservoir(self.problem.size, W=self.W, Win=B, bias=bias, lr=LEAK)
        reservoir.initialize(self.inputs)
        return reservoir

    def ridge(self, readout: Readout) -> Any:
        weights, intercept = map(self.array, readout)
        ridge = self.nodes.Ridge(Wout=weights, bias=intercept)
        ridge.initialize(self.array(np.zeros(self.problem.size)))
        return ridge

    def construct(self) -> Any:
        W = self.mat_gen.normal(degree=self.problem.degree, direction="in")
        reservoir = self.nodes.Reservoir(
            self.problem.size, W=W, sr=RADIUS, lr=LEAK, input_connectivity=1.0, seed=0
        )
        reservoir.initialize(self.inputs)
        return reservoir.W

    def fit(self) -> Readout:
        from scipy.linalg import LinAlgWarning

        ridge = self.nodes.Ridge(ridge=self.problem.penalty, solver=self.solver)
        try:
            # The answer is checked afterwards, which says more than a condition number does.
            with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
                (self.reservoir() >> ridge).fit(self.inputs, self.targets, warmup=WASHOUT)
        except np.linalg.LinAlgError:
            if self.solver == "normal":
                raise
            # Cholesky is the fastest solver, but rounding can make the Gram matrix indefinite.
            self.solver = "normal"
            return self.fit()
        return Readout(ridge.Wout, ridge.bias)

    def calls(self, readout: Readout) -> dict[str, Call]:
        reservoir, ridge = self.reservoir(), self.ridge(readout)
        inputs = self.array(self.problem.test[:-1])

        def predict() -> Any:
            reservoir.reset()
            # Node by node is faster than a model of the two, which copies the states.
            return ridge.run(reservoir.run(inputs))

        return {"predict": predict, "forecast": self.close_loop(readout)}


class ReservoirPyNumPy(ReservoirPy):
    name = "ReservoirPy, NumPy"
    dtype = "float64"

    def __init__(self, problem: Problem, reference: Readout | None) -> None:
        from reservoirpy import mat_gen, nodes

        self.device = describe_cpu()
        self.nodes, self.mat_gen, self.array = nodes, mat_gen, np.asarray
        super().__init__(problem, reference)

    def sparse_matrix(self) -> Any:
        return self.problem.A

    def products(self, W: Any) -> Call:
        state = np.ones(self.problem.size)
        return lambda: [W @ state for _ in range(20)]

    def close_loop(self, readout: Readout) -> Call:
        reservoir, ridge = self.reservoir(), self.ridge(readout)

        def forecast() -> np.ndarray:
            reservoir.reset()
            outputs = [ridge.step(reservoir.run(self.problem.history)[-1])]
            for _ in range(self.problem.steps - 1):
                outputs.append(ridge.step(reservoir.step(outputs[-1])))
            return np.array(outputs)

        return forecast


class ReservoirPyJax(ReservoirPy):
    name = "ReservoirPy, JAX"
    dtype = "float32"

    def __init__(self, problem: Problem, reference: Readout | None) -> None:
        self.device = start_jax(self.dtype)
        import jax.numpy as jnp
        from reservoirpy.jax import mat_gen, nodes

        self.nodes, self.mat_gen, self.array = nodes, mat_gen, jnp.asarray
        super().__init__(problem, reference)

    def sparse_matrix(self) -> Any:
        from jax.experimental.sparse import BCOO

        return BCOO.from_scipy_sparse(self.problem.A)

    def products(self, W: Any) -> Call:
        import jax

        loop = jax.jit(lambda W, x: jax.lax.fori_loop(0, 50, lambda _, x: jax.lax.tanh(W @ x), x))
        return partial(loop, W, self.array(np.ones(self.problem.size)))

    def close_loop(self, readout: Readout) -> Call:
        from reservoirpy.jax.model import Model

        reservoir, ridge = self.reservoir(), self.ridge(readout)
        history = self.array(self.problem.history)
        # A delayed edge makes the whole loop one scan, far faster than a call for each step.
        feedback = (ridge, 1, reservoir)
        model = Model([reservoir, ridge], [(reservoir, 0, ridge), feedback])
        model.initialize(np.zeros(0))

        def forecast() -> Any:
            reservoir.reset()
            reservoir.run(history[:-1])
            model.feedback_buffers[feedback] = history[-1:]
            return model.run(iters=self.problem.steps)

        return forecast

    def calls(self, readout: Readout) -> dict[str, Call]:
        import jax

        # The public `run` compiles anew on every call; this shows the speed without that.
        reservoir, ridge = self.reservoir(), self.ridge(readout)
        run = jax.jit(lambda u: ridge._run({}, reservoir._run(reservoir.state, u)[1])[1])
        private = partial(run, self.array(self.problem.test[:-1]))
        return super().calls(readout) | {PRIVATE_PREDICT: private}


class Orc(Contender):
    """OpenReservoirComputing, whose readout has no intercept.

    It is given the series minus the reference's intercept c, and the bias b + B c. The states are
    then unchanged, and its ridge problem has exactly the reference's weights as its solution.
    """

    name = "OpenReservoirComputing"
    package = "orc"
    dtype = "float64"

    def __init__(self, problem: Problem, reference: Readout | None) -> None:
        self.device = start_jax(self.dtype)
        import equinox as eqx
        import jax.numpy as jnp
        from jax.experimental.sparse import BCOO
        from orc.forecaster import ESNForecaster

        assert reference is not None
        self.problem, self.shift = problem, reference.intercept
        self.train = jnp.asarray(problem.train - self.shift)
        self.build = partial(
            ESNForecaster,
            data_dim=1,
            res_dim=problem.size,
            leak_rate=LEAK,
            Wr_spectral_radius=RADIUS,
            Wr_density=min(problem.degree / problem.size, 1 - 1e-9),  # It fails at exactly 1.
        )
        # Its constructor makes only sparse matrices, but its step also takes a dense one.
        self.layout = "sparse" if problem.degree < problem.size / 2 else "dense"
        if self.layout == "sparse":
            flat = BCOO.from_scipy_sparse(problem.A)
            A = BCOO((flat.data[None], flat.indices[None]), shape=(1, *flat.shape))
        else:
            A = jnp.asarray(problem.A.toarray())[None]
        B, bias = jnp.asarray(problem.B)[None], jnp.asarray(problem.bias + problem.B @ self.shift)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            outline = eqx.filter_eval_shape(self.build)
        self.model = eqx.tree_at(
            lambda m: (m.driver.wr, m.embedding.win, m.driver.bias, m.readout.wout),
            outline,
            (A, B, bias, jnp.zeros((1, 1, problem.size))),
        )

    def construct(self) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self.build()

    def fit(self) -> Readout:
        from orc.forecaster import train_ESNForecaster

        model, _ = train_ESNForecaster(
            self.model, self.train, spinup=WASHOUT, beta=self.problem.penalty
        )
        return Readout(model.readout.wout[0].T, self.shift)

    def calls(self, readout: Readout) -> dict[str, Call]:
        import equinox as eqx
        import jax.numpy as jnp

        model = self.model.set_readout(
            self.model.readout.set_wout(jnp.asarray(readout.weights).T[None])
        )
        inputs = jnp.asarray(self.problem.test[:-1] - self.shift)
        history = jnp.asarray(self.problem.history - self.shift)

        return {
            "predict": partial(eqx.filter_jit(_orc_predict), model, inputs, self.shift),
            "forecast": lambda: model.forecast_from_IC(self.problem.steps, history) + self.shift,
        }


def _orc_predict(model: Any, inputs: Any, shift: Any) -> Any:
    """Outside the class, so that a loop over many models compiles it once."""
    states = model.force(inputs, model.driver.default_state())
    # One plain product is faster than the batched one of `model.readout`.
    return states[:, 0] @ model.readout.wout[0].T + shift


PEERS: dict[str, type[Contender]] = {
    "reservoirpy": ReservoirPyNumPy,
    "reservoirpy-jax": ReservoirPyJax,
    "orc": Orc,
}
