"""No name becomes code."""

import subprocess

import pytest

from jaxrc.export import to_c
from tests.export.compiler import build, tool
from tests.export.models import Draw

CHANNELS = [
    "*/ int broken = ; /*",
    '"}; broken {"',
    "ends in \\",
    "a\\\nb\r\n#error broken",
    "??/",
    "??) // ???",
    "@ $names ${NAME} {0} %s",
    "°C, 温度\u202e",
    "\x011",
    "",
]


def test_channel_names_come_back_byte_for_byte(tmp_path):
    draw = Draw()
    model = draw.model(draw.network(inputs=len(CHANNELS))).with_names(CHANNELS, ["m/s", "\ud800"])
    (tmp_path / "model.c").write_text(to_c(model), encoding="ascii")
    source = """
        #include <stdio.h>
        #include "model.c"
        int main(void) {
            const char *in[MODEL_INPUTS] = MODEL_INPUT_NAMES, *out[] = MODEL_OUTPUT_NAMES;
            for (int i = 0; i < MODEL_INPUTS; ++i) printf("%s|", in[i]);
            printf("%s|%s", out[0], out[1]);
        }
    """
    printed = subprocess.run([build(tmp_path, source)], capture_output=True, check=True).stdout
    assert printed.decode().split("|") == [*CHANNELS, "m/s", "\\ud800"]


def test_keywords_and_library_names_are_harmless_in_one_program(tmp_path):
    names = ["int", "main", "tanhf", "M", "FP", "sem", "x", "work", "size_t", "NULL", "a" * 40]
    network = Draw().network()
    lines = ["#define _DEFAULT_SOURCE", "#include <math.h>", "#include <stdlib.h>"]
    lines += [to_c(network, name=name) for name in names]
    lines += ["int main(void) {", "double u[2] = {1, 2}, y[5], first = 0; int differ = 0;"]
    for name in names:
        lines += [f"{{ {name}_state s; {name}_reset(&s); {name}_step(&s, u, y); }}"]
        lines += ["first = first != 0 ? first : y[0]; differ |= y[0] != first || first == 0;"]
    assert (
        subprocess.run([build(tmp_path, "\n".join([*lines, "return differ; }\n"]))]).returncode == 0
    )


def test_cpp_links_to_the_file(tmp_path):
    (tmp_path / "model.c").write_text(to_c(Draw().network()))
    (tmp_path / "main.cpp").write_text(
        '#define MODEL_HEADER_ONLY\n#include "model.c"\n'
        "int main() { model_state state; model_reset(&state); return state.x[0] != 0; }\n"
    )
    tool(tmp_path, "cc", "-c", "model.c")
    tool(tmp_path, "c++", "-Wall", "-Wextra", "-Werror", "main.cpp", "model.o", "-o", "main")
    assert subprocess.run([tmp_path / "main"]).returncode == 0


@pytest.mark.parametrize(
    "name",
    ["", "2x", "_x", "x_", "a__b", "a b", "a-b", "x\n", "x\\", "*/", "x;y", "é", "x²", "a" * 41],
)
def test_a_name_that_is_no_plain_identifier_is_refused(name):
    with pytest.raises(ValueError, match=r"`name` is .*tank_level"):
        to_c(Draw().network(), name=name)


def test_a_name_must_be_a_string():
    with pytest.raises(TypeError, match="`name` must be a string"):
        to_c(Draw().network(), name=b"model")
