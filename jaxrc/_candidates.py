"""The table of what a search has tried."""

from typing import NamedTuple

from ._text import label


class Candidate(NamedTuple):
    """One model that was tried. `cost` is the multiplications in a step."""

    method: str
    states: int | None
    neurons: int | None
    cost: int | None
    error: float


class Candidates(tuple[Candidate, ...]):
    """Rows of `method`, `states`, `neurons`, `cost` and `error`, which print as a table."""

    def __repr__(self) -> str:
        columns = [
            [name, *("-" if value is None else label(value) for value in values)]
            for name, *values in zip(Candidate._fields, *self, strict=True)
            if any(value is not None for value in values)
        ]
        aligned = [
            [(cell.rjust if i else cell.ljust)(max(map(len, column))) for cell in column]
            for i, column in enumerate(columns)
        ]
        return "\n".join(map("  ".join, zip(*aligned, strict=True)))
