"""The file of results: one line of JSON for each event, appended as it happens."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One contender's figures for one case. Times are in seconds, and `None` if not measured."""

    case: str
    contender: str
    difference: float
    """From the CPU's answer."""
    right: bool
    excused: bool = False
    """Whether a wrong answer is a known limit of the contender, and so no fault."""
    start: float | None = None
    """From the start of the process to its first timed call: imports, the device and the data."""
    first: float | None = None
    best: float | None = None
    steps: int | None = None


@dataclass
class Attempt:
    """The latest run of one job. One that the deadline cut short has not ended."""

    rows: list[Row] = field(default_factory=list)
    ended: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Journal:
    """Only the lines of one `setting` count: another card, JAX or code starts afresh."""

    path: Path
    setting: dict[str, Any]

    def write(self, job: str, event: str, **fields: Any) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        torn = self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n")
        line = json.dumps({"job": job, "event": event, **fields, "setting": self.setting})
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" * torn + line + "\n")

    def read(self) -> dict[str, Attempt]:
        attempts: dict[str, Attempt] = {}
        for line in self.path.read_text("utf-8").splitlines() if self.path.exists() else ():
            try:
                entry = json.loads(line)
            except json.JSONDecodeError:
                continue  # Its writer was killed.
            if entry["setting"] != self.setting:
                continue
            if entry["event"] == "started":
                attempts[entry["job"]] = Attempt()
            attempt = attempts.setdefault(entry["job"], Attempt())
            if entry["event"] == "row":
                attempt.rows.append(Row(**entry["row"]))
            elif entry["event"] == "ended":
                attempt.ended, attempt.error = True, entry["error"]
        return attempts
