"""Time jaxrc beside ReservoirPy and OpenReservoirComputing, on the same weights and data.

Prints Markdown. Exits with an error if the answers disagree; a missed target is only marked.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

from _contenders import PEERS, PRIVATE_PREDICT, Contender, Jaxrc32, Jaxrc64
from _harness import at_least, figure, isolated, print_table
from _problem import WASHOUT, make_problem
from _trial import Effort, Trial, difference, disagreements, run_trial

OPERATIONS = ("fit", "predict", "forecast")
SIZES = (100, 500, 2000, 5000)
STEPS = 20_000
# The ratios to reach on two CPU cores, at each of SIZES with 10 links per neuron.
TARGETS = {
    ("predict", "float32"): (40, 40, 25, 25),
    ("predict", "float64"): (20, 20, 12, 12),
    ("fit", "float32"): (10, 8, 3, 2.3),
    ("fit", "float64"): (6, 4, 1.6, 1.15),
    ("forecast", "float32"): (8, 5, 3, 3),
    ("forecast", "float64"): (),
}
DIAGONALS, TARGETS_ON_DIAGONALS = "diagonals", {("forecast", "float32"): (30, 20, 12, 12)}


@dataclass
class Case:
    """Every contender's trial on one problem. The first is the reference, jaxrc in float64."""

    size: int
    degree: int
    steps: int
    diagonals: bool = False
    trials: list[Trial] = field(default_factory=list)

    def wrong(self, trial: Trial) -> dict[str, str]:
        return disagreements(trial, self.trials[0])

    def ratio(self, operation: str, dtype: str) -> float | None:
        """How many times faster jaxrc is than the fastest peer that gave the right answer."""
        ours, peers = None, []
        for trial in self.trials:
            if operation in self.wrong(trial):
                continue
            if trial.contender.package != "jaxrc":
                peers.append(trial.timings[operation].best)
            elif trial.contender.dtype == dtype:
                ours = trial.timings[operation].best
        return min(peers) / ours if ours and peers else None

    def findings(self) -> Iterator[tuple[bool, str]]:
        """Each wrong answer, and whether it is excused as a peer's known float32 limit."""
        for trial in self.trials:
            for operation, found in self.wrong(trial).items():
                kind = trial.contender
                excused = operation == "fit" and kind.dtype == "float32" and kind is not Jaxrc32
                where = f"{self.size:,} neurons, {self.degree:,} links"
                yield excused, f"{trial.label}, {operation}, {where}: {found}"


def trial_row(case: Case, trial: Trial) -> list[str]:
    """One contender's raw figures."""
    wrong = case.wrong(trial)
    gap = max(difference(trial, case.trials[0], operation) for operation in OPERATIONS[1:])
    return [
        trial.label,
        trial.device,
        trial.layout,
        *(
            figure(trial.timings[operation].best / case.steps * 1e6)
            + (" (wrong)" if operation in wrong else "")
            for operation in OPERATIONS
        ),
        "-" if trial.construction is None else figure(trial.construction),
        " / ".join(figure(trial.timings[operation].first) for operation in OPERATIONS),
        figure(trial.peak_bytes / 1e6),
        f"{trial.test_error:.5f}" + (" (warned)" if trial.warned else ""),
        "reference" if trial is case.trials[0] else f"{gap:.0e}",
    ]


def run_case(case: Case, peers: Sequence[type[Contender]], penalty: float, effort: Effort) -> None:
    """Run each contender in its own process, and print its figures as soon as it ends."""
    problem = isolated(make_problem, case.size, case.degree, case.steps, penalty, case.diagonals)

    def rows() -> Iterator[list[str]]:
        for kind in (Jaxrc64, Jaxrc32, *peers):
            reference = case.trials[0].readout if case.trials else None
            case.trials.append(isolated(run_trial, kind, problem, reference, effort))
            yield trial_row(case, case.trials[-1])

    kind = DIAGONALS if case.diagonals else "links each"
    title = (
        f"### {case.size:,} neurons, {case.degree:,} {kind} "
        f"({100 * case.degree / case.size:.3g}% density), {case.steps:,} steps"
    )
    header = [
        *("Library", "Device", "Matrix"),
        *(f"{operation}, µs/step" for operation in OPERATIONS),
        *("Construction, s", "First fit / predict / forecast, s", "Peak memory, MB"),
        *("Test NRMSE", "Output difference"),
    ]
    print_table(title, header, rows())
    for trial in case.trials:
        if timing := trial.timings.get(PRIVATE_PREDICT):
            speed = figure(timing.best / case.steps * 1e6)
            print(f"\nNot in the ratios: {trial.label}, {PRIVATE_PREDICT}: {speed} µs/step.")
    for excused, finding in case.findings():
        print(f"\n{'Not in the ratios' if excused else '**DISAGREEMENT**'}: {finding}.")


