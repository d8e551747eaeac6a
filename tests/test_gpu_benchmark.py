"""`benchmarks/gpu.py`, rehearsed: what it survives, where it stops, and what it refuses."""

import importlib
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from jaxrc import _platform

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu"}


@pytest.fixture
def part(monkeypatch):
    """Imports a module of the command."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"_gpu.{name}")


@pytest.fixture
def start(tmp_path):
    """Starts the command, with its files in `tmp_path`."""
    command = [sys.executable, BENCHMARKS / "gpu.py", "--output", "results", "--cache", "cache"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda *flags: subprocess.Popen([*command, *flags], cwd=tmp_path, env=ON_CPU, **pipes)


def events(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return [(entry["job"], entry["event"]) for entry in map(json.loads, lines)]


def test_every_choice_has_an_alternative_that_is_timed(part):
    catalogue = part("catalogue")
    names = [job.name for job in catalogue.jobs(catalogue.REAL, 16)]
    changed = {name.split("/")[2].split("=")[0] for name in names if "=" in name}
    assert changed == set(_platform.Choices._fields) and len(set(names)) == len(names)
    groups = list(dict.fromkeys(name.split("/")[0] for name in names))
    assert groups == ["agreement", "sweep", "fit", "forecast", "gradient", "choices"]


@pytest.mark.parametrize("answer", [[1.0, 2.1], [1.0, np.nan], [1.0]])
def test_a_wrong_answer_is_a_fault_and_gets_no_ratio(part, answer, capsys):
    tasks, report = part("tasks"), part("report")
    task, times = tasks.Task("case", list, expected=[1.0, 2.0]), {"start": 1, "first": 1, "best": 1}
    rows = [tasks.judge(task, "ours", a, "float32")._replace(**times) for a in ([1, 2], answer)]
    attempts = {f"fit/{i}": part("journal").Attempt([row], True) for i, row in enumerate(rows)}
    assert [fault.split(":")[0] for fault in report.faults(attempts)] == ["fit/1"]
    report.print_report({"device": "a card", "jax": "0", "rehearsal": False}, attempts)
    right, wrong = (line for line in capsys.readouterr().out.splitlines() if "| case" in line)
    assert "1.00 / 1.00" in right and " / " not in wrong and "(wrong)" in wrong


def test_a_torn_line_and_another_cards_results_are_passed_over(part, tmp_path):
    ours, theirs = (part("journal").Journal(tmp_path / "results", {"device": d}) for d in "ab")
    theirs.write("first", "ended", error=None)
    ours.path.write_text(ours.path.read_text() + '{"job": "sec')
    ours.write("third", "ended", error=None)
    assert list(ours.read()) == ["third"] and list(theirs.read()) == ["first"]


@pytest.mark.slow
def test_a_rehearsal_survives_a_job_that_is_killed_and_resumes(start, tmp_path):
    jobs, results = ["fit/40/plain-float32", "fit/40/plain-float64"], tmp_path / "results"
    with start("--rehearse", "--jobs", *jobs) as command:
        workers = []
        while not workers and command.poll() is None:
            time.sleep(0.1)
            children = psutil.Process(command.pid).children() if results.exists() else []
            workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        workers[0].kill()
        printed, errors = command.communicate()
    assert command.returncode == 1 and errors.endswith(f"{jobs[0]}: killed by signal 9\n")
    assert printed.count("| Plain scan, float64 |") == 3 and "float32" not in printed
    assert "Its figures say nothing about a GPU" in printed and "(wrong)" not in printed

    before = events(results)
    assert start("--rehearse", "--jobs", *jobs).communicate()[0] == printed
    assert events(results) == before


@pytest.mark.slow
def test_a_rehearsal_stops_at_its_deadline(start, tmp_path):
    began = time.monotonic()
    with start("--rehearse", "--deadline", "20") as command:
        printed = command.communicate()[0]
    assert 20 < time.monotonic() - began < 26 and command.returncode == 0
    assert "The deadline left" in printed and events(tmp_path / "results")[-1][1] != "ended"


@pytest.mark.slow
def test_a_hang_an_error_and_a_fall_back_to_the_cpu_each_lose_one_job(part, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    runner, journal = part("runner"), part("journal").Journal(tmp_path / "r", {"device": "a card"})
    hangs = runner.Job("hangs", list, partial(time.sleep, 600))
    runner.Runner(np.inf, 1, tmp_path, "").run([hangs], journal)
    jobs = [runner.Job("raises", list, partial(int, "x")), runner.Job("falls back", list)]
    runner.Runner(np.inf, 60, tmp_path, "").run(jobs, journal)
    hung, raised, fell = (attempt.error for attempt in journal.read().values())
    assert hung == "stopped at its limit of 1 s" and raised.startswith("ValueError: invalid")
    assert "CPU" in fell and fell.endswith("and not a card")


@pytest.mark.slow
def test_answers_prepared_without_a_card_are_used_as_they_are(start, tmp_path):
    job = "--rehearse", "--jobs", "fit/40/plain-float64"
    assert start(*job, "--prepare").communicate() == ("", "")
    (inputs,) = (tmp_path / "cache").glob("*.pickle")
    made = inputs.stat().st_mtime_ns
    assert not (tmp_path / "results").exists()
    assert start(*job).communicate()[0].count("| Plain scan, float64 |") == 3
    assert list(inputs.parent.glob("*.pickle")) == [inputs] and inputs.stat().st_mtime_ns == made


@pytest.mark.slow
def test_it_measures_no_cpu_unless_rehearsing(start, tmp_path):
    assert "JAX finds no GPU" in start().communicate()[1] and not (tmp_path / "results").exists()


def test_a_missing_package_is_named(part, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "jaxrc", None)
    packages = part("packages")
    with pytest.raises(SystemExit, match=r"needs `jaxrc`.*--gather.* bring build/more along"):
        packages.require(packages.ROOT / "build/more")


def test_a_process_that_is_alone_keeps_the_others_waiting(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    turns = importlib.import_module("_turns")
    monkeypatch.setattr(turns, "_locks", [])
    turns.join(tmp_path)
    with (tmp_path / "machine.lock").open() as other:
        with turns.alone(), pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
    for lock in turns._locks:
        lock.close()
