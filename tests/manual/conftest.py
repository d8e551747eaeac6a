from unittest import mock

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxrc.storage._registry import _registered


@pytest.fixture
def names(tmp_path, monkeypatch, room_to_compile):
    """A reader's new session: an empty namespace and directory, and JAX's own defaults."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    monkeypatch.chdir(tmp_path)
    before = dict(jax.config.values)
    jax.config.update("jax_enable_x64", False)
    jax.config.update("jax_numpy_rank_promotion", "allow")
    with mock.patch.dict(_registered, clear=True):
        yield {"__name__": "__main__"}
    plt.close("all")
    for name, value in jax.config.values.items():
        if name in before and value != before[name]:
            jax.config.update(name, before[name])
    # JAX would go on using a cache folder that a page has named.
    compilation_cache.reset_cache()
    # One module here compiles as much as many elsewhere: see `room_to_compile`.
    jax.clear_caches()
