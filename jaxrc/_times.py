"""Whether times rise in even steps, and which of them follow others. For frames and for files."""

import numpy as np
from jaxtyping import Bool

# Months, quarters and years, a change of the clocks and a logger's jitter all stay within this
# share of the usual step. A missing row doubles one.
_LEEWAY = 0.15
_DAY = np.timedelta64(1, "D")


def fault_in(times: np.ndarray, even: bool = True) -> str | None:
    """What is wrong with these dates, durations or numbers, as the rest of a sentence."""
    steps = np.diff(times)
    faults = {"are missing": np.isnan(times[1:]) | np.isnan(times[:-1])}
    faults |= {"go back in time": times[1:] < times[:-1], "repeat": times[1:] == times[:-1]}
    if even and steps.size and not any(map(np.any, faults.values())):
        faults["are unevenly spaced"] = _uneven(times)
    for fault, rows in faults.items():
        if count := int(rows.sum()):
            before, after = map(show_time, times[rows.argmax() :][:2])
            return f"{fault} at {count:,} row{'s' * (count > 1)}, first from {before} to {after}"
    return None


def rises(times: np.ndarray | None) -> bool:
    """Whether there are times, and each is later than the last."""
    return times is not None and len(times) > 0 and fault_in(times, even=False) is None


def following(past: np.ndarray, times: np.ndarray, steps: int | None) -> slice | None:
    """The rows of `times` that carry on from `past` without a gap: `steps`, or all. Both rise."""
    first = int(np.searchsorted(times, past[-1], "right"))
    rows = slice(first, None if steps is None else first + steps)
    if len(times[rows]) < (steps or 1):
        return None
    return None if _uneven(np.concatenate([past, times[rows]]), len(past)).any() else rows


def show_time(time: np.generic) -> str:
    """Without the zeros of a finer unit."""
    dated = time.dtype.kind == "M"
    return str(np.datetime_as_string(time, "auto") if dated else time)  # pyright: ignore


def _uneven(times: np.ndarray, known: int = 0) -> Bool[np.ndarray, " steps"]:
    """The unusual steps after the first `known` times, which then set the usual one."""
    counts = [np.diff(times).astype(float)]
    # The same without weekends, which in UTC begin up to half a day from midnight.
    for hours in (0, 12, -12) if times.dtype.kind == "M" else ():
        local = times + np.timedelta64(hours, "h")
        if np.is_busday(days := local.astype("datetime64[D]")).all():
            since = np.busday_count(days[0], days) * _DAY + (local - days)
            counts.append(np.diff(since).astype(float))
    found = []
    for steps in counts:
        usual = np.quantile(steps[: known - 1] if known > 1 else steps, 0.5, method="lower")
        found.append((np.abs(steps - usual) > _LEEWAY * usual)[max(known - 1, 0) :])
    return min(found, key=np.count_nonzero)
