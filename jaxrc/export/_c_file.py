"""A system as one C99 file. This is the only place where a user's text meets the source."""

import re
import string
import textwrap
from typing import Any

import jax
import numpy as np

from ..core import AbstractSystem, as_built_in
from ..families import Model
from ._c_program import Program, Span
from ._c_systems import Place, write_step
from ._sound import check_exportable

# Every identifier is the name and a suffix, so no keyword or name of libm can come of it. Those
# that start with an underscore, or hold two in a row, are reserved in C or in C++.
_NAME = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")
# The longest suffixes then end within the 63 characters by which C99 tells identifiers apart.
_LONGEST_NAME = 40
# In a string literal, a question mark could start a trigraph.
_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?')

# The functions are not called `_init`, as many of the C library's are: think of `res` or `sem`.
_FILE = string.Template("""\
/* Written by jaxrc. C99; it needs libm at most, and allocates nothing.
 *
 *     @_state state;
 *     @_real input[${NAME}_INPUTS], output[${NAME}_OUTPUTS];
 *     @_reset(&state);
 *     @_step(&state, input, output);
 *
 * Include this file in one source file, or compile it by itself. Any other file gets the
 * declarations alone if it defines ${NAME}_HEADER_ONLY and then includes it.
 */
#ifndef ${NAME}_DECLARED
#define ${NAME}_DECLARED

#define ${NAME}_INPUTS $inputs
#define ${NAME}_OUTPUTS $outputs
#define ${NAME}_STATES $states
$names
typedef $real @_real;

typedef struct {
    @_real x[$room]; /* The state */
    @_real work[$work]; /* Scratch space, which carries nothing between steps */
} @_state;

#ifdef __cplusplus
extern "C" {
#endif

/* Set the initial state. Call it before the first step of a series. */
void @_reset(@_state *state);

/* Take one step. `input` and `output` may be the same array. */
void @_step(@_state *state, const @_real *input, @_real *output);

#ifdef __cplusplus
}
#endif
#endif

#ifndef ${NAME}_HEADER_ONLY

#include <math.h>
#include <stddef.h>
#include <stdint.h>

$definitions
void @_reset(@_state *state)
{
    for (size_t i = 0; i < $room; ++i)
        state->x[i] = $start;
}

void @_step(@_state *state, const @_real *input, @_real *output)
{
    @_real *const x = state->x, *const work = state->work;
    (void)x, (void)work, (void)input;

$statements
}

#endif
""")


def to_c(system: AbstractSystem, *, name: str = "model") -> str:
    """The source of one C99 file that runs `system`, needs libm at most and allocates nothing.

    It defines the struct `model_state`, and the functions `model_reset(&state)` and
    `model_step(&state, input, output)`, in `float` or `double` as the system computes.

    Args:
        system: A full or reduced ESN, or a linear or state-affine system of any family, bare or in
            a `Model` with a linear readout; or these joined by `Chain`, `Concat` and `Feedback`,
            with `Identity`, `Squares` and `RandomFeatures`; or a subclass that changes nothing.
            Anything else raises a `TypeError` that names the part.
        name: What stands for "model" in every identifier: letters, digits and single underscores.

    Examples:
        >>> import jax, jaxrc
        >>> source = jaxrc.export.to_c(jaxrc.ESN(1, 20, key=jax.random.key(0)), name="gauge")
        >>> "void gauge_step(" in source
        True
    """
    _check_name(name)
    program = Program(check_exportable("to_c", system, lambda a: ~np.isfinite(a)))
    system = as_built_in(system)
    start = np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(system.init_state()))])
    place = Place(Span("x", 0, len(start)), "system")
    y = write_step(program, system, place, Span("input", 0, system.input_size))
    program.assign(Span("output", 0, y.size), y.entry)
    first = program.entry("start", start)
    definitions = [*program.constants, *program.functions.values()]
    source = _FILE.substitute(
        NAME=name.upper(),
        real="float" if program.suffix else "double",
        inputs=system.input_size,
        outputs=y.size,
        states=len(start),
        # C has no empty arrays.
        room=max(len(start), 1),
        work=max(program.work, 1),
        start=first,
        definitions="".join(f"{definition}\n\n" for definition in definitions).rstrip() + "\n",
        statements=textwrap.indent("\n".join(program.statements), "    "),
        names="$names",
    )
    return source.replace("@", name).replace("$names", _name_lists(system, name.upper()))


def _check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f'`name` must be a string, such as "model", but is {name!r:.80}.')
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError(
            f"`name` is {name!r:.80}, which cannot start a C identifier. Use up to {_LONGEST_NAME} "
            "ASCII letters and digits, with a letter first and single underscores between them, "
            'such as "tank_level".'
        )


def _name_lists(system: AbstractSystem, prefix: str) -> str:
    """The channels' names as initializers, which take no room unless they are used."""
    if not isinstance(system, Model):
        return ""
    return "".join(
        f"#define {prefix}_{side}_NAMES {{ \\\n"
        + "".join(f"    {_string(name)}, \\\n" for name in names)
        + "}\n"
        for side, names in (("INPUT", system.input_names), ("OUTPUT", system.output_names))
        if names is not None
    )


def _string(text: str) -> str:
    """A literal of the text's UTF-8 bytes. Escapes are octal, since those end at three digits."""
    data = text.encode("utf-8", "backslashreplace")
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in data) + '"'
