"""JAX's persistent compilation cache, for the command's own process."""

import os
import warnings

import jax
import platformdirs

# JAX's defaults skip programs that compile in under a second, which is most of ours.
_KEEP_EVERY_PROGRAM = {
    "jax_persistent_cache_min_compile_time_secs": 0.0,
    "jax_persistent_cache_min_entry_size_bytes": -1,
}


def configure_cache(enabled: bool) -> None:
    """Call it before anything compiles. What the user has set by JAX's variables stays."""
    if not enabled:
        jax.config.update("jax_enable_compilation_cache", False)
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", _writable_folder())
    for name, value in _KEEP_EVERY_PROGRAM.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    # After a full disk or a damaged entry JAX compiles as usual, and would warn for each program.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _writable_folder() -> str | None:
    # For a user without a home, platformdirs raises, or in older versions gives a relative path.
    try:
        folder = platformdirs.user_cache_path("jaxrc", appauthor=False)
        if not folder.is_absolute():
            return None
        # Entries are machine code that later commands run, so nobody else may write them.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return str(folder) if os.access(folder, os.W_OK | os.X_OK) else None
