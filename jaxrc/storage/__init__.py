"""Systems in files: arrays and a JSON description, with no pickle and no template."""

from ._archive import load, save
from ._registry import register

__all__ = ["load", "register", "save"]
