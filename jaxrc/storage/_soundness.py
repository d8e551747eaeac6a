"""What every system in a file must satisfy, checked both on saving and on loading."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ..auto import Forecaster
from ..core import AbstractSystem, scan, system_dtype
from ..families import Model
from ..linalg import FixedDegree
from ..training import Classifier, Pooling
from ._description import depth, parts
from ._forecasters import check_forecaster
from ._stand_ins import with_stand_ins
from ._static import check_names, check_static

_SHALLOW = 32


def check_sound(system: Any) -> None:
    """Raise `ValueError` unless `system`, or each member of a stack, can safely take a step."""
    if isinstance(system, Forecaster):
        return check_forecaster(system, check_sound)
    if not isinstance(system, AbstractSystem | Classifier):
        raise ValueError(f"it holds a {type(system).__name__}, not a system")
    inside_out = list(parts(system))[::-1]
    for part in inside_out:
        check_static(part)
        # A sparse product skips bounds checks, so a bad index would read foreign memory.
        if isinstance(part, FixedDegree):
            part.__check_init__()
    if depth(system) <= _SHALLOW:
        _check_step(system)
    else:
        _check_step_in_a_thread(system)
    for part in inside_out:
        if type(part) is Model:
            check_names(part)


def _check_step_in_a_thread(system: Any) -> None:
    """When JAX meets the recursion limit inside a pytree, the thread loses those levels for good.

    A few files that nest too deeply would leave the caller's own thread with none.
    """
    x64 = jax.config.values["jax_enable_x64"]

    def check() -> None:
        with jax.enable_x64(x64):
            _check_step(system)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(check).result()


def _check_step(system: Any) -> None:
    system, failures = with_stand_ins(system), []
    for stacked in range(_shared_axes(system) + 1):
        try:
            eqx.filter_eval_shape(_step_first_member, system, stacked)
        except RecursionError:
            raise
        except Exception as error:  # A step is free to raise anything.
            failures.append(error)
        else:
            return
    reason = str(failures[0]).partition("\n")[0]
    raise ValueError(f"the system cannot take a step: {reason}") from failures[0]


def _shared_axes(system: Any) -> int:
    """How many leading axes all arrays have in common: the most that `vmap` can have added."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(system) if eqx.is_array(leaf)]
    agree = [len(set(sizes)) == 1 for sizes in zip(*shapes, strict=False)]
    return [*agree, False].index(False)


def _step_first_member(system: Any, stacked: int) -> Any:
    member = jax.tree.map(lambda a: a[(0,) * stacked] if eqx.is_array(a) else a, system)
    if isinstance(member, Classifier):
        _check_classes(member)
        if member.readout is not None:
            _step(member.readout)
        member = member.model
    if isinstance(member, Model) and member.readout.input_size != member.reservoir.output_size:
        raise ValueError(
            f"its readout takes {member.readout.input_size} channels, "
            f"but its reservoir gives {member.reservoir.output_size}"
        )
    return _step(member)


def _step(system: AbstractSystem) -> Any:
    inputs = jnp.zeros((1, system.input_size), system_dtype(system))
    return scan(system, system.init_state(), inputs)


def _check_classes(classifier: Classifier) -> None:
    model, summary, readout = classifier.model, classifier._summary, classifier.readout
    size = model.output_size if summary is None else summary._size(model.output_size)
    if isinstance(summary, Pooling):
        arrays = jax.tree.leaves((summary._scaling, summary._levels))
        channels, levels = (summary._views * model.input_size,), (summary._views, model.output_size)
        if readout is None or list(map(jnp.shape, arrays)) != [channels, channels, levels]:
            raise ValueError("its pooling does not fit its model")
    if readout is not None and readout.input_size != size:
        raise ValueError(f"its readout takes {readout.input_size} channels, but is given {size}")
    scores, classes = size if readout is None else readout.output_size, classifier.classes
    if not scores == len(classes) == len(set(classes)):
        raise ValueError(f"it gives {scores} scores, but has the classes {classes!r:.80}")
    if classifier.temperature.shape != ():
        raise ValueError(f"its temperature has shape {classifier.temperature.shape}")
