"""What a file declares is checked before it is believed, and no size in it drives `load`."""

import contextlib
import json
import sys
import tracemalloc
import zipfile
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest

import jaxrc
from jaxrc import load, save

KEPT = Path(__file__).parent / "version_1"
HEADER = "jaxrc.json"


@pytest.fixture
def tools(benchmark_module):
    return benchmark_module("_alterations")


@pytest.fixture
def held(tools):
    return tools.contents((KEPT / "linear.npz").read_bytes())


@pytest.fixture
def write(path, tools, held):
    """Writes the linear system's file with some entries replaced."""

    def write(*changed, method=zipfile.ZIP_STORED):
        entries = {name: tools.entry(name, data, method) for name, data in held.items()}
        path.write_bytes(tools.archive([*(entries | {e.name: e for e in changed}).values()]))
        return path

    return write


@contextlib.contextmanager
def allocating_little():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


def refused(path, message):
    with allocating_little(), pytest.raises(ValueError, match=message):
        load(path)


def set_field(path, tools, source, cls, field, value):
    """Copy a kept file, with one field changed in each instance of a class."""

    def change(node):
        if node.get("class") == f"jaxrc.{cls}":
            node["fields"][field] = value
        return node

    held = tools.contents((KEPT / f"{source}.npz").read_bytes())
    held[HEADER] = json.dumps(json.loads(held[HEADER], object_hook=change)).encode()
    path.write_bytes(tools.archive([tools.entry(*pair) for pair in held.items()]))
    return path


@pytest.mark.parametrize("resealed", [False, True])
def test_a_share_of_the_damage_benchmark(benchmark_module, resealed):
    damage, seen = benchmark_module("damage"), set()
    for name, alter in (damage.RESEALED if resealed else damage.DAMAGED).items():
        seen |= {outcome for outcome, _ in damage.trial(alter, resealed, 8, name, every=5)}
    assert seen == {"Refused", "Same model", *["Another model"] * resealed}


def test_a_deflated_file_loads(write):
    assert eqx.tree_equal(load(write(method=zipfile.ZIP_DEFLATED)), load(KEPT / "linear.npz"))


def test_compression_bombs(write, tools):
    bomb = tools.bomb(64)._replace(name="array_0.npy")
    refused(write(bomb), "unpack to 67,1.* beyond the limit of 16 times")
    refused(write(bomb._replace(size=100)), "fails its checksum")
    # Here the declared part has the right checksum, and the rest is never unpacked.
    start = tools.entry(HEADER, b"\x93NUMPY")
    refused(write(start._replace(packed=bomb.packed, method=bomb.method)), "is damaged")
    refused(write(method=zipfile.ZIP_BZIP2), "zip method 12")


def test_a_file_beyond_the_memory(monkeypatch):
    monkeypatch.setattr("jaxrc.storage._errors.device_bytes", lambda: 100)
    refused(KEPT / "linear.npz", "bytes: that needs about .* and the device has")


@pytest.mark.parametrize("shape", [(10**9,), (2**62, 2**62, 2), (-1, -1), (0,)])
def test_an_array_header_that_disagrees_with_its_entry(write, tools, shape):
    data = tools.npy({"descr": "<f8", "fortran_order": False, "shape": shape}) + bytes(8)
    refused(write(tools.entry("array_0.npy", data)), "holds 8 bytes, but declares float64 of shape")


def test_entries_that_are_counted_twice(path, write, tools, held):
    twice = held[HEADER].replace(b'"array_1"', b'"array_0"')
    refused(write(tools.entry(HEADER, twice)), "'array_0' is missing, or is used twice")
    path.write_bytes(tools.archive([tools.entry(*pair) for pair in held.items()] * 2))
    refused(path, "two of its entries have the same name")
    path.write_bytes((KEPT / "linear.npz").read_bytes() + (KEPT / "affine.npz").read_bytes())
    refused(path, "first entry is not at its start")


def test_nesting_goes_as_deep_as_saving_does(path, write, tools):
    class Holder(jaxrc.Identity):
        contents: tuple

        def __init__(self, depth):
            self.input_size, self.contents = 1, ()
            for _ in range(depth):
                self.contents = (self.contents,)

    save(path, jaxrc.register("test.Holder", Holder)(400))
    assert load(path).contents == Holder(400).contents
    deep = '{"version": 1, "system": ' + '{"list": [' * 20_000 + "]}" * 20_000 + "}"
    refused(write(tools.entry(HEADER, deep.encode())), "is nested too deeply")


