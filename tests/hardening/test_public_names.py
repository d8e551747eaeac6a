"""What a released program may use stays as it was, and nothing becomes public by accident."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import jaxrc

MODULES = ["", "auto", "barron", "datasets", "losses", "metrics", "operators", "weights"]
# Only the package itself uses these. What they offer a user is exported from `jaxrc`.
LAYERS = {"analysis", "cli", "core", "families", "kernels", "linalg", "readouts", "reduction"}
LAYERS |= {"refinement", "search", "storage", "sweeps", "systems", "training"}
PUBLIC = sorted(
    {m.name for m in pkgutil.iter_modules(jaxrc.__path__) if not m.name.startswith("_")} - LAYERS
)


def parameters(function):
    """Each as Python would write it, without annotations. A lone `*` ends the positional ones."""
    listed = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(text.startswith("*") for text in listed):
            listed.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        default = getattr(p.default, "__name__", repr(p.default))
        listed.append(stars + p.name + ("" if p.default is p.empty else f"={default}"))
    return listed


def surface():
    """By dotted name: parameters, a status's code, or `None` for any other attribute."""
    found = {}
    for path in MODULES:
        module = importlib.import_module(f"jaxrc.{path}".rstrip("."))
        for name in module.__all__:
            thing, name = getattr(module, name), f"{path}.{name}".lstrip(".")
            if isinstance(thing, enum.EnumType):
                found |= {f"{name}.{member.name}": member.value for member in thing}
                continue
            found[name] = parameters(thing) if callable(thing) else None
            if inspect.isclass(thing):
                found |= {f"{name}.{member}": value for member, value in _members(thing)}
    return found


def _members(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = {*dir(cls), *(field.name for field in fields)} - set(dir(tuple))
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(cls, name, None)
        yield name, parameters(member) if inspect.isfunction(member) else None


def split(listed):
    """The positional parameters, and those that must be named."""
    star = next((i for i, text in enumerate(listed) if text.startswith("*")), len(listed))
    return listed[:star], set(listed[star:]) - {"*"}


def keeps(old, new):
    """Whether every call that suits the old parameters means the same with the new."""
    (before, named), (after, others) = split(old), split(new)
    added = {*after[len(before) :], *others} - named
    optional = all("=" in text or text.startswith("*") for text in added)
    return after[: len(before)] == before and named <= {*after, *others} and optional


@pytest.mark.parametrize(
    "new, kept",
    [
        ("a, b=1, *, c=2", True),
        ("a, b=1, d=0, *, e=0, c=2", True),
        ("a, b=1, c=2", True),
        ("b=1, a, *, c=2", False),
        ("a, *, b=1, c=2", False),
        ("a, b=1, *, c=3", False),
        ("a, b=1", False),
        ("a, b=1, *, c=2, d", False),
    ],
)
def test_only_optional_additions_count_as_keeping_a_signature(new, kept):
    assert keeps(["a", "b=1", "*", "c=2"], new.split(", ")) == kept


def test_the_released_names_and_signatures_are_kept():
    now, broken = surface(), []
    lines = Path(__file__).with_name("released.txt").read_text().splitlines()
    for line in (line for line in lines if not line.startswith("#")):
        name, old, code = re.fullmatch(r"([\w.]+)(?:\((.*)\)| = (\d+))?", line).groups()
        if name not in now or (code and now[name] != int(code)):
            broken.append(line)
        elif old is not None and not keeps(old.split(", ") if old else [], now[name]):
            broken.append(f"{line} is now ({', '.join(now[name])})")
    assert len(lines) > 500 and not broken


@pytest.mark.parametrize("path", ["", *PUBLIC])
def test_a_module_shows_only_what_it_lists(path):
    module = importlib.import_module(f"jaxrc.{path}".rstrip("."))
    shown = {name for name in vars(module) if not name.startswith("_")}
    if not path:
        shown -= LAYERS | set(PUBLIC) - set(module.__all__)
    if path == "auto":
        # It is both public and a layer, whose other names serve the packages above it.
        shown -= {"Direct", "Loop", "backtest", "following_dates"}
    if not hasattr(module, "__path__"):
        # A plain module cannot hide what it imports.
        source = Path(module.__file__).read_text()
        shown &= set(re.findall(r"^(?:def |class )?(\w+)(?:\(|:| =)", source, re.MULTILINE))
    assert shown == set(module.__all__)
