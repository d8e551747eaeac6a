"""Check and time jaxrc on a GPU, beside a plain `lax.scan` and any peers that are installed.

It runs from a checkout, with no network. Each job has a process of its own, and its results go to
a file as they come, so the same command carries on where it stopped. Prints Markdown. Exits with
an error if a job fails or an answer is wrong.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from _gpu import packages
from _gpu.journal import Journal
from _gpu.report import faults, print_report
from _gpu.runner import Lost, Runner
from _harness import at_least

BUILD = packages.ROOT / "build/gpu"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--jobs",
        nargs="+",
        default=["*"],
        metavar="NAME",
        help="jobs or groups, such as sweep or 'fit/*/jaxrc-float32' (default: all)",
    )
    add("--list", action="store_true", help="name the chosen jobs in their order, and stop")
    add("--deadline", type=at_least(1), default=3600, help="seconds for all (default: 3600)")
    add("--limit", type=at_least(1), default=300, help="seconds for one job (default: 300)")
    add(
        "--together",
        type=at_least(1),
        default=1,
        help="jobs that start and compile at once; warm calls are timed alone (default: 1)",
    )
    add("--again", action="store_true", help="also run the jobs that have ended before")
    add("--output", type=Path, default=BUILD / "results.jsonl", help="the file of results")
    add("--cache", type=Path, default=BUILD / "cache", help="for inputs and untimed programs")
    add("--rehearse", action="store_true", help="run tiny jobs on any device, to try the script")
    add("--prepare", action="store_true", help="compute the CPU's answers into the cache, and stop")
    add(
        "--peer-members",
        type=at_least(2),
        help="members of each sweep that a peer fits; the rest are extrapolated (default: 16)",
    )
    add(
        "--gather",
        nargs="*",
        metavar="PACKAGE",
        help="with a network: put jaxrc's small dependencies, and these, in the checkout, and stop",
    )
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    began, options = time.monotonic(), parse(argv)
    if options.gather is not None:
        sys.exit(packages.gather(BUILD / "packages", options.gather))
    packages.require(BUILD / "packages")
    from _gpu import catalogue

    scale = catalogue.REHEARSAL if options.rehearse else catalogue.REAL
    sample = options.peer_members or (3 if options.rehearse else 16)
    every = catalogue.jobs(scale, sample)
    named = {
        pattern: {job.name for job in every if fnmatchcase(f"{job.name}/", f"{pattern}/*")}
        for pattern in options.jobs
    }
    if unknown := [pattern for pattern, names in named.items() if not names]:
        sys.exit(f"No job is called {', '.join(unknown)}; --list names them.")
    chosen = [job for job in every if any(job.name in names for names in named.values())]
    if options.list:
        print(*(job.name for job in chosen), sep="\n")
        return

    deadline, code = began + options.deadline, packages.digest()
    runner = Runner(deadline, options.limit, options.cache, code, options.together)
    try:
        if options.prepare:
            return runner.prepare(chosen)
        setting = runner.find_device()
    except Lost as lost:
        sys.exit(f"{'An answer failed' if options.prepare else 'JAX did not start'}: {lost}.")
    if setting["platform"] != "gpu" and not options.rehearse:
        sys.exit(
            f"JAX finds no GPU; its device is: {setting['device']}. The `cuda` extra installs its "
            "CUDA back end, and --rehearse tries this script at tiny sizes without one."
        )
    setting |= {"rehearsal": options.rehearse, "sample": sample, "together": options.together}
    journal = Journal(options.output, setting)
    ended = set() if options.again else {name for name, a in journal.read().items() if a.ended}
    runner.run([job for job in chosen if job.name not in ended], journal)

    known = journal.read()
    attempts = {job.name: known[job.name] for job in every if job.name in known}
    print_report(journal.setting, attempts)
    if absent := [kind.name for kind in catalogue.PEERS if kind not in catalogue.peers()]:
        print(f"\nNot installed: {'; '.join(absent)}. The `bench` extra installs them.")
    if left := [job for job in chosen if job.name not in known or not known[job.name].ended]:
        print(f"\nThe deadline left {len(left)} of {len(chosen)} jobs, from {left[0].name} on.")
    if found := faults({job.name: known[job.name] for job in chosen if job.name in known}):
        sys.exit("Failures and answers that disagree:\n" + "\n".join(found))


if __name__ == "__main__":
    main()
