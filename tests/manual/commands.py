"""The manual's shell commands and C. Commands that install, check or measure are inspected."""

import argparse
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import jax
import pytest

from tests.manual.examples import ROOT

SMALL_SIZE = 60


def commands(source):
    """The commands in lines of shell, without comments or the path of an environment."""
    text = re.sub(r"(^|\s)#.*", "", source).replace("\\\n", " ").replace(".venv/bin/", "")
    return [part.strip() for part in re.split(r"\n|&&", text) if part.strip()]


def run_shell(block):
    """Run a block in the working directory, less the commands that are only inspected."""
    script = block.source
    if any(map(inspector, commands(script))):
        script = "\n".join(command for command in commands(script) if not inspector(command))
    if not script:
        return
    # A later `--size` in the command itself wins.
    script = re.sub(r"\bjaxrc fit\b(?!.*--horizon)", rf"\g<0> --size {SMALL_SIZE}", script)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    if jax.__version_info__ < (0, 11):  # As in tests/conftest.py, to compile faster.
        environment["XLA_FLAGS"] = (
            "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        )
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    place = f"{block.file}:{block.line}"
    print(f"{place}: {done.stdout}")
    assert done.returncode == 0, f"{place} exits with {done.returncode}: {done.stderr}"
    warned = "warning" in done.stderr.lower()
    assert warned == bool(re.search(r"#.*\bwarns\b", block.source, re.IGNORECASE)), (
        f"{place} and its comments disagree on warnings: {done.stderr}"
    )


def run_c(block):
    """Build a program with the C files that the page has written so far, and feed it numbers."""
    Path("main.c").write_text(block.source, "utf-8")
    script = "cc -std=c99 -Wall -Wextra -Werror *.c -lm -o main; ./main <<< '0.9 1.0 1.1 1.0'"
    run_shell(block._replace(source=script))


def inspect_install(words):
    """The project has every extra that is asked of it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extras in re.findall(r"(?:\.|jaxrc)\[(.*?)\]", " ".join(words)):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])


def inspect_tests(words):
    """The paths exist."""
    for word in words:
        assert not word.startswith("tests/") or (ROOT / word).exists()


def inspect_check(words):
    """CI runs the same command."""
    assert " ".join(words) in (ROOT / ".ci/run").read_text("utf-8")


def inspect_server(words):
    """MkDocs knows the command and its flags. It would never end, so it is only asked for help."""
    subprocess.run([sys.executable, "-m", *words, "--help"], check=True, capture_output=True)


def inspect_script(words):
    """The file is there to be run."""
    assert os.access(ROOT / words[0], os.X_OK)


class Parsed(Exception):
    """A benchmark has accepted its arguments."""


def inspect_benchmark(words):
    """The script imports, and its own parser accepts the arguments. It is stopped there."""
    script, parse = ROOT / words[1], argparse.ArgumentParser.parse_args
    source = (script / "__main__.py" if script.is_dir() else script).read_text("utf-8")
    assert "parse_args" in source, "without a parser, `--help` would start the benchmark"

    def stop(*arguments):
        raise Parsed(parse(*arguments))

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", stop),
        mock.patch.object(sys, "argv", words[1:]),
        mock.patch.object(sys, "path", [str(script.parent), *sys.path]),
        pytest.raises(Parsed),
    ):
        runpy.run_path(str(script), run_name="__main__")


INSPECTORS = {
    r"(python3? -m )?(pip install|venv)": inspect_install,
    r"pytest": inspect_tests,
    r"mkdocs serve": inspect_server,
    r"ruff|pyright|lint-imports|mkdocs": inspect_check,
    r"\.ci/\S+": inspect_script,
    r"python3? benchmarks/\S+": inspect_benchmark,
}


def inspector(command):
    """What checks a command in place of running it, or `None` if it runs."""
    for pattern, inspect in INSPECTORS.items():
        if re.match(rf"({pattern})( |$)", command):
            return inspect
    return None
