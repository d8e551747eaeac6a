import io
import json
import pickle
import zipfile

import equinox as eqx
import numpy as np
import pytest

from jaxrc import load, save


@pytest.fixture
def saved(path, model):
    save(path, model)
    return path


def edit(path, change):
    """Rewrite a file, checksums and all, after `change(header, arrays)`."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("jaxrc.json"))
    change(header, arrays)
    np.savez(path, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("jaxrc.json", json.dumps(header))


def node(header, where):
    found = header["system"]
    for field in where.split("."):
        found = found["fields"][field]
    return found


def test_an_edit_that_changes_nothing_loads(saved, model):
    edit(saved, lambda header, arrays: None)
    assert eqx.tree_equal(load(saved), model)


def test_the_other_byte_order_loads(saved, model):
    def swap(header, arrays):
        arrays.update({k: a.astype(a.dtype.newbyteorder()) for k, a in arrays.items()})

    edit(saved, swap)
    assert eqx.tree_equal(load(saved), model)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"1 2 3\n"),
        lambda file: pickle.dump({"weights": [1.0]}, file),
        lambda file: np.save(file, np.ones(3)),
        lambda file: np.savez(file, weights=np.ones(3)),
        lambda file: np.savez(file),
    ],
)
def test_foreign_files(path, write):
    buffer = io.BytesIO()
    write(buffer)
    path.write_bytes(buffer.getvalue())
    with pytest.raises(ValueError, match=r"model.npz is not a jaxrc model file"):
        load(path)


def test_a_missing_file(path):
    with pytest.raises(FileNotFoundError):
        load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda header, _: header.update(version=3, system="another layout"),
        lambda header, _: node(header, "reservoir").update({"class": "jaxrc.Unheard"}),
    ],
)
def test_newer_files(saved, change):
    edit(saved, change)
    with pytest.raises(ValueError, match="newer jaxrc"):
        load(saved)


def test_truncated_files(saved):
    whole = saved.read_bytes()
    for length in [0, 2, *range(10, len(whole), 397), len(whole) - 1]:
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is damaged"):
            load(saved)


def test_a_flipped_bit_is_reported_or_harmless(saved, model):
    whole, reported = saved.read_bytes(), 0
    positions = range(4, len(whole), 53)
    for position in positions:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        saved.write_bytes(damaged)
        try:
            loaded = load(saved)
        except ValueError as error:
            assert "is damaged" in str(error)
            reported += 1
        else:
            assert eqx.tree_equal(loaded, model)
    assert reported > len(positions) / 2


@pytest.mark.parametrize(
    ("where", "change", "message"),
    [
        ("reservoir.A.indices", lambda a: a + 1, "expected 0 to 39"),
        ("reservoir.A.indices", lambda a: a - 1, "expected 0 to 39"),
        ("reservoir.A.indices", lambda a: a.astype(float), "cannot take a step"),
        ("reservoir.A.values", lambda a: a[1:], "expected the same"),
        ("reservoir.bias", lambda a: a[1:], "cannot take a step"),
        ("readout.weights", lambda a: a.T, "cannot take a step"),
        ("readout.weights", lambda a: a.astype(str), "does not hold numbers"),
        ("readout.weights", lambda a: a.astype(object), "does not hold numbers"),
    ],
)
def test_unsound_arrays(saved, where, change, message):
    def replace(header, arrays):
        entry = node(header, where)["array"]
        arrays[entry] = change(arrays[entry])

    edit(saved, replace)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.pop("version"), "lacks a version"),
        (lambda header, _: header.update(system=3), "not a system"),
        (lambda header, _: header.update(system={"what": 3}), "means nothing"),
        (lambda header, _: node(header, "readout")["fields"].pop("weights"), "with the fields"),
        (lambda _, arrays: arrays.pop("array_3"), "'array_3' is missing"),
    ],
)
def test_unsound_descriptions(saved, change, message):
    edit(saved, change)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        load(saved)


@pytest.mark.parametrize("field", ["input_names", "output_names"])
@pytest.mark.parametrize(
    "names", ["u", 1, {"list": ["u"]}, {"tuple": []}, {"tuple": [1]}, {"tuple": ["u", "u"]}]
)
def test_unsound_names(path, model, field, names):
    save(path, model.with_names(["u"], ["y"]))
    edit(path, lambda header, _: header["system"]["fields"].update({field: names}))
    with pytest.raises(ValueError, match=f"is damaged.*`{field}` must be a tuple of 1 different"):
        load(path)


def test_a_name_is_never_imported(saved):
    edit(saved, lambda header, _: node(header, "reservoir.activation").update(function="math.sin"))
    with pytest.raises(ValueError, match=r"'math.sin', which is not registered"):
        load(saved)
