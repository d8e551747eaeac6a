"""The checks on examples can fail."""

import pytest

from tests.manual.commands import inspector, run_shell
from tests.manual.examples import Block, fenced_blocks, run_python

pytestmark = pytest.mark.manual


def test_blocks_are_found_with_their_lines():
    page = "Text\n\n```py\na = 1\n```\n\n1. Item\n\n   ```bash\n   ls\n   ```\n"
    assert fenced_blocks(page, "p") == [("p", 4, "python", "a = 1\n"), ("p", 10, "sh", "ls\n")]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("print((1, 2))  # (1, 3)", "prints"),
        ("print(0.5)  # About 0.2", "prints"),
        ("print(float('nan'))  # About 0.2", "prints"),
        ("import warnings\nwarnings.warn('no')", "page:8 warns"),
        ("a = 1  # Warns", "does not"),
    ],
)
def test_python_that_belies_its_comments_fails(source, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_python(Block("page", 7, "python", source), {})


@pytest.mark.parametrize("source", ["false\ntrue", "false | cat", "pip install . && false"])
def test_a_command_that_fails_fails_its_block(source):
    with pytest.raises(AssertionError, match="exits with 1"):
        run_shell(Block("page", 1, "sh", source))


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("pip install .[plot,nothing]", AssertionError),
        ("pytest tests/nothing.py", AssertionError),
        ("ruff nothing", AssertionError),
        ("python benchmarks/nothing.py", FileNotFoundError),
        ("python benchmarks/speed.py --nothing", SystemExit),
    ],
)
def test_a_command_that_names_nothing_fails(command, error):
    with pytest.raises(error):
        inspector(command)(command.split())