def ratio_cell(case: Case, links: str, row: tuple[str, str]) -> str:
    """The measured ratio, with its target where it has one."""
    ratio = case.ratio(*row)
    targets = {"10": TARGETS, DIAGONALS: TARGETS_ON_DIAGONALS}.get(links, {})
    by_size = dict(zip(SIZES, targets.get(row, ()), strict=False))
    target = 1 if links.endswith("%") else by_size.get(case.size)
    measured = "-" if ratio is None else figure(ratio)
    if target is None:
        return measured
    return f"{measured} ({target:g}{', missed' if ratio is not None and ratio < target else ''})"


def print_ratios(links: str, cases: Sequence[Case]) -> None:
    """The table of ratios for one density."""
    density = f"{links} density" if links.endswith("%") else f"{links} links per neuron"
    density = "ten diagonals" if links == DIAGONALS else density
    print_table(
        f"## Times faster than the fastest peer (target), {density}",
        ["Neurons", *(f"{case.size:,}" for case in cases)],
        [
            ["steps", *(f"{case.steps:,}" for case in cases)],
            *([", ".join(row), *(ratio_cell(c, links, row) for c in cases)] for row in TARGETS),
        ],
    )


def plan(links: str, size: int, steps: int | None) -> Case:
    """The case to run. Networks with many links get fewer steps, unless `steps` is given."""
    if links == DIAGONALS:
        return Case(size, min(10, size), steps or STEPS, diagonals=True)
    degree = round(size * float(links[:-1]) / 100) if links.endswith("%") else int(links)
    degree = min(max(degree, 1), size)
    affordable = int(round(1e9 / (size * degree), -2))
    return Case(size, degree, steps or min(max(affordable, 5 * WASHOUT), STEPS))


def count_or_percentage(text: str) -> str:
    """An argument type for links per neuron."""
    if text == DIAGONALS:
        return text
    if not (0 < float(text[:-1]) <= 100 if text.endswith("%") else int(text) > 0):
        raise ValueError(text)
    return text


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--links",
        nargs="+",
        type=count_or_percentage,
        default=["10", DIAGONALS, "10%", "100%"],
        help="counts, densities or 'diagonals'; one table each (default: 10 diagonals 10%% 100%%)",
    )
    add(
        "--sizes",
        nargs="+",
        type=at_least(2),
        help="neurons (default: 100 500 2000, and 5000 where --links is a count)",
    )
    add("--steps", type=at_least(2 * WASHOUT), help="default: 20000, fewer with many links")
    add("--repeats", type=at_least(1), default=5, help="warm runs of each call (default: 5)")
    add("--patience", type=float, default=3, help="seconds after which repeats stop (default: 3)")
    add("--penalty", type=float, default=1e-4, help="of the ridge readout (default: 1e-4)")
    add("--peers", nargs="*", choices=list(PEERS), default=list(PEERS), help="default: all")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    peers = [PEERS[name] for name in options.peers if find_spec(PEERS[name].package)]
    print(f"# Speed\n\nPenalty {options.penalty:g}, washout {WASHOUT}, one input.")
    if absent := [PEERS[name].name for name in options.peers if PEERS[name] not in peers]:
        print(f"Not installed: {'; '.join(absent)}. The `bench` extra installs them.")
    done: dict[tuple[int, int, bool], Case] = {}
    for links in options.links:
        counted = not links.endswith("%")
        # The peers' constructors take minutes on large dense networks.
        effort = Effort(options.repeats, options.patience, construct=counted and links != DIAGONALS)
        cases = []
        for size in options.sizes or (SIZES if counted else SIZES[:-1]):
            case = plan(links, size, options.steps)
            case = done.setdefault((size, case.degree, case.diagonals), case)
            if not case.trials:
                run_case(case, peers, options.penalty, effort)
            cases.append(case)
        print_ratios(links, cases)
    faults = [text for case in done.values() for excused, text in case.findings() if not excused]
    if faults:
        sys.exit("The answers disagree with jaxrc in float64:\n" + "\n".join(faults))


if __name__ == "__main__":
    main()
