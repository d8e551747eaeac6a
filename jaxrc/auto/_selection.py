"""What every `auto` call returns."""

from ..search import Selection as Selection
