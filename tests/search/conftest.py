import pytest

from jaxrc.search._launch import Launcher


@pytest.fixture
def launches(monkeypatch):
    """For each round that starts: how many members it is for, whether it is careful, and itself."""
    seen, start = [], Launcher.start

    def note(self, batches, careful):
        seen.append((int(batches.chosen.count.sum()), careful, (self, batches)))
        return start(self, batches, careful)

    monkeypatch.setattr(Launcher, "start", note)
    return seen
