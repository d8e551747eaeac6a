"""Every example in the README, the pages and the docstrings runs, and does what it says."""

import doctest
import importlib
import os
import shlex
import subprocess
import sys

import pytest

from tests.manual.commands import commands, inspector, run_c, run_shell
from tests.manual.examples import (
    PAGES,
    ROOT,
    docstrings,
    fenced_blocks,
    inline_code,
    label,
    page_blocks,
    run_python,
)

pytestmark = pytest.mark.manual

DOCSTRINGS = [
    pytest.param(path, line, text, id=f"{label(path)}:{line}")
    for path in sorted((ROOT / "jaxrc").rglob("*.py"))
    for line, text in docstrings(path)
    if ">>>" in text or "```" in text
]


def inspected_commands():
    """Those of the pages' shell blocks and prose that are not run, each once."""
    sources = [b.source for page in PAGES for b in page_blocks(page) if b.language == "sh"]
    sources += [span for page in PAGES for span in inline_code(page)]
    return sorted({command for text in sources for command in commands(text) if inspector(command)})


def run(blocks, names):
    for block in blocks:
        if block.language == "python":
            run_python(block, names)
        elif block.language == "sh":
            run_shell(block)
        elif block.language == "c":
            run_c(block)
        else:
            assert block.language == "text", (
                f"{block.file}:{block.line} is in a language that nothing checks. "
                "Mark it as python, sh or c, or as text if it is no code."
            )


@pytest.mark.parametrize("page", list(filter(page_blocks, PAGES)), ids=label)
def test_page(page, names):
    run(page_blocks(page), names)


def test_the_manuals_cache_settings_spare_a_second_process_every_compilation(tmp_path):
    (settings,) = (b.source for b in page_blocks(ROOT / "docs/jax.md") if "cache_dir" in b.source)
    script = f"""{settings}
import numpy as np

jax.monitoring.register_event_listener(lambda event, **_: print(event.rpartition("/")[2]))
wave = np.sin(np.arange(200.0))
model = jaxrc.fit(jaxrc.ESN(1, 10, key=None), wave[:-1], wave[1:], readout=jaxrc.Ridge(1.0))
"""
    environment = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment
        ).split()
        for _ in range(2)
    )
    requests = b"compile_requests_use_cache"
    assert first.count(b"cache_hits") < first.count(requests)
    assert second.count(b"cache_hits") == second.count(requests) > 0


@pytest.mark.parametrize("command", inspected_commands())
def test_command_that_is_not_run(command):
    inspector(command)(shlex.split(command))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("path", "line", "text"), DOCSTRINGS)
def test_docstring(path, line, text, names):
    run(fenced_blocks(text, path, line), names)

    # Lines after `>>>` also see the names of their module.
    module = label(path.with_suffix("")).replace("/", ".").removesuffix(".__init__")
    names = vars(importlib.import_module(module)) | names
    session = doctest.DocTestParser().get_doctest(text, names, module, str(path), line - 1)
    report = []
    assert not doctest.DocTestRunner().run(session, out=report.append).failed, "".join(report)
