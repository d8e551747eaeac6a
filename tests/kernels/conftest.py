import os
from pathlib import Path

import pytest

from jaxrc.kernels import _library
from tests.kernels.paths import using

# `.ci/kernels` names a build with sanitizers here.
if built := os.environ.get("JAXRC_TEST_LIBRARY"):
    _library._FILE = Path(built)
BEST = (*_library.supported_sets(), "compiled")[0]


def _running(name):
    if name not in _library.supported_sets():
        pytest.skip(f"this processor or this installation has no {name} kernels")
    with using(name):
        yield name


@pytest.fixture(
    params=[pytest.param(s, marks=[pytest.mark.slow] * (s != BEST)) for s in _library.SETS]
)
def each_set(request):
    yield from _running(request.param)


@pytest.fixture
def best_set():
    yield from _running(BEST)