def test_a_file_that_nests_too_deeply_leaves_the_stack_as_it_was(write, tools, held):
    def room():
        try:
            return 1 + room()
        except RecursionError:
            return 0

    def nested(layers):
        before, after = '{"class": "jaxrc.Concat", "fields": {"systems": {"tuple": [', "]}}}"
        system = before * layers + json.dumps(json.loads(held[HEADER])["system"]) + after * layers
        return write(tools.entry(HEADER, f'{{"version": 1, "system": {system}}}'.encode()))

    before = room()
    # Python 3.11 meets its limit inside JAX at 200 layers, and later versions at 300.
    with pytest.raises(ValueError, match="is nested too deeply"):
        load(nested(200 if sys.version_info < (3, 12) else 300))
    assert room() == before
    u = np.ones((3, load(KEPT / "linear.npz").input_size))
    assert np.allclose(load(nested(20))(u), load(KEPT / "linear.npz")(u), rtol=1e-6)


@pytest.mark.parametrize(
    "node",
    [
        {"class": "jaxrc.tanh", "fields": {}},
        {"class": "jaxrc.Status", "fields": {}},
        {"enum": "jaxrc.ESN", "member": "A"},
        {"enum": "jaxrc.Status", "member": "__class__"},
        {"dtype": "object"},
        {"dtype": "(1000000,)f8"},
        ["\n\x1b" * 10_000],
    ],
)
def test_a_name_serves_only_for_its_kind_of_thing(path, tools, node):
    refused(set_field(path, tools, "linear", "LinearSystem", "x0", node), "^.{,300}means nothing")


@pytest.mark.parametrize(
    ("source", "cls", "field", "value", "message"),
    [
        ("families", "NVAR", "degrees", {"tuple": [10**12]}, "`degrees` must be low enough"),
        ("families", "NVAR", "degrees", {"tuple": [10**4]}, "NVAR of .* features: that needs"),
        ("families", "NVAR", "degrees", {"tuple": [2, 2]}, "`degrees` must be a tuple of diff"),
        ("families", "SigSAS", "delays", 10**12, "`delays` must be low enough"),
        ("families", "SigSAS", "delays", 30, "signature of .* products: that needs"),
        ("families", "DelayLine", "stride", 10**9, "`x0` must be"),
        ("parallel", "Parallel", "groups", 0, "`groups` must be an integer from 1"),
        ("parallel", "Parallel", "groups", 10**9, "a multiple of 1,000,000,000"),
        ("parallel", "Parallel", "periodic", "no", "`periodic` must be true or false"),
        ("affine", "StateAffine", "powers", {"tuple": [{"tuple": [0]}]}, "a row for each matrix"),
        ("affine", "StateAffine", "input_bound", {"float": "nan"}, "finite and positive"),
        ("linear", "LinearSystem", "reads", "Current", "`reads` must be current or previous"),
        ("classifier", "Classifier", "washout", -1, "`washout` must be an integer from 0"),
        ("ensemble", "Ensemble", "places", {"tuple": [{"tuple": [0, 0]}]}, "number the members"),
    ],
)
def test_static_fields_that_no_constructor_gives(path, tools, source, cls, field, value, message):
    refused(set_field(path, tools, source, cls, field, value), message)


@pytest.mark.parametrize(
    "build",
    [
        lambda: jaxrc.NVAR(10, 6, degree=4),
        lambda: jaxrc.Squares(10**7, alternate=True),
        lambda: jaxrc.Parallel(jaxrc.Identity(3), 10**6, overlap=1),
    ],
)
def test_a_small_file_of_a_wide_system_is_cheap_to_load(path, build):
    system = build()
    with allocating_little():
        save(path, system)
        assert eqx.tree_equal(load(path), system)


def test_a_classifiers_readout_must_take_a_step(path):
    classifier = load(KEPT / "classifier.npz")
    with pytest.raises(ValueError, match="cannot take a step"):
        save(path, eqx.tree_at(lambda c: c.readout.intercept, classifier, np.ones(77)))


def test_a_continuous_network_loads_without_diffrax_and_is_still_checked(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffrax", None)
    model = load(KEPT / "continuous.npz")
    for where in (lambda m: m.time_constant, lambda m: m.tolerance):
        with pytest.raises(ValueError, match="cannot take a step"):
            save(path, eqx.tree_at(where, model, np.ones(77)))
