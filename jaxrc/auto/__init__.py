"""One call for a whole task. Each tries plain baselines and reservoirs, and chooses among them."""

from ._selection import Selection
from ._simulator import simulator

__all__ = ["Selection", "simulator"]
