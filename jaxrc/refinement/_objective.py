"""What a refinement minimises: the errors of free runs over windows of the data."""

import contextlib
import enum
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._padding import pad_rows, padded_size
from .._programs import program
from ..core import Dataset, deviation, drive, rows_ahead
from ..families import ESN
from ._network import SmallNetwork

REST_STEPS = 4096
_LEAD, _FEWEST_STEPS = 100, 512
# How many times each row may be run, as part of closed-loop windows.
_MOST_OVERLAP = 8


class Role(enum.IntEnum):
    """What becomes of a row's outputs."""

    IGNORED = 0
    FITTED = 1
    HELD_OUT = 2
    BOUNDED = 3
    """They have no target, but must stay within the targets' range."""


class Windows(NamedTuple):
    """Runs of one length. Targets are standardised, and zero where they are not used."""

    inputs: Float[np.ndarray, "windows steps inputs"]
    targets: Float[np.ndarray, "windows steps outputs"]
    roles: Int[np.ndarray, "windows steps"]
    free: bool = False
    """Whether each has an initial state of its own, which is fitted too."""
    forced: int | None = None
    """After how many steps the loop closes, if it does."""
    firsts: tuple[int, ...] = ()
    """The rows of a data set at which they begin, where that is known."""

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Windows":
        """With each array changed in the same way."""
        inputs, targets, roles = map(function, self[:3])
        return self._replace(inputs=inputs, targets=targets, roles=roles)


class Run(NamedTuple):
    states: Float[np.ndarray, "windows steps states"]
    residuals: Float[np.ndarray, "windows steps outputs"]
    """Zero in the rows that are not fitted, or are within their bounds."""


class Errors(NamedTuple):
    runs: list[Run]
    fitted: Float[np.ndarray, " outputs"]
    held_out: Float[np.ndarray, " outputs"]
    """Mean squares, which are infinite for a run that diverges, and zero without rows."""

    @property
    def scores(self) -> Float[np.ndarray, " outputs"]:
        """The NRMSEs of the held-out rows. To beat those of the fitted ones would be luck."""
        return np.sqrt(np.maximum(self.held_out, self.fitted))

    @property
    def score(self) -> float:
        """Their mean."""
        return float(self.scores.mean())

    @property
    def correlation_time(self) -> float:
        """How many rows of residuals are worth one independent row, by their first differences."""
        with np.errstate(all="ignore"):
            squares = sum(np.sum(run.residuals**2) for run in self.runs)
            changes = sum(np.sum(np.diff(run.residuals, axis=1) ** 2) for run in self.runs)
            return float(np.fmax(4 * np.divide(squares, changes) - 1, 1))


