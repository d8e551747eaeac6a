"""The compilation cache, which only the command's own process keeps."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.cli import _cache, main
from tests.export.models import Draw
from tests.oracles import count_compilations

# What the `jaxrc` script does, and then how many programs were asked for and found in the cache.
COMMAND = """
import jax
from jaxrc.cli import main

events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
assert main() == 0
for kind in ("backend_compile_duration", "cache_hits"):
    print(sum(name.endswith(kind) for name in events))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves the folder by XDG's rules")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The cache's folder, for a user who has set none of JAX's variables and has a model."""
    for name in [name for name in os.environ if name.startswith("JAX_") and "CACHE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    draw = Draw()
    jaxrc.save("model", draw.model(draw.network()).with_names(["a", "b"], ["a", "b"]))
    return tmp_path / "cache/jaxrc"


def predict(rows, *options):
    table = np.random.default_rng(rows).normal(size=(rows, 2))
    np.savetxt("table.csv", table, delimiter=",", header="a,b", comments="")
    return ["predict", "model", "table.csv", "--output", "out.npy", *options]


def compiled(arguments):
    """How many programs a new process has to compile for this command."""
    done = subprocess.run([sys.executable, "-c", COMMAND, *arguments], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    asked, found = map(int, done.stdout.split()[-2:])
    return asked - found


def test_a_second_command_compiles_nothing_and_the_switch_writes_nothing(folder):
    assert compiled(predict(20, "--no-cache")) > 0 and not folder.parent.exists()
    assert compiled(predict(20)) == len(entries := sorted(folder.iterdir())) > 0
    assert folder.stat().st_mode & 0o077 == 0
    assert compiled(predict(9000)) == 0 and sorted(folder.iterdir()) == entries
    inputs = np.loadtxt("table.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(np.load("out.npy"), jaxrc.load("model")(inputs), atol=1e-12)


def test_a_users_folder_that_cannot_be_written_goes_unnoticed(folder, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", os.path.abspath("model/cache"))
    assert compiled(predict(20)) > 0 and not folder.parent.exists()


@pytest.fixture
def configured(monkeypatch):
    """What `configure_cache` would change, from these of JAX's settings."""

    def configured(enabled=True, **settings):
        changes = {}
        values = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": None}
        config = type("Config", (), {"values": values | settings, "update": changes.__setitem__})
        monkeypatch.setattr(_cache, "jax", type("Jax", (), {"config": config}))
        _cache.configure_cache(enabled)
        return changes

    return configured


def test_jaxs_own_settings_win(folder, configured, monkeypatch):
    assert configured(jax_enable_compilation_cache=False) == {}
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "5")
    changes = configured(jax_compilation_cache_dir="mine")
    assert changes == {"jax_persistent_cache_min_entry_size_bytes": -1}
    assert not folder.parent.exists()


def test_a_folder_that_cannot_be_made_is_not_used(folder, configured):
    folder.parent.touch()
    assert configured()["jax_compilation_cache_dir"] is None


def test_a_call_from_python_configures_nothing_and_new_lengths_compile_nothing(folder):
    def commands(rows):
        assert main(predict(rows)) == 0
        assert main(["forecast", "model", "table.csv", "--steps", str(rows)]) == 0

    before = dict(jax.config.values)
    commands(40)
    assert count_compilations(lambda: commands(53)) == 0
    assert jax.config.values == before and not folder.parent.exists()
