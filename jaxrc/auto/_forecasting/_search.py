"""A forecaster for real series, in one call."""

from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from ..._calendar import shared_step
from ..._candidates import Candidate, Candidates
from ..._checks import as_key, as_size, require_host, warn
from ..._frames import names_of
from ..._memory import require_memory
from ..._progress import progress
from ...core import standard_moments
from ...search import Selection
from ._loop_search import closed_loops, is_promising
from ._model import Forecaster
from ._panel import Columns, Panel, read_panel, split_series
from ._ridge_search import RidgeSearch, averaged
from ._transforms import Transforms
from ._trials import Backtested, Trials

# An error below this is rounding, and ends the search.
_EXACT = 1e-6
# Covariates whose sizes differ this much between series are in different units.
_OTHER_UNIT = 5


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
        budget: The most ridge regressions to try, and the most networks in closed loop.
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
    job, count = f"A forecaster of {horizon:,} steps", len(split_series("series", series, known))
    require_memory(horizon * (1e5 + 200 * count), job, "lower `horizon`")
    names = names_of(series), names_of(known)
    given = "series", series, known, horizon, [Columns(None, own) for own in names]
    panel = read_panel(*given)
    step = shared_step(panel.calendars)
    if step and any(calendar.name != step for calendar in panel.calendars):
        panel = read_panel(*given, step)
    calendar = max(panel.calendars, key=lambda own: (own.name == step, own.slots[-1]), default=None)
    steps, channels = panel.lengths.max(), panel.values.shape[1]
    if calendar is None and channels > 2 * steps:
        warn(
            f"`series` is read as {steps} steps of {channels} channels. If each row is a series, "
            "pass `list(series)`; if each is a channel, `series.T`."
        )
    period = (calendar.period if calendar else 1) if period is None else as_size("period", period)
    moments = _moments(panel.known)
    _warn_of_units(panel)
    with progress(None, "Choosing", "candidates") as bar:
        trials = Trials(Transforms(panel, period, *moments), bar.update)
        winner = _winner(trials, budget, key)
        members = winner.fit()

    rests = (np.nanmin(panel.values, 0) == 0) & ((panel.values == 0).sum(0) > 2)
    parts = step, members, moments, np.where(rests, 0, -np.inf)
    spread = trials.spread(winner)
    model = Forecaster(horizon, period, winner.method, *names, *parts, *spread)
    rows = (
        Candidate(t.method, None, t.settings.get("neurons"), None, t.error) for t in trials.tried
    )
    settings = {"method": winner.method, "period": period} | winner.settings
    return Selection(model, winner.error, trials.baseline.error, settings, Candidates(rows))


def _winner(trials: Trials, budget: int, key: PRNGKeyArray) -> Backtested:
    if trials.baseline.error < _EXACT:
        return trials.baseline
    ridges = RidgeSearch(trials, budget, key)
    best = trials.or_baseline(averaged(trials, ridges.run()))
    promising = best.error >= _EXACT and is_promising(trials, *ridges.first_steps)
    if not promising or not (loops := closed_loops(trials, best, budget, key)):
        return best
    # Once chaos has parted a forecast from the truth, the mean beats it, but tells nothing.
    own, other = (trials.validation.valid_time(trial.errors) for trial in (loops[0], best))
    if own > 1.5 * other + 3:
        return loops[0]
    loop = trials.or_baseline(min(loops, key=lambda trial: trial.error))
    return loop if trials.validation.is_clearly_better(loop.errors, best.errors) else best


def _moments(rows: np.ndarray) -> Float[np.ndarray, "2 known"]:
    given = ~np.isnan(rows)
    if not given.any(0).all():
        raise ValueError(f"Channel {given.any(0).argmin()} of `known` holds only NaN.")
    return np.array(standard_moments(np.nan_to_num(rows), None, given))


def _warn_of_units(panel: Panel) -> None:
    """The series share their weights, so a covariate's size must mean the same in each."""
    spans = [panel.known[start:end] for start, end in zip(panel.starts, panel.ends, strict=True)]
    low, high = (np.array([f.reduce(own) for own in spans]) for f in (np.fmin, np.fmax))
    for channel, ranges in enumerate((high - low).T):
        if len(ranges := ranges[ranges > 0]) and ranges.max() > _OTHER_UNIT * np.quantile(
            ranges, 0.25, method="lower"
        ):
            warn(
                f"Channel {channel} of `known` ranges over {ranges.min():.3g} in one series and "
                f"{ranges.max():.3g} in another, and all series share its weights. Unless a unit "
                "of it means the same in each, divide it by its mean in each series."
            )
            return