class Objective(NamedTuple):
    windows: list[Windows]
    shift: Float[np.ndarray, " outputs"]
    scale: Float[np.ndarray, " outputs"]
    """The targets' mean and deviation."""
    bounds: Float[np.ndarray, "2 outputs"]
    """The range of the standardised targets."""
    feedback: Float[np.ndarray, "inputs outputs"] | None = None
    """What a closed loop adds to the inputs for each standardised output."""
    lead: int = 0
    """How many steps of the resting input precede each window."""

    @staticmethod
    def of(targets: Float[np.ndarray, "rows outputs"]) -> "Objective":
        """One without windows yet, for targets like these."""
        shift, scale = targets.mean(0, dtype=np.float64), deviation(targets)
        return Objective(
            [], shift, scale, (np.stack([targets.min(0), targets.max(0)]) - shift) / scale
        )

    def count(self, role: Role) -> int:
        """How many rows have this role."""
        return sum(int(np.sum(windows.roles == role)) for windows in self.windows)

    def with_rows(
        self,
        data: Dataset,
        held_out: Bool[np.ndarray, " rows"],
        firsts: Int[np.ndarray, " windows"],
        ends: Int[np.ndarray, " windows"],
        free: bool = False,
    ) -> "Objective":
        """With these windows of `data` too. Those of about one length are run together."""
        roles = np.where(data.used, np.where(held_out, Role.HELD_OUT, Role.FITTED), Role.IGNORED)
        targets = np.where(data.used[:, None], (data.targets - self.shift) / self.scale, 0)
        sizes, added = np.array([padded_size(int(n), 64, 2) for n in ends - firsts]), []
        for own in (sizes == size for size in np.unique(sizes)):
            rows = firsts[own, None] + np.arange((ends - firsts)[own].max())
            inside, rows = rows < ends[own, None], np.minimum(rows, ends[own, None] - 1)
            inputs = data.inputs[rows].astype(np.float64)
            added.append(
                Windows(
                    inputs,
                    targets[rows],
                    (inside * roles[rows]).astype(np.int8),
                    free,
                    None,
                    tuple(firsts[own]),
                )
            )
        return self._replace(windows=[*self.windows, *added])

    def with_series(
        self, data: Dataset, held_out: Bool[np.ndarray, " rows"], free: bool = False
    ) -> "Objective":
        """With each series of `data` as a window too."""
        return self.with_rows(data, held_out, *data.windows(None), free)

    def with_forecasts(
        self,
        data: Dataset,
        held_out: Bool[np.ndarray, " rows"],
        lead: int,
        horizon: int,
        offsets: Float[np.ndarray, " outputs"],
    ) -> "Objective":
        """With windows of `lead` true inputs and a forecast too, if `data` has room for any.

        The fed-back inputs are `offsets` plus the `feedback`.
        """
        assert self.feedback is not None
        room = rows_ahead(data, data.used & (data.positions >= lead))
        origins = np.flatnonzero(room >= horizon)[:: -(-(lead + horizon) // _MOST_OVERLAP)]
        if not origins.size:
            return self
        *earlier, added = self.with_rows(data, held_out, origins - lead, origins + horizon).windows
        added.roles[:, :lead] = Role.IGNORED
        added.inputs[:, lead + 1 :, np.abs(self.feedback).argmax(0)] = offsets
        return self._replace(windows=[*earlier, added._replace(forced=lead + 1)])

    def after_rest(self, rest: Float[np.ndarray, " inputs"]) -> "Objective":
        """With a stretch of this input before each run, in which the outputs are bounded."""
        # Many short series get short stretches, which the start's own settling makes up for.
        steps = int(np.clip(8 * _LEAD // sum(len(own.roles) for own in self.windows), 8, _LEAD))

        def led(windows: Windows) -> Windows:
            def lead(array: np.ndarray, fill: Any) -> np.ndarray:
                shape = len(array), steps, *array.shape[2:]
                return np.concatenate([np.full(shape, fill, array.dtype), array], 1)

            roles = lead(windows.roles, Role.IGNORED)
            roles[0, steps // 4 : steps] = Role.BOUNDED
            return Windows(lead(windows.inputs, rest), lead(windows.targets, 0), roles)

        return self._replace(windows=list(map(led, self.windows)), lead=steps)

    def with_rest(self, rest: Float[np.ndarray, " inputs"]) -> "Objective":
        """With a run on this input alone too, in which the outputs are bounded."""
        steps = int(np.clip(max(own.roles.shape[1] for own in self.windows), 4 * _LEAD, REST_STEPS))
        roles = np.zeros(steps, np.int8)
        roles[_LEAD :: steps // 40] = Role.BOUNDED
        added = np.tile(rest, (1, steps, 1)), np.zeros((1, steps, len(self.shift))), roles[None]
        return self._replace(windows=[*self.windows, Windows(*added)])

    def ignoring(self, role: Role) -> "Objective":
        """With the rows of this role left out."""
        roles = (own.roles * (own.roles != role) for own in self.windows)
        return self._replace(
            windows=[w._replace(roles=r) for w, r in zip(self.windows, roles, strict=True)]
        )

    def leading(self, share: float) -> "Objective":
        """About this share of each window with a free initial state, if rows to fit remain."""
        # Few lengths need few programs.
        parts = 1 if share > 0.7 else padded_size(round(1 / share))

        def shortened(own: Windows) -> Windows:
            steps = max(own.roles.shape[1] // parts, 8 * _LEAD) if own.free else None
            return own.map(lambda a: a[:, :steps])

        shorter = self._replace(windows=list(map(shortened, self.windows)))
        return (
            shorter if 2 * parts * shorter.count(Role.FITTED) >= self.count(Role.FITTED) else self
        )

    def cut(self, length: int, before: list[np.ndarray]) -> tuple["Objective", list[np.ndarray]]:
        """Windows with free initial states cut to this length, and the states `before` each."""

        def pieces(array: np.ndarray) -> np.ndarray:
            padding = [(0, 0), (0, -array.shape[1] % length), (0, 0)][: array.ndim]
            return np.pad(array, padding).reshape(-1, length, *array.shape[2:])

        windows = [own.map(pieces) if own.free else own for own in self.windows]
        pairs = zip(self.windows, before, strict=True)
        return self._replace(windows=windows), [
            (pieces(z) if own.free else z)[:, 0] for own, z in pairs
        ]

    def states_before(self, starts: list[np.ndarray], errors: Errors) -> list[np.ndarray]:
        """The state that each row reads, from a run of these windows or of their pieces."""
        found = []
        for own, start, run in zip(self.windows, starts, errors.runs, strict=True):
            z = np.concatenate([start[:, None], run.states[:, :-1]], 1)
            z = z.reshape(len(own.roles), -1, z.shape[2])[:, : own.roles.shape[1]]
            found.append(np.where(np.abs(z) < 1e3, z, 0))
        return found

    def errors(self, network: SmallNetwork, starts: list[np.ndarray]) -> Errors:
        """Those of `network`, whose windows begin in these states."""
        runs, sums = [], np.zeros((2, len(self.shift)))
        with np.errstate(all="ignore"):
            for windows, start in zip(self.windows, starts, strict=True):
                z = free_run(network, start, windows.inputs[:, : windows.forced])
                if self.feedback is not None:
                    later = windows.inputs[:, windows.forced :]
                    z = np.concatenate(
                        [z, free_run(network.closed(self.feedback), z[:, -1], later)], 1
                    )
                y, roles = network.read(z), windows.roles
                misses, bounded = y - windows.targets, roles == Role.BOUNDED
                misses[bounded] = y[bounded] - y[bounded].clip(*self.bounds)
                sums[1] += np.sum(misses[roles == Role.HELD_OUT] ** 2, 0)
                misses[(roles != Role.FITTED) & ~bounded] = 0
                sums[0] += np.einsum("wtj,wtj->j", misses, misses)
                sums += 0 if np.abs(z[:, -1]).max(initial=0) < 1e12 else np.inf
                runs.append(Run(z, misses))
        counts = [[max(self.count(role), 1)] for role in (Role.FITTED, Role.HELD_OUT)]
        return Errors(runs, *np.where(np.isfinite(sums), sums, np.inf) / counts)

    def starts(self, network: SmallNetwork) -> list[np.ndarray]:
        """The network's own initial state, for each window."""
        return [np.tile(network.start, (len(windows.roles), 1)) for windows in self.windows]

    def sample(self, errors: Errors) -> tuple[np.ndarray, np.ndarray]:
        """The states and the targets of the fitted rows."""
        rows = [windows.roles == Role.FITTED for windows in self.windows]
        z = [run.states[own] for run, own in zip(errors.runs, rows, strict=True)]
        y = [windows.targets[own] for windows, own in zip(self.windows, rows, strict=True)]
        return np.concatenate(z), np.concatenate(y)

    def visited(self, errors: Errors) -> tuple[np.ndarray, np.ndarray]:
        """The states that the scored rows read, in order, and their inputs, with the loop open."""
        z, u = [], []
        for windows, run in zip(self.windows, errors.runs, strict=True):
            rows = np.isin(windows.roles[:, 1:], (Role.FITTED, Role.HELD_OUT))
            if windows.forced is not None:
                rows = np.broadcast_to(np.arange(1, rows.shape[1] + 1) < windows.forced, rows.shape)
            z.append(run.states[:, :-1][rows])
            u.append(windows.inputs[:, 1:][rows])
        return np.concatenate(z), np.concatenate(u)


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Float64 on the CPU, for this thread: a tiny network's steps would not fill an accelerator."""
    platforms = jax.config.jax_platforms  # pyright: ignore[reportAttributeAccessIssue]
    elsewhere = jax.default_backend() != "cpu" and "cpu" in (platforms or "cpu")
    device = jax.default_device("cpu") if elsewhere else contextlib.nullcontext()
    with jax.enable_x64(True), device:
        yield


def free_run(
    network: SmallNetwork,
    starts: Float[np.ndarray, "windows states"],
    inputs: Float[np.ndarray, "windows steps inputs"],
) -> Float[np.ndarray, "windows steps states"]:
    """The state after each step."""
    (count, steps, _), shape = inputs.shape, padded_shape(inputs)
    with on_host():
        given = pad_rows(starts, shape[0]), pad_windows(inputs, shape)
        return np.asarray(program(_states, 1)(network.as_esn(), *given))[:count, :steps]


def padded_shape(array: np.ndarray) -> tuple[int, int]:
    """The windows and the steps at which it is run, so that many lengths share a program."""
    count, steps = array.shape[:2]
    fewest = max(_FEWEST_STEPS // padded_size(count), 8)
    return padded_size(count, 1, 8), padded_size(steps, fewest, 16)


def pad_windows(array: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """With zeros up to so many windows and steps."""
    padded = np.zeros((*shape, *array.shape[2:]), array.dtype)
    padded[: len(array), : array.shape[1]] = array
    return padded


def _states(network: ESN, starts: Any, inputs: Any) -> Array:
    return jax.vmap(lambda x, u: drive(network, x, u, cut=False)[1])(starts, inputs)


def resting_input(inputs: Float[np.ndarray, "rows inputs"]) -> Float[np.ndarray, " inputs"]:
    """The input under which a model rests: zero, or for a channel far from it its nearest value."""
    low, high = inputs.min(0), inputs.max(0)
    return np.where(np.abs(near := np.clip(0, low, high)) <= 0.1 * high - 0.1 * low, 0, near)


def resting_state(run: Float[np.ndarray, "steps states"]) -> Float[np.ndarray, " states"]:
    """The last state of a run under a constant input, or the first if the run drifts away."""
    with np.errstate(all="ignore"):
        first, middle, last = (np.abs(part).max(initial=0) for part in np.array_split(run, 3))
        return run[-1] if last <= 1.05 * max(first, middle) and np.isfinite(last) else run[0]


def at_rest(network: SmallNetwork, rest: Float[np.ndarray, " inputs"]) -> SmallNetwork:
    """`network`, starting where a long stretch of this input leaves it."""
    run = free_run(network, network.start[None], np.tile(rest, (1, REST_STEPS, 1)))[0]
    z = start = resting_state(run)
    # A lightly damped model still rings after that, and Newton's method finds where it will stop.
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        after, jacobian = network.step(z, rest)
        for _ in range(8):
            z = z + np.linalg.solve(np.eye(len(z)) - jacobian, after - z)
            after, jacobian = network.step(z, rest)
        near = np.abs(z - start).max() <= np.ptp(run, axis=0).max()
        if (
            near
            and np.abs(after - z).max() < 1e-9
            and np.abs(np.linalg.eigvals(jacobian)).max() < 1
        ):
            start = z
    return network._replace(start=start)


def rests(network: SmallNetwork, rest: Float[np.ndarray, " inputs"]) -> bool:
    """Whether this input leaves the initial state as it is."""
    move = free_run(network, network.start[None], rest[None, None])[0, 0] - network.start
    return bool(np.abs(move).max() <= 1e-4 * np.abs(network.start).max())
