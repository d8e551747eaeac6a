import gc
import os
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 3)
jax.config.update("jax_traceback_in_locations_limit", 0)
# Workers and the processes that tests start share one card, of which each would claim 75%.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The tests' own systems and the peers multiply by `@`, whose factors a GPU would round to ten bits.
# That jaxrc asks for every bit is checked in its lowered programs.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_triton_gemm=false"
# Tests compare bits, which atomic sums and kernels chosen by timing would vary.
flags += " --xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"
# Compiling is most of a test's time, and XLA's older emitters halve it. Later versions may not know
# the flags. What the tests run in processes of their own gets XLA's defaults and full optimisation.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):
    flags += " --xla_cpu_use_fusion_emitters=false"
    # A program in one object file compiles faster, and holds fewer memory mappings.
    flags += " --xla_cpu_parallel_codegen_split_count=1"
with mock.patch.dict(os.environ, XLA_FLAGS=flags):
    jax.numpy.arange(2)
# Test workers inherit this; their idle BLAS threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Commands that tests start must stay out of the user's cache folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
# Tracing makes many objects, and a full collection walks all that JAX has cached.
gc.set_threshold(50_000, 20, 50)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def room_to_compile():
    """Compiled programs hold memory mappings, and XLA crashes at Linux's usual limit of 65,530."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Runs a test once in each of JAX's default precisions."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def float32():
    """Runs a test with float64 switched off, as JAX starts."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def on_cpu():
    """Runs a test on the CPU and with its choices, even where there is a GPU."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def on_scan():
    """Runs a test on the CPU, without the compiled kernels."""
    from tests.kernels.paths import using

    with using(None):
        yield


@pytest.fixture
def optimised():
    """Compiles with XLA's optimisations, as for a user, and uses no program compiled without."""
    from jaxrc._programs import _Recent

    jax.config.update("jax_disable_most_optimizations", False)
    with mock.patch("jaxrc._programs._lasting", _Recent(500)):
        yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def santa_fe():
    """The Santa Fe laser series, standardised, as (time, 1)."""
    path = Path(__file__).parents[2] / "shared/data/santafe/santafe_laser.txt"
    if not path.exists():
        pytest.skip("the Santa Fe laser series is not in ../shared/data")
    series = np.loadtxt(path)[:, None]
    return (series - series.mean()) / series.std()
