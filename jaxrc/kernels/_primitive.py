"""A JAX primitive that a kernel computes on a CPU, and a plain JAX function everywhere else.

The plain function defines it. That is what other platforms and exported programs get, and what is
differentiated, unless a backward kernel is given for a first derivative in reverse mode.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jaxtyping import Array

Function = Callable[..., Sequence[Array]]
PullBack = Callable[[Sequence[Array], Sequence[Array | None], Sequence[int]], Sequence[Array]]
"""From arguments, the results' cotangents (`None` is zero) and positions, to those ones'."""


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """Two functions from arrays to a list of arrays, which agree to rounding."""

    fast: Function
    plain: Function
    shared: int | None = None
    """If given, `fast` takes leading axes of a batch on all arguments from this position on."""
    backward: Callable[..., PullBack | None] = lambda *_: None
    """For arguments of these shapes, the backward kernel if it pays. It takes batches alike."""
    without_last: Function | None = None
    """`fast` without its last result, which is large. It takes batches alike."""
    transposed: PullBack | None = None
    """The transpose of a function that is linear in its last arguments, given the others."""

    def __call__(self, *arrays: Any) -> Sequence[Array]:
        return _kernel_p.bind(*arrays, call=self)

    def __repr__(self) -> str:
        return getattr(self.fast, "__name__", "call")


def _shapes(*arrays: Any, call: Call) -> list[Any]:
    found = jax.eval_shape(call.fast, *arrays)
    return [ShapedArray(result.shape, result.dtype) for result in found]


def _lower(context: Any, *arrays: Any, call: Call) -> Any:
    exported = context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(call.plain if exported else call.fast)(context, *arrays)


def _lower_plainly(context: Any, *arrays: Any, call: Call) -> Any:
    return mlir.lower_fun(call.plain)(context, *arrays)


def of_some(function: Function, arrays: Sequence[Any], moving: Sequence[int]) -> Function:
    """`function` of the arguments at these positions, with the others as given."""

    def restricted(*given: Array) -> list[Array]:
        chosen = dict(zip(moving, given, strict=True))
        return list(function(*(chosen.get(i, array) for i, array in enumerate(arrays))))

    return restricted


def _plain_pull_back(function: Function) -> PullBack:
    def pull(arrays: Sequence[Any], cotangents: Sequence[Any], moving: Sequence[int]) -> Any:
        results, undo = jax.vjp(of_some(function, arrays, moving), *(arrays[i] for i in moving))
        pairs = zip(results, cotangents, strict=True)
        return undo([jnp.zeros_like(a) if given is None else given for a, given in pairs])

    return pull


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    moving = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    given, count = [tangents[i] for i in moving], len(primals)

    def push(*both: Array) -> Any:
        function = of_some(call.plain, both[:count], moving)
        return jax.jvp(function, tuple(both[i] for i in moving), both[count:])

    if (kernel := call.backward(*primals)) is None:
        return push(*primals, *given)

    def tangent(*both: Array) -> Sequence[Array]:
        return push(*both)[1]

    def transposed(both: Sequence[Any], cotangents: Sequence[Any], linear: Sequence[int]) -> Any:
        wanted = [moving[i - count] for i in linear]
        present, layout = jax.tree.flatten(list(cotangents))
        fast, plain = (
            lambda *a, pull=pull: pull(a[:count], layout.unflatten(a[count:]), wanted)
            for pull in (kernel, _plain_pull_back(call.plain))
        )
        return Call(fast, plain)(*both[:count], *present)

    return call(*primals), Call(tangent, tangent, transposed=transposed)(*primals, *given)


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: Call) -> list[Any]:
    linear = [i for i, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    known = [
        jnp.zeros(a.aval.shape, a.aval.dtype) if i in linear else a for i, a in enumerate(arrays)
    ]
    pull = call.transposed or _plain_pull_back(call.plain)
    found = iter(pull(known, [None if type(c) is ad.Zero else c for c in cotangents], linear))
    return [next(found) if i in linear else None for i in range(len(arrays))]


def _batch(arrays: Sequence[Any], axes: Sequence[Any], *, call: Call) -> tuple[Any, list[int]]:
    mapped = [i for i, axis in enumerate(axes) if axis is not None]
    arrays = [
        a if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(arrays, axes, strict=True)
    ]
    size = len(arrays[mapped[0]])
    together = call.shared is not None and mapped[0] >= call.shared
    if call.shared is not None and together:
        for i in set(range(call.shared, len(arrays))) - set(mapped):
            arrays[i] = jnp.broadcast_to(arrays[i], (size, *arrays[i].shape))
        mapped = list(range(call.shared, len(arrays)))
    plain = jax.vmap(call.plain, tuple(0 if i in mapped else None for i in range(len(arrays))))

    def in_turn(*given: Array) -> Sequence[Array]:
        return lax.map(
            lambda own: of_some(call.fast, given, mapped)(*own), [given[i] for i in mapped]
        )

    if together:
        batched = dataclasses.replace(call, plain=plain)
    else:
        batched = Call(plain if call.fast is call.plain else in_turn, plain)
    results = batched(*arrays)
    return results, [0] * len(results)


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    # Newer versions of JAX pass one more argument before the equation.
    equation = rest[-1]
    call, needs = equation.params["call"], [any(used)] * len(equation.invars)
    if not any(used) or used[-1] or call.without_last is None:
        return needs, equation if any(used) else None
    shorter = Call(call.without_last, lambda *arrays: call.plain(*arrays)[:-1], call.shared)
    return needs, equation.replace(outvars=equation.outvars[:-1], params={"call": shorter})


_kernel_p = Primitive("kernel")
_kernel_p.multiple_results = True
_kernel_p.def_impl(lambda *arrays, call: call.fast(*arrays))
_kernel_p.def_abstract_eval(_shapes)
mlir.register_lowering(_kernel_p, _lower_plainly)
mlir.register_lowering(_kernel_p, _lower, platform="cpu")
ad.primitive_jvps[_kernel_p] = _jvp
ad.primitive_transposes[_kernel_p] = _transpose
batching.primitive_batchers[_kernel_p] = _batch
partial_eval.dce_rules[_kernel_p] = _prune
