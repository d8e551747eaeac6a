"""What holds for every plot."""

import subprocess
import sys

import jax
import matplotlib
import numpy as np
import pytest

from jaxrc import plot
from tests.plot.drawn import NAMES, legend, scores, searched

ARGUMENTS = {
    "eigenvalues": np.eye(2),
    "error_against_cost": searched(),
    "error_against_size": {2: 0.5, 4: 0.01},
    "forecast": np.ones((5, 2)),
    "forgetting_curve": [1.0, 0.1],
    "memory_curve": [1.0, 0.1],
    "singular_values": [1.0, 0.1],
    "sweep": scores({"leak": [0.5, 1.0]}, "penalty", [0.1, 1.0], [1, 2, 3, 4]),
}


@pytest.mark.parametrize("name", plot.__all__)
def test_given_axes_are_used_without_pyplot_or_a_change_of_settings(name, ax, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delattr(matplotlib, "pyplot", raising=False)
    before, draw = matplotlib.rcParams.copy(), getattr(plot, name)
    assert draw(ARGUMENTS[name], ax=ax) is ax
    assert ax.get_xlabel()
    assert dict.items(matplotlib.rcParams) == dict.items(before)
    with pytest.raises(TypeError, match=r"`ax` must be one .* ndarray"):
        draw(ARGUMENTS[name], ax=np.array([ax, ax]))


def test_without_axes_each_call_makes_a_figure_and_an_error_makes_none():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    try:
        for name, argument in ARGUMENTS.items():
            with pytest.raises((TypeError, ValueError)):
                getattr(plot, name)(None)
            assert not pyplot.get_fignums()
            assert getattr(plot, name)(argument) is pyplot.gcf().axes[0]
            pyplot.close()
    finally:
        pyplot.close("all")


def test_labels_stay_text_and_add_up_beside_the_users_own(ax):
    ax.plot([0], label="$x^2$")
    ax.plot([0], label="_left out")
    plot.memory_curve([1], label=NAMES[0], ax=ax)
    plot.forgetting_curve([1], label=NAMES[1], ax=ax)
    plot.singular_values([1], label="a\nb", ax=ax)
    plot.error_against_size({1: 1}, label="$a$", ax=ax)
    plot.eigenvalues([[0.5]], label="_", ax=ax)
    assert legend(ax) == [*NAMES, r"'a\nb'", "$a$", "_", "$x^2$"]
    assert [text.get_parse_math() for text in ax.get_legend().get_texts()] == [False] * 5 + [True]
    ax.figure.draw_without_rendering()


def test_names_never_reach_tex(ax):
    with matplotlib.rc_context({"text.usetex": True}):
        plot.forecast(np.ones((3, 2)), names=NAMES, ax=ax)
    assert [text.get_usetex() for text in ax.get_legend().get_texts()] == [False, False]


@pytest.mark.parametrize("name", ["eigenvalues", "forecast", "memory_curve", "singular_values"])
def test_a_tracer_is_refused(name):
    with pytest.raises(TypeError, match="works on the host"):
        jax.eval_shape(getattr(plot, name), np.eye(2))


@pytest.mark.manual
def test_import_needs_the_extra_but_not_pyplot():
    def run(code):
        command = [sys.executable, "-c", f"import sys, jaxrc; {code}"]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("jaxrc.plot; print('matplotlib.pyplot' in sys.modules)").stdout == "False\n"
    assert "pip install matplotlib" in run("sys.modules['matplotlib'] = None; jaxrc.plot").stderr
