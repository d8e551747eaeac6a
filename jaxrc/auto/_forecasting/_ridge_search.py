"""A coordinate search among ridge regressions on lags, and the mean of the best few."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from ...families import ESN
from ._direct import Direct, Origins
from ._ridge import Path, fit_path
from ._trials import Backtested, Trials
from ._validation import mase, thinned

_PENALTIES = 10.0 ** np.array([-8, -4, -2, -1, 0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5])
_PILOT_PENALTY = 100
_MOST_LAGS, _MOST_FEATURES, _MOST_WEIGHTS = 512, 1024, 2**23
# The windows that a candidate is fitted on, for every two regimes. The winner gets them all.
_MOST_WINDOWS, _FEWEST_WINDOWS = 32_768, 8
_NEURONS, _LEAKS, _REGIMES = 200, (0.02, 1.0), (3, 6)
_MOST_MEMBERS = 4
# Logarithms keep small values in proportion, which MASE hardly sees, so they win a near tie.
_WITH_LOGS = 0.98


class Form(NamedTuple):
    """A ridge regression, but for its penalty."""

    lags: int
    base: str
    recursive: bool = False
    logs: bool = False
    own_scale: bool = True
    joint: bool = False
    squares: bool = False
    regimes: int = 1
    robust: bool = False
    leak: float | None = None
    """The least of the reservoir's, which reach up to 1; `None` for no reservoir."""

    def __str__(self) -> str:
        words = {
            "recursive": self.recursive,
            "logs": self.logs,
            "joint": self.joint,
            "one scale": not self.own_scale and not self.joint,
            "squares": self.squares,
            f"{self.regimes} regimes": self.regimes > 1,
            "robust": self.robust,
        }
        reservoir = f" and a {'fast' if self.leak == 1 else 'leaky'} reservoir" * bool(self.leak)
        name = f"ridge on {self.lags} lags{reservoir}"
        return ", ".join([name, f"from {self.base}", *filter(words.get, words)])


