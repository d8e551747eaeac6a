"""What a new process sees: an import that disturbs nothing, and the same bits from one key."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

IMPORT = """
import os, sys, warnings
import jax
from jax._src import xla_bridge

settings = dict(jax.config.values)
import equinox, optax

settings = dict(jax.config.values) | settings
environment, modules = dict(os.environ), set(sys.modules)
warnings.simplefilter("error")
import jaxrc

assert not xla_bridge.backends_are_initialized()
assert "jax.experimental.pallas" not in sys.modules
assert {name: jax.config.values[name] for name in settings} == settings
# threadpoolctl sets this one, which allows two OpenMP libraries.
assert set(os.environ.items()) - set(environment.items()) <= {("KMP_DUPLICATE_LIB_OK", "True")}
print(*set(sys.modules) - modules)
"""


def test_importing_changes_no_setting_starts_no_device_and_loads_no_extra():
    added = subprocess.check_output([sys.executable, "-c", IMPORT], text=True).split()
    packages = {name.split(".")[0] for name in added if not name.startswith("_")}
    allowed = {
        "jaxrc",
        "jax",
        "numpy",
        "scipy",
        "threadpoolctl",
        "tqdm",
        "psutil",
        "cython_runtime",
    }
    assert "jaxrc" in packages and packages - sys.stdlib_module_names <= allowed
    lazy = [f"scipy.{name}" for name in ("linalg", "optimize", "signal", "sparse", "special")]
    lazy += [f"jaxrc.{name}" for name in ("cli", "export", "interop", "plot", "sklearn")]
    assert not set(lazy) & set(added)


@pytest.mark.manual
def test_one_key_gives_the_same_bits_in_a_new_process():
    command = [sys.executable, Path(__file__).with_name("repeated_job.py")]
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    first, second = (
        subprocess.check_output(command, env=on_cpu | {"PYTHONHASHSEED": seed}).splitlines()
        for seed in ("1", "2")
    )
    assert len(first) == 13 and first == second
