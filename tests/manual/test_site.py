"""The site builds, and the pages keep up with the code."""

import html
import importlib
import inspect
import re
import subprocess
import sys

import pytest

import jaxrc
from tests.manual.examples import FENCE, PAGES, ROOT, inline_code, label

pytestmark = pytest.mark.manual

LAZY = ["export", "interop", "plot", "sklearn", "sktime"]


def read(path):
    return path.read_text("utf-8")


def public_names(module):
    for name in module.__all__:
        yield f"{module.__name__}.{name}"
        if inspect.ismodule(member := getattr(module, name)):
            yield from public_names(member)


def test_the_site(tmp_path):
    """One test, so that it is built once however the tests are dealt to processes."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pages = {p.relative_to(tmp_path).as_posix(): read(p) for p in tmp_path.rglob("*.html")}
    anchors = {name: set(re.findall(r' id="(.*?)"', page)) for name, page in pages.items()}

    modules = [jaxrc, *(importlib.import_module(f"jaxrc.{name}") for name in LAZY)]
    described = set().union(*(anchors[name] for name in pages if name.startswith("reference/")))
    public = {name for module in modules for name in public_names(module)}
    assert not public - described, "are public, but not in docs/reference"

    for target, anchor in re.findall(r"\]\(([^):#]+)#?(.*?)\)", read(ROOT / "README.md")):
        assert (ROOT / target).exists(), f"the README links to {target}"
        page = target.removeprefix("docs/").replace(".md", ".html")
        assert not anchor or anchor in anchors[page], f"the README links to {target}#{anchor}"

    for name, page in pages.items():
        fetched = re.findall(r'<(?:script|link|img)\b[^>]*(?:src|href)="((?:\w+:)?//.*?)"', page)
        assert not fetched, f"{name} needs another host"
        # What is left of Markdown outside code is a table, list or link that did not render.
        prose = html.unescape(re.sub(r"<(code|script|style)\b.*?</\1>", "", page, flags=re.DOTALL))
        left = re.findall(r"\| *---|\]\([\w./#-]+\)|`.{0,40}|^(?:[-*]|\d\.) .{0,40}", prose, re.M)
        assert not left, f"{name} shows raw Markdown"
        assert "<blockquote>\n<blockquote>" not in page, f"{name} has `>>>` outside `Examples:`"
        text = html.unescape(re.sub(r"<.*?>", "", page))
        shapes = re.findall(r"\[(?:Array|ndarray), (?![\"']|\.\.\.|\w+\])[^]]*\*[^]]*\]", text)
        assert not shapes, f"{name} shows a shape as arithmetic"


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_no_block_escapes_the_examples(page):
    assert not re.findall(r"^ *(?:```|~~~|>>> ).*", FENCE.sub("", read(page)), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_no_row_of_a_table_loses_a_cell(page):
    """Markdown drops the cells beyond the header's in silence, as after a bare `|` in a formula."""
    for table in re.findall(r"(?:^\|.*\n)+", FENCE.sub("", read(page)), re.MULTILINE):
        bars = {row: len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}
        assert len(set(bars.values())) == 1, bars


def test_every_benchmark_has_its_command_in_the_manual():
    scripts = {path.name for path in (ROOT / "benchmarks").glob("[a-z]*")}
    named = re.findall(r"python benchmarks/([\w.]+)", "".join(map(read, PAGES)))
    assert not scripts - set(named)


def test_the_modules_named_in_the_manual_exist():
    spans = {span.removeprefix("jaxrc/") for page in PAGES for span in inline_code(page)}
    named = [span for span in spans if re.fullmatch(r"[\w/]+\.py", span)]
    folders = ROOT, ROOT / "jaxrc"
    assert named and not [n for n in named if not any((f / n).exists() for f in folders)]


def test_every_notebook_is_on_the_home_page():
    listed = re.findall(r"`(\w+\.ipynb)`", read(ROOT / "docs/index.md"))
    assert set(listed) == {path.name for path in (ROOT / "notebooks").glob("*.ipynb")}


def test_the_tests_named_beside_the_papers_exist():
    rows = re.findall(r"^\|.*", read(ROOT / "docs/papers.md"), re.MULTILINE)
    named = [name for row in rows for name in row.split("|")[3].split("`")[1::2]]
    sources = "\n".join(map(read, (ROOT / "tests").rglob("test_*.py")))
    tests = " ".join(re.findall(r"^def (?:test|check)_(\w+)", sources, re.MULTILINE))
    assert named and not [name for name in named if name not in tests]


def test_the_table_of_statuses_is_whole():
    rows = re.findall(r"^\| `([A-Z_]+)` \| (\d+) \|", read(ROOT / "docs/jax.md"), re.MULTILINE)
    assert rows == [(status.name, str(status.value)) for status in jaxrc.Status]
