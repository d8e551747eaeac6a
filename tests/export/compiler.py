"""Compile an exported file with the strictest warnings, and run it from another file."""

import shutil
import subprocess

import numpy as np
import pytest

import jaxrc
from jaxrc.core import system_dtype

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wconversion"]
STRICT += ["-Wshadow", "-std=c99", "-Wmissing-prototypes"]

# Reads rows of inputs, and writes each row of outputs and then the state. The struct starts as
# NaN, as does what follows it, and a first step is undone by a second reset.
_DRIVER = """
#include <stdio.h>
#include <string.h>
#define MODEL_HEADER_ONLY
#include "model.c"

int main(void)
{
    static struct { model_state state; unsigned char after[64]; } held;
    static model_real row[MODEL_INPUTS + MODEL_OUTPUTS];
    memset(&held, 255, sizeof held);
    model_reset(&held.state);
    model_step(&held.state, row, row);
    model_reset(&held.state);
    while (fread(row, sizeof *row, MODEL_INPUTS, stdin)) {
        model_step(&held.state, row, row);
        fwrite(row, sizeof *row, MODEL_OUTPUTS, stdout);
    }
    fwrite(held.state.x, sizeof *row, MODEL_STATES, stdout);
    return held.after[0] != 255;
}
"""


def tool(folder, program, *arguments):
    """What a program of the C toolchain prints."""
    if not shutil.which(program):
        pytest.skip(f"needs a C toolchain, and `{program}` is not on the PATH")
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(folder, source, *others, level="-O0"):
    """Compile `source` and any other files into a program, and give its path."""
    (folder / "main.c").write_text(source)
    tool(folder, "cc", *STRICT, level, "main.c", *others, "-lm", "-o", "main")
    return folder / "main"


def run_in_c(folder, system, inputs, level="-O0"):
    """The last state, as a vector, and the outputs."""
    (folder / "model.c").write_text(jaxrc.export.to_c(system), encoding="ascii")
    program, dtype = build(folder, _DRIVER, "model.c", level=level), system_dtype(system)
    rows = np.asarray(inputs, dtype).tobytes()
    printed = subprocess.run([program], input=rows, capture_output=True, check=True).stdout
    outputs, state = np.split(np.frombuffer(printed, dtype), [len(inputs) * system.output_size])
    return state, outputs.reshape(len(inputs), -1)
