"""One contender's run on one problem, and the check of its answers against the reference."""

from dataclasses import dataclass

import numpy as np
from _contenders import Contender
from _harness import Timing, clock, peak_bytes, precision_warning, repeat
from _problem import WASHOUT, Problem, Readout

# The largest difference allowed between outputs, which have unit variance.
TOLERANCE = {"float64": 1e-6, "float32": 1e-2}
# How far the test error of a float32 fit may be from that of the float64 fit.
FLOAT32_MARGIN = 0.02
# Rounding is amplified by a closed loop, and by a readout on transients that it was not fitted to.
ROWS_COMPARED = {"forecast": slice(10), "fit": slice(WASHOUT, None)}


@dataclass(frozen=True)
class Effort:
    """How often to repeat each call, and whether to time the library's own constructor."""

    repeats: int
    patience: float
    construct: bool


@dataclass(frozen=True)
class Trial:
    """Timings and outputs by operation. The outputs of "fit" are its readout's test predictions."""

    contender: type[Contender]
    device: str
    layout: str
    timings: dict[str, Timing]
    outputs: dict[str, np.ndarray]
    readout: Readout
    test_error: float
    warned: bool
    peak_bytes: int
    construction: float | None
    loading: float
    """The seconds taken to import the library and to give it the weights."""

    @property
    def label(self) -> str:
        return f"{self.contender.name}, {self.contender.dtype}"


def run_trial(
    kind: type[Contender], problem: Problem, reference: Readout | None, effort: Effort
) -> Trial:
    """Time a fit, then the other operations with the reference readout, or else with its own."""
    contender, loading = clock(lambda: kind(problem, reference))
    (readout, timing), warned = precision_warning(
        lambda: repeat(contender.fit, effort.repeats, effort.patience)
    )
    readout = Readout(*(np.asarray(part, np.float64) for part in readout))
    timings, outputs = {"fit": timing}, {}
    for operation, call in contender.calls(reference or readout).items():
        outputs[operation], timings[operation] = repeat(call, effort.repeats, effort.patience)
    outputs["fit"] = contender.calls(readout)["predict"]() if reference else outputs["predict"]
    outputs = {operation: np.asarray(y, np.float64) for operation, y in outputs.items()}
    residual = (outputs["fit"] - problem.test[1:])[WASHOUT:]
    return Trial(
        contender=kind,
        device=contender.device,
        layout=contender.layout,
        timings=timings,
        outputs=outputs,
        readout=readout,
        test_error=float(np.sqrt(np.mean(residual**2)) / problem.test[1 + WASHOUT :].std()),
        warned=warned,
        # Read before constructing, which can take more memory than everything else.
        peak_bytes=peak_bytes(),
        construction=clock(contender.construct)[1] if effort.construct else None,
        loading=loading,
    )


def difference(trial: Trial, reference: Trial, operation: str) -> float:
    """The largest difference between two trials' outputs, over the rows that are comparable."""
    ours, theirs = trial.outputs[operation], reference.outputs[operation.split(",")[0]]
    if ours.shape != theirs.shape:
        return np.inf
    return float(np.abs(ours - theirs)[ROWS_COMPARED.get(operation, slice(None))].max())


def within_margin(single: float, double: float) -> bool:
    """Whether a float32 test error is as good as the float64 one, and not oddly better."""
    return abs(single / double - 1) <= FLOAT32_MARGIN


def disagreements(trial: Trial, reference: Trial) -> dict[str, str]:
    """The operations whose answers are not the reference's, each with what was found."""
    found = {}
    dtype = trial.contender.dtype
    for operation in trial.outputs:
        # The comparisons are negated so that NaN fails them.
        if operation == "fit" and dtype == "float32":
            if not within_margin(trial.test_error, reference.test_error):
                found[operation] = (
                    f"test NRMSE {trial.test_error:.4g} against {reference.test_error:.4g}"
                )
        elif not (gap := difference(trial, reference, operation)) <= TOLERANCE[dtype]:
            found[operation] = f"outputs differ by {gap:.1e}, above {TOLERANCE[dtype]:.0e}"
    return found
