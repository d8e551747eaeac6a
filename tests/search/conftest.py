import pytest

from jaxrc.search._launch import Launcher


@pytest.fixture
def launches(monkeypatch):
    """For each round that starts: how many members it is for, whether it uses QR, and itself."""
    seen, start = [], Launcher.start

    def note(self, batches, use_qr):
        seen.append((int(batches.chosen.count.sum()), use_qr, (self, batches)))
        return start(self, batches, use_qr)

    monkeypatch.setattr(Launcher, "start", note)
    return seen
