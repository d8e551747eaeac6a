"""How often a call's loops turn, which only running it can tell: on the CPU, as a card would."""

import collections
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
from _cards import Card, choosing_for
from jax import lax
from jax.core import Tracer


class Counts(NamedTuple):
    steps: int
    """Time steps that follow one another."""
    decisions: int
    """Conditionals, and turns of loops of unknown length."""


def rehearse(card: Card, call: Callable[[], Any]) -> Counts:
    counts: collections.Counter[str] = collections.Counter()
    scan, while_loop, fori_loop, cond = lax.scan, lax.while_loop, lax.fori_loop, lax.cond

    def count(name: str, number: int = 1) -> None:
        jax.debug.callback(lambda: counts.update({name: number}))

    def deciding(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (count("decisions"), function(*arguments))[1]

    def counted_scan(step: Any, state: Any, xs: Any = None, *rest: Any, **options: Any) -> Any:
        # Only loops over time steps are unrolled by the platform's choice.
        if "unroll" in options:
            count("steps", len(jax.tree.leaves(xs)[0]))
        return scan(step, state, xs, *rest, **options)

    def counted_fori(first: Any, last: Any, body: Any, carry: Any, **options: Any) -> Any:
        unknown = isinstance(first, Tracer) or isinstance(last, Tracer)
        return fori_loop(first, last, deciding(body) if unknown else body, carry, **options)

    counting = mock.patch.multiple(
        lax,
        scan=counted_scan,
        fori_loop=counted_fori,
        while_loop=lambda test, body, carry: while_loop(deciding(test), body, carry),
        cond=deciding(cond),
    )
    with choosing_for(card, "rehearsal"), counting, warnings.catch_warnings(action="ignore"):
        jax.block_until_ready(call())
        jax.effects_barrier()
    return Counts(counts["steps"], counts["decisions"])
