"""What a compiled program asks of a GPU and of the host, read from the text of its HLO."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_CONTROL = {"while", "conditional", "call"}
_HEAD = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%\S+ = (.*?) ([a-z][\w-]*)\(")
_CALLED = re.compile(r"(?:calls|to_apply|body|_computation)=%([\w.-]+)|computations=\{(.*?)\}")
# The scope that jaxrc gives each of its loops over time steps.
_TIME_LOOP = re.compile(r'op_name="[^"]*?time_steps_by_(\d+)\)*(?:/[a-z_]+)*?/while"')


class Instruction(NamedTuple):
    shape: str
    opcode: str
    text: str

    @property
    def called(self) -> list[str]:
        found = (one or many for one, many in _CALLED.findall(self.text))
        return [name.strip(" %") for names in found for name in names.split(",")]

    @property
    def turns(self) -> int | None:
        """Those of a loop, if the compiler knows them."""
        known = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.text)
        return int(known[1]) if known else None

    @property
    def waits(self) -> bool:
        """Whether the host must read a result before it goes on, unless a CUDA graph holds it."""
        return self.opcode == "conditional" or (self.opcode == "while" and self.turns is None)


@dataclass(frozen=True)
class TimeLoop:
    kernels_per_step: float
    """Kernels and copies in a turn, its counter included, over the steps in a turn."""
    waits: int
    """The places in it, its own test included, where the host reads a result."""
    scatters: int
    steps: int | None
    """Over the whole program, unless that depends on values."""
    carried: str
    """The shapes of what it carries."""


class Module:
    def __init__(self, text: str) -> None:
        self._computations: dict[str, list[Instruction]] = {}
        self._entry, current = "", []
        for line in text.splitlines():
            if head := _HEAD.match(line):
                current = self._computations[head[2]] = []
                self._entry = head[2] if head[1] else self._entry
            elif found := _INSTRUCTION.match(line):
                current.append(Instruction(found[1], found[2], line))

    def _walk(
        self, name: str, times: int | None = 1, fused: bool = False
    ) -> Iterator[tuple[Instruction, int | None]]:
        """Each instruction, and how often it runs if that is known."""
        for instruction in self._computations[name]:
            yield instruction, times
            if instruction.opcode in _CONTROL or (fused and instruction.opcode == "fusion"):
                known = times is not None and not instruction.waits
                inner = times * (instruction.turns or 1) if known else None
                for called in instruction.called:
                    yield from self._walk(called, inner, fused)

    def time_loops(self) -> list[TimeLoop]:
        loops = []
        for loop, times in self._walk(self._entry):
            if loop.opcode != "while" or not (scope := _TIME_LOOP.search(loop.text)):
                continue
            (body,), unroll = loop.called, int(scope[1])
            kernels = sum(n or 1 for i, n in self._walk(body) if i.opcode not in _FREE | _CONTROL)
            inside = [instruction for instruction, _ in self._walk(body, fused=True)]
            loops.append(
                TimeLoop(
                    kernels / unroll,
                    sum(instruction.waits for instruction in (loop, *inside)),
                    sum(instruction.opcode == "scatter" for instruction in inside),
                    None if times is None or loop.waits else times * loop.turns * unroll,
                    loop.shape,
                )
            )
        return loops

    def decides(self) -> bool:
        """Whether anything in the program depends on a value for how often it runs."""
        return any(instruction.waits for instruction, _ in self._walk(self._entry))

    def serial_solvers(self, members: int) -> list[str]:
        """The library calls that jaxlib makes once for each matrix of a batch of `members`."""
        found = []
        for instruction, times in self._walk(self._entry):
            target = re.search(r'custom_call_target="cu(?:solver|hybrid)_(\w+)"', instruction.text)
            if target is None:
                continue
            dims = re.search(r"\[([\d,]*)\]", instruction.shape)
            *batch, rows, columns = (1, 1, *(int(n) for n in dims[1].split(",") if n))
            serial = math.prod(batch) >= members and _loops(target[1], rows, columns, members)
            if serial or (times or 1) >= members:
                found.append(f"{target[1].removesuffix('_ffi')} of {rows} by {columns}")
        return found


def _loops(routine: str, rows: int, columns: int, batch: int) -> bool:
    """Whether jaxlib's `solver_kernels_ffi.cc` finds no batched routine. Unknown ones loop."""
    batched = {
        "potrf_ffi": True,
        "geqrf_ffi": rows // batch <= 128,
        "getrf_ffi": rows == columns and rows // batch <= 128,
        "gesvdj_ffi": max(rows, columns) <= 32,
        "syevd_ffi": rows <= 32,
    }
    return not batched.get(routine, False)
