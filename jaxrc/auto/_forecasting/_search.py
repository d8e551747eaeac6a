"""A forecaster for real series, in one call."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from ..._candidates import Candidate, Candidates
from ..._checks import as_key, as_size, require_host
from ..._frames import names_of
from ..._memory import require_memory
from ..._progress import progress
from ...core import standard_moments
from ...families import ESN
from .._selection import Selection
from ._direct import Direct, Origins
from ._model import Forecaster
from ._panel import Columns, read_panel
from ._ridge import fit_path
from ._transforms import Transforms
from ._validation import Errors, Validation, mase, thinned

_PENALTIES = 10.0 ** np.array([-8, -5, -3, -2, -1, 0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5])
_MOST_LAGS, _MOST_FEATURES, _MOST_OUTPUTS = 512, 1100, 4096
# The windows that a candidate is fitted on. The winner gets them all.
_MOST_WINDOWS, _FEWEST_WINDOWS = 32_768, 8
_NEURONS, _MOST_MEMBERS = 200, 4
OPT = {"scales": (0.3, 1.0), "reservoir": True}


def forecaster(
    series: Any,
    horizon: int,
    *,
    period: int | None = None,
    known: Any = None,
    budget: int = 64,
    key: PRNGKeyArray | None = None,
) -> Selection:
    """A forecaster of the next `horizon` rows, chosen by backtests on the last rows of the series.

    It tries naive forecasts, ridge regressions on lags with and without a reservoir's state, and an
    echo state network in closed loop. A naive forecast is kept unless another is clearly better.
    The winner, which may be the mean of a few, is fitted again on all rows. Errors are MASEs.

    Args:
        series: `(time, channels)` or a pandas object, with NaN or absent dates where values are
            missing. A list or a stack is a panel, for which one model is fitted.
        horizon: The rows to forecast.
        period: The rows of a season. `None` takes a day, a week or a year from the dates, if any.
        known: Covariates whose future will be known, in the rows of `series`. Each row may act on
            the series' row of the same instant. A panel takes one for each series, or one for all.
        budget: The most candidates beside the naive ones, and the most networks that tune a loop.
        key: Draws the reservoirs.

    Returns:
        A `Selection`, whose model is a `Forecaster`.

    Examples:
        >>> import numpy as np, jaxrc
        >>> sales = np.tile([3.0, 5, 4, 9], 10) + np.arange(40)
        >>> chosen = jaxrc.auto.forecaster(sales, 3, period=4)
        >>> chosen.model.method, chosen.model.predict(sales)[:, 0].tolist()
        ('seasonal drift', [43.0, 46.0, 46.0])
    """
    require_host("auto.forecaster", "`fit`", series, known, key)
    horizon, budget, key = as_size("horizon", horizon), as_size("budget", budget, 0), as_key(key)
    require_memory(2e5 * horizon, f"A forecaster of {horizon:,} steps", "lower `horizon`")
    names = names_of(series), names_of(known)
    panel = read_panel(
        "series", series, known, horizon, (Columns(None, names[0]), Columns(None, names[1]))
    )
    calendar = panel.sources[int(panel.lengths.argmax())].calendar
    period = (calendar.period if calendar else 1) if period is None else as_size("period", period)
    moments = _moments(panel.known)
    data = Transforms(panel, period, *moments)
    with progress(None, "Choosing", "candidates") as bar, warnings.catch_warnings(action="ignore"):
        search = _Search(data, budget, key, bar.update)
        baseline = search.baseline()
        winner = search.best()
        if winner is None or not search.beats(winner, baseline):
            winner = baseline
        members = winner.fit()
    values = panel.values
    rests = (np.nanmin(values, 0) == 0) & ((values == 0).sum(0) > 2)
    model = Forecaster(
        horizon,
        period,
        winner.method,
        *names,
        calendar and calendar.name,
        members,
        moments,
        np.where(rests, 0, -np.inf),
        *search.validation.spread(winner.errors),
    )
    rows = [
        Candidate(t.method, None, t.settings.get("neurons"), None, t.error) for t in search.trials
    ]
    settings = {"method": winner.method, "period": period} | winner.settings
    return Selection(model, winner.error, baseline.error, settings, Candidates(rows))


def _moments(rows: np.ndarray) -> np.ndarray:
    given = ~np.isnan(rows)
    if not given.any(0).all():
        raise ValueError(f"Channel {given.any(0).argmin()} of `known` holds only NaN.")
    return np.array(standard_moments(np.nan_to_num(rows), None, given))


class _Trial(NamedTuple):
    method: str
    settings: dict[str, Any]
    errors: Errors
    error: float
    fit: Callable[[], tuple[Any, ...]]
    """The members, from all rows."""


class _Form(NamedTuple):
    """A ridge regression, but for its penalty."""

    lags: int
    base: str
    recursive: bool = False
    logs: bool = False
    own_scale: bool = True
    joint: bool = False
    input_scale: float | None = None
    """That of the reservoir, if there is one."""

    def __str__(self) -> str:
        words = {
            "logs": self.logs,
            "joint": self.joint,
            "one scale": not self.own_scale and not self.joint,
            "recursive": self.recursive,
        }
        reservoir = f" and a reservoir of input scale {self.input_scale}" * bool(self.input_scale)
        return ", ".join(
            [
                f"ridge on {self.lags} lags{reservoir}",
                f"from {self.base}",
                *filter(words.get, words),
            ]
        )


class _Search:
    def __init__(self, data: Transforms, budget: int, key: PRNGKeyArray, tick: Any) -> None:
        self.data, self.validation, self.trials = data, Validation(data), list[_Trial]()
        self._budget, self._key, self._tick = budget, key, tick
        self._tried = dict[_Form, _Trial | None]()
        panel, period = data.panel, data.period
        self._channels, self._known = panel.values.shape[1], panel.known.shape[1]
        self._rows = int(np.quantile(panel.lengths, 0.75))
        self._bases = Direct.BASES[: None if 1 < period < panel.lengths.max() - 2 else 3]
        positive = np.where(panel.values > 0, panel.values, np.inf).min(0)
        self._floor = None if (panel.values < 0).any() else np.where(positive < np.inf, positive, 1)
        self._fill = 1

    def baseline(self) -> _Trial:
        early, errors, trials = Validation(self.data, True), {}, {}
        for base in self._bases:
            model = Direct(base, self.data.period if base.startswith("seasonal") else 1)
            errors[base] = early.errors(model.forecasts(self.data, early.origins))
            own = self.validation.errors(model.forecasts(self.data, self.validation.origins))
            trials[base] = self._add(base, {}, own, lambda model=model: (model,))
        first = {base: mase(own[:, :1]) for base, own in errors.items() if "drift" not in base}
        chosen = min(first, key=first.__getitem__)
        if first.get("seasonal naive", np.inf) < 2 * first["naive"]:
            self._fill = self.data.period
        for base in errors:
            if early.is_clearly_better(errors[base], errors[chosen]):
                chosen = base
        self._baselines = list(trials.values())
        return trials[chosen]

    def beats(self, trial: _Trial, baseline: _Trial) -> bool:
        lowest = trial.error < min(own.error for own in self._baselines)
        return lowest and self.validation.is_clearly_better(trial.errors, baseline.errors)

    def best(self) -> _Trial | None:
        period, base = self.data.period, min(self._baselines, key=_error).method
        ladder = [2, 4, 8, 16, 32, 64, 128, 256, 512]
        if "seasonal naive" in self._bases:
            seasons = [n * period + 1 for n in (1, 2, 4, 7, 14, 21)]
            ladder = [n for n in ladder if n < period / 2 or n > 1.4 * seasons[-1]] + seasons
        ladder = [n for n in ladder if n <= min(max(_MOST_LAGS, period + 1), 0.75 * self._rows)]

        def vary(**options: Iterable[Any]) -> None:
            """Try each option on the best form so far."""
            for name, values in options.items():
                if forms := self._ranked():
                    for value in values:
                        self._try(forms[0]._replace(**{name: value}))

        for lags in ladder:
            own = base if lags > period or not base.startswith("seasonal") else "naive"
            for recursive in (True, False):
                self._try(_Form(lags, own, recursive))
        vary(logs=[True] * (self._floor is not None), base=self._bases)
        vary(own_scale=[False] * (self._known > 0), recursive=[False, True], lags=ladder)
        if self._channels > 1 and self._tried:
            for lags in ladder[:4]:
                for recursive in (True, False):
                    self._try(_Form(lags, "mean", recursive, own_scale=False, joint=True))
        for form in self._ranked()[:1] * OPT["reservoir"]:
            for scale in OPT["scales"]:
                self._try(form._replace(recursive=False, input_scale=scale))
        vary(logs=[False, True] * (self._floor is not None))
        return self._averaged([self._tried[form] for form in self._ranked()])

    def _ranked(self) -> list[_Form]:
        errors = {form: trial.error for form, trial in self._tried.items() if trial}
        return sorted(errors, key=errors.__getitem__)

    def _averaged(self, trials: list[Any]) -> _Trial | None:
        """The best, and then whichever lowers the error of the mean most, while any does."""
        chosen, total = trials[:1], trials[0].errors if trials else 0
        while 0 < len(chosen) < min(_MOST_MEMBERS, len(trials)):
            others = [t for t in trials if not any(t is own for own in chosen)]
            next_one = min(others, key=lambda t: mase(total + t.errors))
            if mase(total + next_one.errors) / (len(chosen) + 1) > 0.998 * mase(total) / len(
                chosen
            ):
                break
            chosen, total = [*chosen, next_one], total + next_one.errors
        if len(chosen) < 2:
            return next(iter(chosen), None)
        settings = {"members": tuple(t.settings for t in chosen)}
        return self._add(
            f"mean of {len(chosen)} ridges",
            settings,
            total / len(chosen),
            lambda: tuple(member for t in chosen for member in t.fit()),
        )

    def _add(self, method: str, settings: dict[str, Any], errors: Errors, fit: Any) -> _Trial:
        self.trials.append(_Trial(method, settings, errors.astype(np.float32), mase(errors), fit))
        self._tick()
        return self.trials[-1]

    def _try(self, form: _Form) -> None:
        if form in self._tried or len(self.trials) - len(self._baselines) >= self._budget:
            return
        self._tried[form] = None
        data, validation, horizon = self.data, self.validation, self.data.panel.horizon
        if (model := self._model(form)) is None:
            return
        errors = np.empty((len(_PENALTIES), *validation._truth.shape), np.float32)
        each = 1 if form.joint else self._channels
        for fold in validation.folds:
            origins = thinned(self._windows(form, fold.ends), max(_MOST_WINDOWS // each, 64))
            states = 0 if model.reservoir is None else model.reservoir.size
            if len(origins) * each < max(_FEWEST_WINDOWS, states):
                return
            path = fit_path(model, data, origins, form.recursive)
            blocks = [b for _, b in model.blocks(data, validation.origins[fold.chosen], horizon)]
            for own, penalty in zip(errors, _PENALTIES, strict=True):
                if (weights := path(penalty)) is None:
                    own[fold.chosen] = np.inf
                else:
                    found = np.concatenate([model.read(block, weights) for block in blocks])
                    own[fold.chosen] = validation.errors(found, fold.chosen)
        scores = [mase(own) for own in errors]
        if np.isfinite(scores[best := int(np.argmin(scores))]):
            settings = form._asdict() | {"penalty": float(_PENALTIES[best])}
            fit = functools.partial(self._fit, form, model, best)
            self._tried[form] = self._add(str(form), settings, errors[best], fit)

    def _fit(self, form: _Form, model: Direct, penalty: int) -> tuple[Direct]:
        origins = self._windows(form, self.data.panel.lengths)
        path = fit_path(model, self.data, origins, form.recursive)
        weights = next((own for own in map(path, _PENALTIES[penalty:]) if own is not None), None)
        return (dataclasses.replace(model, weights=weights),)

    def _windows(self, form: _Form, ends: np.ndarray) -> Origins:
        """The origins whose targets lie before `ends`, and that have most of their lags."""
        panel = self.data.panel
        last = ends - (1 if form.recursive else panel.horizon)
        least = max(
            self.data.period + 1 if form.base.startswith("seasonal") else 2, min(form.lags, 4)
        )
        first = np.clip(last // 2, min(least, form.lags), form.lags).clip(2)
        inside = (panel.position >= panel.by_row(first)) & (panel.position <= panel.by_row(last))
        return np.flatnonzero(inside)

    def _model(self, form: _Form) -> Direct | None:
        """One without weights, unless the form is impossible or too large."""
        data, group = self.data, self._channels if form.joint else 1
        horizon, floor = data.panel.horizon, self._floor if form.logs else None
        if form.recursive and form.input_scale:
            return None
        if form.base.startswith("seasonal") and form.lags <= data.period:
            return None
        scale, reservoir = None, None
        if not form.own_scale:
            scale = data(floor, self._fill).scale[data.panel.ends - 1].mean(0)
        if form.input_scale:
            inputs = Direct.SIGNALS * group
            reservoir = ESN(
                inputs,
                _NEURONS,
                key=self._key,
                spectral_radius=0.9,
                input_scale=form.input_scale / group**0.5,
            )
        known_lags = min(form.lags, 256 // max(self._known, 1))
        model = Direct(
            form.base, self._fill, form.lags, known_lags, form.joint, floor, scale, reservoir
        )
        width = model.width(self._channels, self._known, 1 if form.recursive else horizon)
        small = width <= _MOST_FEATURES + data.period and group * horizon <= max(
            _MOST_OUTPUTS, horizon
        )
        return model if small else None


def _error(trial: _Trial) -> float:
    return trial.error
