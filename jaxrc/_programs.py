"""Compiled programs: a cheap call, a quick compilation, and a bounded cache."""

import contextlib
import functools
import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ._platform import choices, committed_device, on_device_of, platform

F = TypeVar("F", bound=Callable[..., Any])

# JAX 0.11 drops both. A few object files for a program hold far fewer memory mappings than one for
# each kernel. The older emitters compile in half the time, but dense loops then take twice as long.
_FEW_FILES = {"xla_cpu_parallel_codegen_split_count": 4} if jax.__version_info__ < (0, 11) else {}
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if _FEW_FILES else {}
# What XLA may record in a CUDA graph. By default it leaves out loops, whose turns the host starts.
_GRAPHS = "xla_gpu_enable_command_buffer"
_WITH_LOOPS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE"
_TRITON = "xla_gpu_enable_triton_gemm"

_MOST_PROGRAMS = 512
# Each call of `optax.adam(rate)` makes new functions, whose programs are never used again.
_MOST_WITH_FUNCTIONS = 16
_MAPPINGS, _MAPPING_LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
# Counting many mappings takes as long as a small compilation, and a program adds few.
_COUNT_EVERY, _compilations = 8, itertools.count(1)
_LARGE = 2**16
_ARRAYS = (jax.Array, np.ndarray, np.generic)

with jax.ensure_compile_time_eval():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_direct() -> bool:
    """Whether the caller runs outside every `jit`, `vmap` and `grad`."""
    return get_opaque_trace_state() == _UNTRANSFORMED


@jax.tree_util.register_static
class Structure(NamedTuple):
    """All of a pytree but the values of its arrays."""

    layout: Any
    leaves: tuple[tuple[Any, Any], ...]
    """The shape and dtype of each array, and the type and value of each other leaf."""

    def fill(self, arrays: list[Any]) -> Any:
        """The pytree with these arrays."""
        given = iter(arrays)
        leaves = [next(given) if type(leaf[0]) is tuple else leaf[1] for leaf in self.leaves]
        return self.layout.unflatten(leaves)

    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        """A stand-in for each array."""
        return [jax.ShapeDtypeStruct(*leaf) for leaf in self.leaves if type(leaf[0]) is tuple]


def split_arrays(tree: Any) -> tuple[list[Any], Structure]:
    """The arrays of a pytree, and the rest of it as a key."""
    leaves, layout = jax.tree.flatten(tree)
    arrays, kinds = [], []
    for leaf in leaves:
        if isinstance(leaf, _ARRAYS):
            arrays.append(leaf)
            kinds.append((leaf.shape, leaf.dtype))
        else:
            kinds.append((type(leaf), leaf))
    return arrays, Structure(layout, tuple(kinds))


_memos: dict[int, tuple[Any, dict[Any, Any]]] = {}


def memo(module: Any) -> dict[Any, Any]:
    """A cache that lasts as long as this module, for what its structure determines.

    No entry may refer to the module. One that holds a list or a dict, and so could change, or that
    is used under a transformation, gets a new cache each time.
    """
    if not is_direct():
        return {}
    if (found := _memos.get(key := id(module))) is not None:
        return found[1]
    mutable = lambda part: isinstance(part, list | dict)  # noqa: E731
    if not isinstance(module, eqx.Module) or any(map(mutable, jax.tree.leaves(module, mutable))):
        return {}
    forget = functools.partial(_memos.pop, key)
    return _memos.setdefault(key, (weakref.ref(module, forget), {}))[1]


def per_module(function: F) -> F:
    """A function of one module, kept in its `memo`."""

    @functools.wraps(function)
    def cached(module: Any) -> Any:
        if function not in (known := memo(module)):
            known[function] = function(module)
        return known[function]

    return cast(F, cached)


