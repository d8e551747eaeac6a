"""Finds the examples in Markdown and in docstrings, and runs their Python as a reader would.

Two kinds of comment are claims, and are checked:

    print(outputs.shape)  # (100, 1): a comment that starts like a value is what gets printed
    print(error)  # About 0.02: within a factor of two, for each number
    jaxrc.fit(...)  # Warns that ...: no other statement may warn
"""

import ast
import contextlib
import io
import re
import textwrap
import tokenize
import warnings
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LANGUAGES = {"py": "python", "bash": "sh", "shell": "sh"}
VALUE = re.compile(r"""[-\d(\[{'"]|(True|False|None)\b""")
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
# Python shows these only where the reader's own line causes them.
HIDDEN = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


class Block(NamedTuple):
    file: str
    line: int
    language: str
    source: str


def label(path):
    return path.relative_to(ROOT).as_posix()


def fenced_blocks(text, file, line=1):
    """The code blocks of Markdown that starts at that line of that file."""
    return [
        Block(
            str(file),
            line + text.count("\n", 0, match.start(3)),
            LANGUAGES.get(match[2], match[2]),
            textwrap.dedent(match[3]),
        )
        for match in FENCE.finditer(text)
    ]


def page_blocks(path):
    return fenced_blocks(path.read_text("utf-8"), path)


def inline_code(path):
    """The code spans in a page's prose and tables."""
    prose = FENCE.sub("", path.read_text("utf-8"))
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


def docstrings(path):
    """The first line and the text of each docstring in a module, those of attributes included."""
    return sorted(
        (node.lineno, node.value.value)
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def run_python(block, names):
    """Run a block in the namespace `names`, and hold each statement to its comments."""
    source = "\n" * (block.line - 1) + block.source
    comments = {
        token.start[0]: token.string.lstrip("# ")
        for token in tokenize.generate_tokens(io.StringIO(source).readline)
        if token.type == tokenize.COMMENT
    }
    for statement in ast.parse(source, block.file).body:
        place = f"{block.file}:{statement.lineno}"
        code = compile(ast.Module([statement], []), block.file, "exec")
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            try:
                exec(code, names)
            except Exception as error:
                error.add_note(f"In the example at {place}")
                raise
        if output := printed.getvalue().strip():
            print(f"{place}: {output}")

        lines = range(statement.lineno, statement.end_lineno + 1)
        said = " ".join(comments[line] for line in lines if line in comments)
        shown = [
            f"{w.category.__name__}: {w.message}"
            for w in caught
            if w.filename == block.file or not issubclass(w.category, HIDDEN)
        ]
        if re.search(r"\bwarns\b", said, re.IGNORECASE):
            assert shown, f"{place} is said to warn, and does not"
        else:
            assert not shown, f"{place} warns: {shown[0]}"
        if output:
            assert agrees(output, said), f"{place} prints {output!r}, but says {said!r}"


def agrees(output, comment):
    """Whether printed output is what a comment says, if it says anything."""
    if comment.lower().startswith("about "):
        stated, printed = (
            [float(number) for number in NUMBER.findall(text)]
            for text in (comment.partition(": ")[0], output)
        )
        return len(stated) == len(printed) and all(
            abs(a - b) <= min(abs(a), abs(b)) for a, b in zip(stated, printed, strict=True)
        )
    return not VALUE.match(comment) or comment == output or comment.startswith(f"{output}: ")
