"""One call's figures for each card, and which of them pass its limits."""

from collections.abc import Sequence
from typing import NamedTuple

from _calls import CALLS, Call
from _cards import CARDS, Compiled
from _dry_run import dry_run
from _hlo import Module
from _rehearsal import Counts, rehearse

HEADER = (
    "Call",
    "Card",
    "Kernels per step",
    "Sequential steps",
    "Solvers called per member",
    "Host waits in time loops",
    "Decisions between them",
    "Scatters in them",
    "Spilled bytes",
    "Temporaries, MB",
    "Compilation, CPU s",
)


class Report(NamedTuple):
    cells: list[str]
    faults: list[str]


def report(name: str, cards: Sequence[str]) -> list[Report]:
    call, reports, counts = CALLS[name], [], None
    for card in cards:
        try:
            programs = dry_run(CARDS[card], call.make())
        except ValueError as error:
            if call.refusal is None or call.refusal not in str(error):
                raise
            reports.append(Report([call.title, card, f"refused: {error}"], []))
            continue
        modules = [Module(program.text) for program in programs]
        if not call.kernels:
            counts = Counts(0, 0)
        elif not any(module.decides() for module in modules):
            steps = sum(loop.steps or 0 for module in modules for loop in module.time_loops())
            counts = Counts(steps, 0)
        counts = counts or rehearse(CARDS[card], (call.rehearsal or call.make)())
        reports.append(_judge(call, card, programs, modules, counts))
    return reports


def _judge(
    call: Call, card: str, programs: list[Compiled], modules: list[Module], counts: Counts
) -> Report:
    timed = [module.time_loops() for module in modules if module.time_loops() and call.kernels]
    loops = [loop for own in timed for loop in own]
    # A forecast's history comes first, and the few steps after the lanes last.
    main = timed[-1] if call.sums_loops else timed[-1][:1] if timed else []
    kernels = sum(loop.kernels_per_step for loop in main)
    batched = modules if call.members > 1 else []
    solvers = [found for module in batched for found in module.serial_solvers(call.members)]
    waits, scatters = sum(loop.waits for loop in loops), sum(loop.scatters for loop in loops)
    spilling = {kernel: size for program in programs for kernel, size in program.spills.items()}
    spills = sum(spilling.values())
    memory = max(program.temporary_bytes for program in programs) / 1e6
    limits = {
        "kernels per step": (kernels, call.kernels),
        "sequential steps": (counts.steps, call.steps),
        f"solvers called per member {solvers}": (len(solvers), 0),
        "host waits in time loops": (waits, 0),
        "scatters in time loops": (scatters, 0),
        f"spilled bytes {spilling}": (spills, 0),
        "MB of temporaries": (memory, call.memory),
    }
    faults = [f"{round(a, 2):,} {what}, of {b:,}" for what, (a, b) in limits.items() if a > b]
    if call.kernels and not loops:
        faults.append("no loop over time steps was found")
    if call.state and not any(call.state in loop.carried for loop in loops):
        faults.append(f"no time loop carries a state of {call.state}")
    cells = [
        call.title,
        card,
        f"{kernels:.2f}" if loops else "",
        f"{counts.steps:,}" if loops else "",
        str(len(solvers)) if batched else "",
        *((str(waits), f"{counts.decisions:,}", str(scatters)) if loops else [""] * 3),
        str(spills),
        f"{memory:,.1f}",
        f"{sum(program.cpu_seconds for program in programs):.0f}",
    ]
    return Report(cells, [f"{call.title}, {card}: {fault}" for fault in faults])