class _Recent:
    """The programs used last. JAX frees a program together with its jitted function."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._programs: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()

    def get(self, key: Hashable) -> Callable[..., Any] | None:
        with self._lock:
            if (found := self._programs.get(key)) is not None:
                self._programs.move_to_end(key)
            return found

    def add(self, key: Hashable, compiled: Callable[..., Any]) -> None:
        with self._lock:
            self._programs[key] = compiled
            if len(self._programs) > self._most:
                self._programs.popitem(last=False)


_lasting, _passing = _Recent(_MOST_PROGRAMS), _Recent(_MOST_WITH_FUNCTIONS)


def program(function: F, quick: int | None = None, donated: int | None = None) -> F:
    """`equinox.filter_jit`, at a fraction of its cost per call, keeping only recent programs.

    Arrays among the arguments are traced, and every other leaf is static. `quick` is for a
    direct call on a CPU whose time goes to BLAS, LAPACK or gathers: it is compiled by XLA's older
    emitters, at this optimisation level of LLVM's, from 0 to the usual 2.
    The large arrays of the argument at position `donated` are overwritten by the results.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        arrays, structure = split_arrays((arguments, options))
        if (own := committed_device(arrays)) is None:
            return launch(arrays, structure)
        with jax.default_device(own):
            return launch(arrays, structure)

    def launch(arrays: list[Any], structure: Structure) -> Any:
        key = function, is_direct(), structure, quick, donated, platform()
        results, layout = (_find(key) or _compile(key))(*arrays)
        return layout.fill(results)

    return cast(F, call)


def bind(
    function: Callable[..., Any], module: Any, check: Callable[[Any], None]
) -> Callable[..., Any]:
    """`function` with `module` as its first argument, at little more than the cost of `jax.jit`.

    For direct calls, whose other arguments and results hold arrays only. `check` is given the
    module once in each precision.
    """
    known = found[1] if (found := _memos.get(id(module))) else memo(module)
    if (use := (function, jax.config.jax_enable_x64)) not in known:  # pyright: ignore
        check(module)
        arrays, structure = split_arrays(module)
        count = len(arrays)

        own = committed_device(arrays)

        def run(*given: Any) -> Any:
            with contextlib.nullcontext() if own is None else jax.default_device(own):
                return function(structure.fill(list(given[:count])), *given[count:])

        with on_device_of(arrays):
            key = function, structure, own, platform()
            compiled = _find(key) or _keep(key, run, function, structure)
        known[use] = functools.partial(compiled, *arrays)
    return known[use]


def _compile(key: tuple[Callable[..., Any], bool, Structure, Any, Any, str]) -> Callable[..., Any]:
    function, _, structure, quick, donated, _ = key

    def run(*arrays: Any) -> tuple[list[Any], Structure]:
        arguments, options = structure.fill(list(arrays))
        return split_arrays(function(*arguments, **options))

    given = () if donated is None else _large_arrays(structure, donated)
    return _keep(key, run, function, structure, quick, given)


def _large_arrays(structure: Structure, argument: int) -> tuple[int, ...]:
    """Which of a call's arrays are large ones of this positional argument."""
    shapes = structure.shapes()
    own = set(map(id, jax.tree.leaves(structure.fill(shapes)[0][argument])))
    return tuple(i for i, a in enumerate(shapes) if id(a) in own and a.size >= _LARGE)


def _find(key: Hashable) -> Callable[..., Any] | None:
    return _lasting.get(key) or _passing.get(key)


def _keep(
    key: Hashable,
    run: Any,
    function: Any,
    structure: Structure,
    quick: int | None = None,
    donated: tuple[int, ...] = (),
) -> Callable[..., Any]:
    run.__name__ = function.__name__
    if direct := is_direct():
        make_room()
    # JAX takes compiler options only from the outermost `jit`.
    options = compiler_options(quick) if direct else None
    compiled = jax.jit(run, donate_argnums=donated, compiler_options=options)
    local = any("<locals>" in getattr(leaf, "__qualname__", "") for _, leaf in structure.leaves)
    (_passing if local else _lasting).add(key, compiled)
    return compiled


def compiler_options(quick: int | None = None) -> dict[str, Any] | None:
    """XLA's options for a direct call; none if the user has switched optimisations off."""
    if jax.config.read("jax_disable_most_optimizations"):
        return None
    if platform() != "cpu":
        options = {_GRAPHS: _WITH_LOOPS} if choices().loop_graphs else {}
        options |= {_TRITON: False} if choices().library_products else {}
        # What the user has set stands.
        return {k: v for k, v in options.items() if k not in os.environ.get("XLA_FLAGS", "")}
    level = {"xla_backend_optimization_level": quick} if quick in (0, 1) else {}
    return _FEW_FILES | ({} if quick is None else _OLDER_EMITTERS | level)


def make_room() -> None:
    """Drop every compiled program if they hold half of the memory mappings that Linux allows.

    XLA crashes the process at the limit, which is usually 65,530.
    """
    if next(_compilations) % _COUNT_EVERY or not _MAPPING_LIMIT.exists():
        return
    if 2 * _MAPPINGS.read_bytes().count(b"\n") > int(_MAPPING_LIMIT.read_text()):
        jax.clear_caches()
