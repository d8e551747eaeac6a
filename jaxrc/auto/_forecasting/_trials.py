"""The candidates that have been backtested, and the naive forecasts among them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from ._direct import Direct
from ._loop import Loop
from ._transforms import Transforms
from ._validation import LUCK, Errors, Validation, mase

Members = tuple[Direct | Loop, ...]


class Backtested(NamedTuple):
    """A candidate, with its errors on the validation rows."""

    method: str
    settings: dict[str, Any]
    errors: Errors
    error: float
    fit: Callable[[], Members]
    """Fits it on all rows."""


class Trials:
    """Every candidate so far. It begins with the naive ones, of which `baseline` is kept."""

    def __init__(self, data: Transforms, tick: Callable[[], Any]) -> None:
        self.data, self.validation, self._tick = data, Validation(data), tick
        self.tried: list[Backtested] = []
        values, period = data.panel.values, data.period
        self.bases = Direct.BASES[: None if 1 < period < data.panel.lengths.max() - 2 else 3]
        least = np.where(values > 0, values, np.inf).min(0)
        self.floor = None if (values < 0).any() else np.where(least < np.inf, least, 1)
        """Where logarithms give way to a line; `None` if the series is not fit for them."""

        # Naive forecasts need no fit, so nearly every row can tell them apart.
        early, errors = Validation(data, early=True), {}
        options = [(base, False) for base in self.bases]
        options += [
            (b, True)
            for b in self.bases
            if self.floor is not None and ("drift" in b or "smoothing" in b)
        ]
        for base, logs in options:
            lag = period if base.startswith("seasonal") else 1
            model = Direct(base, lag, floor=self.floor if logs else None)
            errors[method := base + ", logs" * logs] = early.of(model)
            settings = {"base": base, "logs": logs}
            self.add(method, settings, self.validation.of(model), lambda model=model: (model,))
        self.naive = list(self.tried)

        # First steps do not overlap, so they are the best evidence of what kind of series this is.
        first = {method: mase(own[:, :1]) for method, own in errors.items()}
        kept = min((method for method in first if "drift" not in method), key=first.__getitem__)
        if kept in ("naive", "mean"):
            kept = "mean" if _durbin_watson(data) > 1 else "naive"
        for method, own in errors.items():
            clear = early.is_clearly_better(own, errors[kept])
            # A trend shows in the changes themselves long before it does in the errors.
            if method == _with_drift(kept) and mase(own) < mase(errors[kept]):
                lag = period if "seasonal" in kept else 1
                chance = min(_chance_of_trend(data, lag, steps) for steps in (1, 3))
                clear |= chance < (4 if 2 * mase(own) < mase(errors[kept]) else 0.5) * LUCK
            kept = method if clear else kept
        self.baseline = next(trial for trial in self.naive if trial.method == kept)
        self._early = early, errors[kept]
        self.fill = period if first.get("seasonal naive", np.inf) < 2 * first["naive"] else 1
        """From how many rows before gaps are best filled."""

    def add(
        self, method: str, settings: dict[str, Any], errors: Errors, fit: Callable[[], Members]
    ) -> Backtested:
        self.tried.append(Backtested(method, settings, errors, mase(errors), fit))
        self._tick()
        return self.tried[-1]

    def spread(self, trial: Backtested) -> tuple[np.ndarray, np.ndarray, float]:
        """That of `Validation`, from as many origins as the candidate was tried on."""
        validation, errors = (
            self._early if trial is self.baseline else (self.validation, trial.errors)
        )
        return validation.spread(errors)

    def or_baseline(self, trial: Backtested | None) -> Backtested:
        """`trial`, if it beats every naive forecast, and the baseline clearly."""
        if trial is None or any(own.error <= trial.error for own in self.naive):
            return self.baseline
        clearly = self.validation.is_clearly_better(trial.errors, self.baseline.errors)
        return trial if clearly else self.baseline


def _with_drift(method: str) -> str:
    return method.replace("naive", "drift").replace("smoothing", "smoothing with drift")


def _durbin_watson(data: Transforms) -> float:
    """The median ratio of squared changes to variance: 2 for white noise, near 0 for a walk."""
    panel, ratios = data.panel, [np.zeros(0)]
    for start, end in zip(panel.starts, panel.ends, strict=True):
        rows, filled = panel.values[start:end], data().values[start:end]
        varies = (span := np.ptp(filled, axis=0)) > 0
        rows, filled = rows[:, varies] / span[varies], filled[:, varies] / span[varies]
        changes = np.nansum((rows[1:] - filled[:-1]) ** 2, 0)
        ratios.append(changes / np.nansum((rows - np.nanmean(rows, 0)) ** 2, 0))
    return float(np.median(found)) if len(found := np.concatenate(ratios)) else 0


def _chance_of_trend(data: Transforms, lag: int, steps: int) -> float:
    """How often luck would give so large a mean change over so many steps of `lag` rows."""
    panel, lag = data.panel, lag * steps
    changes = panel.values - np.roll(panel.values, lag, 0)
    met = ~np.isnan(changes) & (panel.position >= lag)[:, None]
    unit = np.abs(changes[met]).max(initial=0) or 1
    counts, sums, squares = (
        np.add.reduceat(np.where(met, (changes / unit) ** n, 0), panel.starts) for n in range(3)
    )
    counts, sums, squares = (
        a[(counts > 2 * steps) & (squares > 0)] for a in (counts, sums, squares)
    )
    # A t-test of each series, and Fisher's method to combine them.
    t = np.abs(sums) * np.sqrt((counts / steps - 1) / (counts * squares - sums**2).clip(1e-200))
    chances = 2 * scipy.special.stdtr(counts / steps - 1, -t)
    statistic = -2 * np.log(chances + 1e-300).sum()
    return float(scipy.special.chdtrc(2 * len(t), statistic)) if len(t) else 1