class RidgeSearch:
    """Each form is backtested at every penalty, from one pass over its windows."""

    def __init__(self, trials: Trials, budget: int, key: PRNGKeyArray) -> None:
        self._trials, self._budget, self._key = trials, budget, key
        self._data, self._tried = trials.data, dict[Form, Backtested | None]()
        self._channels, self._known = self._data.panel.values.shape[1], self._data.known.shape[1]
        self.first_steps = [np.inf, np.inf]
        """The least error of a first step at any penalty, of the linear forms and of the others."""

    def run(self) -> list[Backtested]:
        """The candidates, the best first. One that only a small budget leaves out comes late."""
        trials, period, ladder = self._trials, self._data.period, self._ladder()
        linear = (trial for trial in trials.naive if "smoothing" not in trial.method)
        naive = min(linear, key=lambda trial: trial.error).settings
        one_scale = self._known > 0 and len(self._data.panel.lengths) == 1
        logs = [False, True] * (trials.floor is not None)

        def form(lags: int, recursive: bool) -> Form:
            short = lags <= period and naive["base"].startswith("seasonal")
            base = "naive" if short else naive["base"]
            return Form(lags, base, recursive, naive["logs"], not one_scale)

        for lags in sorted(ladder, key=lambda n: abs(np.log(n / max(4 * period, 16)))):
            self._try(form(lags, True))
        if self._known:
            self._vary(squares=[True], own_scale=[False, True], logs=logs, lags=ladder[:6])
        self._vary(recursive=[False], logs=logs, base=trials.bases)
        for best in self._ranked()[:1]:
            for lags in ladder:
                self._try(best._replace(lags=lags, recursive=False))
        for lags in ladder[:4] * (self._channels > 1):
            for recursive in (True, False):
                self._try(Form(lags, "mean", recursive, own_scale=False, joint=True))
        self._vary(regimes=_REGIMES, recursive=[False, True])
        for best in self._ranked()[:1]:
            for leak in _LEAKS:
                self._try(best._replace(recursive=False, leak=leak))
        self._vary(robust=[True], logs=logs)
        return [trial for own in self._ranked() if (trial := self._tried[own])]

    def _ladder(self) -> list[int]:
        """The numbers of lags: powers of two, or whole periods and the row before them."""
        period, ladder = self._data.period, [2**n for n in range(1, 10)]
        if "seasonal naive" in self._trials.bases:
            seasons = [n * period + 1 for n in (1, 2, 4, 7, 14, 21)]
            ladder = [
                n for n in ladder if n <= min(period / 2, 8) or n > 1.4 * seasons[-1]
            ] + seasons
        rows = np.quantile(self._data.panel.lengths, 0.75)
        return sorted(n for n in ladder if n <= min(max(_MOST_LAGS, period + 1), 0.75 * rows))

    def _vary(self, **options: Iterable[Any]) -> None:
        """Try the values of each setting in turn, on the best form so far."""
        for name, values in options.items():
            for best in self._ranked()[:1]:
                for value in values:
                    self._try(best._replace(**{name: value}))

    def _ranked(self) -> list[Form]:
        scores = {f: t.error * (_WITH_LOGS if f.logs else 1) for f, t in self._tried.items() if t}
        return sorted(scores, key=scores.__getitem__)

    def _try(self, form: Form) -> None:
        if form in self._tried or len(self._ranked()) >= self._budget:
            return
        self._tried[form], validation = None, self._trials.validation
        each = 1 if form.joint else self._channels
        most = max(_MOST_WINDOWS * (1 + form.regimes) // 2 // each, 64)
        windows = [thinned(self._windows(form, fold.ends), most) for fold in validation.folds]
        needed = (_FEWEST_WINDOWS, bool(form.leak) * _NEURONS, (form.regimes - 1) * 8 * form.lags)
        if len(windows[0]) * each < max(needed) or not (model := self._model(form, windows[0])):
            return
        errors = [[] for _ in _PENALTIES]
        for fold, origins in zip(validation.folds, windows, strict=True):
            path, held = self._path(form, model, origins), validation.origins[fold.chosen]
            blocks = [own for _, own in model.blocks(self._data, held, self._data.panel.horizon)]
            for own, penalty in zip(errors, _PENALTIES, strict=True):
                if (weights := path(penalty)) is not None:
                    found = np.concatenate([block.forecasts(weights) for block in blocks])
                    own.append(validation.errors(found, fold.chosen))
        stable = {k: validation.joined(e) for k, e in enumerate(errors) if len(e) == len(windows)}
        if not stable:
            return
        first = min(mase(own[:, :1]) for own in stable.values())
        nonlinear = bool(form.leak) or form.regimes > 1
        self.first_steps[nonlinear] = min(self.first_steps[nonlinear], first)
        best = min(stable, key=lambda k: mase(stable[k]))

        def fit() -> tuple[Direct]:
            path = self._path(form, model, self._windows(form, self._data.panel.lengths))
            # With more rows a recursion may turn unstable. An infinite penalty leaves the base.
            paths = map(path, [*_PENALTIES[best:], np.inf])
            return (dataclasses.replace(model, weights=next(w for w in paths if w is not None)),)

        settings = form._asdict() | {"penalty": float(_PENALTIES[best])}
        settings["neurons"] = _NEURONS if form.leak else None
        self._tried[form] = self._trials.add(str(form), settings, stable[best], fit)

    def _path(self, form: Form, model: Direct, origins: Origins) -> Path:
        path = fit_path(model, self._data, origins, form.recursive)
        if form.robust:
            return fit_path(model, self._data, origins, False, path(_PILOT_PENALTY))
        return path

    def _windows(self, form: Form, ends: np.ndarray) -> Origins:
        """The origins whose targets lie before `ends`, with all their lags or half a series."""
        panel = self._data.panel
        last = ends - (1 if form.recursive else panel.horizon)
        least = self._data.period + 1 if form.base.startswith("seasonal") else 2
        first = np.clip(last // 2, least, form.lags)
        inside = (panel.position >= panel.by_row(first)) & (panel.position <= panel.by_row(last))
        return np.flatnonzero(inside)

    def _model(self, form: Form, windows: Origins) -> Direct | None:
        """One without weights, unless the form is impossible or too large."""
        data, trials, group = self._data, self._trials, self._channels if form.joint else 1
        if (
            (form.recursive and (form.leak or form.robust or "smoothing" in form.base))
            or (form.joint and (form.regimes > 1 or form.own_scale))
            or (form.base.startswith("seasonal") and form.lags <= data.period)
        ):
            return None
        floor, horizon = trials.floor if form.logs else None, data.panel.horizon
        series, degree, parts = data(floor, trials.fill), 1 + form.squares, {}
        if not form.own_scale:
            parts["scale"] = series.scale[windows - 1].mean(0)
        if form.regimes > 1:
            shares = np.arange(1, form.regimes) / form.regimes
            parts["thresholds"] = np.quantile(series.roughness(windows - 1), shares)
        if form.leak:
            options = {"leak": np.geomspace(form.leak, 1, _NEURONS), "input_scale": group**-0.5 / 2}
            parts["reservoir"] = ESN(Direct.SIGNALS * group, _NEURONS, key=self._key, **options)
        known_lags = min(form.lags, 256 // max(self._known * degree, 1))
        sizes = form.lags, known_lags, degree
        model = Direct(form.base, trials.fill, *sizes, form.joint, floor, **parts)
        one, whole = (model.width(self._channels, self._known, steps) for steps in (1, horizon))
        narrow = (one if form.recursive else whole) <= _MOST_FEATURES + min(data.period, 2048)
        return model if narrow and form.regimes * whole * group * horizon <= _MOST_WEIGHTS else None


def averaged(trials: Trials, ranked: list[Backtested]) -> Backtested | None:
    """The best, joined by whichever lowers the error of the mean most, for as long as any does."""
    if not ranked:
        return None
    chosen, total = ranked[:1], ranked[0].errors
    others = [trial for trial in ranked[1:] if trial.settings["logs"] == ranked[0].settings["logs"]]
    while others and len(chosen) < _MOST_MEMBERS:
        errors = [mase(total + trial.errors) / (len(chosen) + 1) for trial in others]
        if not min(errors) < 0.998 * mase(total) / len(chosen):
            break
        chosen.append(others.pop(int(np.argmin(errors))))
        total = total + chosen[-1].errors
    if len(chosen) == 1:
        return chosen[0]
    settings: dict[str, Any] = {k: tuple(t.settings[k] for t in chosen) for k in chosen[0].settings}
    reservoirs = sum(leak is not None for leak in settings["leak"])
    settings["neurons"] = reservoirs * _NEURONS or None
    method = f"mean of {len(chosen)} ridges" + f", {reservoirs} with a reservoir" * bool(reservoirs)
    return trials.add(
        method, settings, total / len(chosen), lambda: sum((t.fit() for t in chosen), ())
    )
