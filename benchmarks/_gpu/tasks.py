"""A call with the CPU's answer to it, and the row that timing it gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from _harness import repeat
from _trial import TOLERANCE, Effort
from _turns import now

from .journal import Row
from .runner import BEGAN


class Task(NamedTuple):
    case: str
    call: Callable[[], Any]
    steps: int | None = None
    """The time steps of one call."""
    compared: int | None = None
    """How many of the answer's first rows count, where a closed loop amplifies rounding."""
    expected: Any = None


def since_start() -> float:
    """The seconds for which this process has run."""
    return now() - BEGAN


def judge(task: Task, contender: str, answer: Any, dtype: str) -> Row:
    """A row without times. The difference is relative to the largest expected number."""
    ours, theirs = (np.asarray(a, np.float64)[: task.compared] for a in (answer, task.expected))
    gap = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
    gap = float(gap / np.abs(theirs).max())
    return Row(task.case, contender, gap, gap <= TOLERANCE[dtype])


def time_task(task: Task, contender: str, effort: Effort) -> Row:
    """Time a task in float32."""
    start = since_start()
    answer, timing = repeat(task.call, effort.repeats, effort.patience)
    row = judge(task, contender, answer, "float32")
    return row._replace(start=start, first=timing.first, best=timing.best, steps=task.steps)
