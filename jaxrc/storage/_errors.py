"""The refusal of a file that need not be damaged."""

from .._memory import device_bytes


class Unavailable(ValueError):
    """The file may be sound, but this program lacks something that it needs."""


def require_room(needed: int, what: str) -> None:
    """Raise if something in a file needs more bytes than the device has."""
    if needed > (available := device_bytes()):
        raise Unavailable(
            f"holds {what}: that needs about {needed / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f} GB"
        )
