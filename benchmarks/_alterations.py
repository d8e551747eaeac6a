"""Seeded ways to alter a model file, from blind ones to those that know its structure."""

import ast
import bz2
import functools
import io
import json
import random
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

Files = list[bytes]
Contents = dict[str, bytes]
HEADER = "jaxrc.json"
SIZES = [-1, 0, 1, 2, 3, 7, 25, 64, 1000, 10**6, 10**8, 2**31, 10**12, 2**62, 2**64, 10**400]
DTYPES = ["<f4", ">f8", "<f2", "<f16", "<c8", "|b1", "|u1", "<i8", "|O", "<U2", "|V8", "<M8[s]"]
NODES = [
    *(None, True, "", "x" * 10_000, "\x1b[2J", 0.5, [], {}, {"tuple": []}, {"dict": [[1]]}),
    *({"float": text} for text in ("nan", "-1", "1e400", "one")),
    *({"function": name} for name in ("jaxrc.ESN", "jaxrc.relu", "math.sin", "builtins.print")),
    *({"dtype": name} for name in ("object", "(1000000,)f8", "float32")),
    {"enum": "jaxrc.ESN", "member": "A"},
    {"key": "array_0", "impl": "none"},
]


class Entry(NamedTuple):
    """What an archive stores and what it declares, which need not agree."""

    name: str
    packed: bytes
    size: int
    checksum: int
    method: int = zipfile.ZIP_STORED


def entry(name: str, data: bytes, method: int = zipfile.ZIP_STORED) -> Entry:
    pack = {0: bytes, 8: functools.partial(zlib.compress, wbits=-15), 12: bz2.compress}[method]
    return Entry(name, pack(data), len(data), zlib.crc32(data), method)


def archive(entries: list[Entry]) -> bytes:
    """A zip archive that declares whatever its entries do."""
    body = directory = b""
    for name, packed, size, checksum, method in entries:
        shared = struct.pack(
            "<5H3L2H", 20, 0, method, 0, 33, checksum, len(packed), size, len(name), 0
        )
        directory += b"PK\1\2\24\3" + shared + struct.pack("<10xL", len(body)) + name.encode()
        body += b"PK\3\4" + shared + name.encode() + packed
    end = struct.pack("<4x2H2L2x", len(entries), len(entries), len(directory), len(body))
    return body + directory + b"PK\5\6" + end


def contents(file: bytes) -> Contents:
    with zipfile.ZipFile(io.BytesIO(file)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


@functools.cache
def bomb(megabytes: int) -> Entry:
    """An array of zeros, deflated about a thousandfold."""
    head, block = (
        npy({"descr": "|u1", "fortran_order": False, "shape": (megabytes << 20,)}),
        bytes(1 << 20),
    )
    packer = zlib.compressobj(wbits=-15)
    first, again = (packer.compress(b) + packer.flush(zlib.Z_FULL_FLUSH) for b in (head, block))
    checksum = functools.reduce(
        lambda c, _: zlib.crc32(block, c), range(megabytes), zlib.crc32(head)
    )
    packed = first + again * megabytes + packer.flush()
    return Entry("", packed, len(head) + (megabytes << 20), checksum, zipfile.ZIP_DEFLATED)


def npy(header: Any) -> bytes:
    text = repr(header).encode() + b"\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


def cut(rng: random.Random, file: bytes, _: Files) -> bytes:
    return file[: rng.choice([rng.randrange(len(file)), -rng.randint(1, 100)])]


def flip(rng: random.Random, file: bytes, _: Files) -> bytes:
    altered = bytearray(file)
    for bit in rng.sample(range(8 * len(file)), rng.choice([1, 1, 1, 2, 8])):
        altered[bit // 8] ^= 1 << bit % 8
    return bytes(altered)


def splice(rng: random.Random, file: bytes, files: Files) -> bytes:
    """A run of bytes lost, inserted or overwritten, or another file joined on."""
    start, length, other = rng.randrange(len(file)), 2 ** rng.randrange(13), rng.choice(files)
    run = rng.choice([bytes(length), rng.randbytes(length), other[start : start + length]])
    head, tail = file[:start], file[start + length :]
    return rng.choice([head + tail, head + run + tail, head + run + file[start:], file + other])


def zip_field(rng: random.Random, file: bytes, _: Files) -> bytes:
    """An extreme size, offset, count, flag or method, in one of the archive's own records."""
    record = rng.choice([b"PK\3\4", b"PK\1\2", b"PK\1\2", b"PK\5\6"])
    start = rng.choice([found.end() for found in re.finditer(record, file)])
    start = min(start + 2 * rng.randrange(21), len(file) - 2)
    value = rng.choice([0, 1, 8, 12, 14, len(file), 2**31, 2**32 - 1]).to_bytes(4, "little")
    value = value[: rng.choice([2, 4])]
    return file[:start] + value + file[start + len(value) :]


def zip_entries(rng: random.Random, file: bytes, _: Files) -> bytes:
    """Entries shuffled and packed anew; then one lost, doubled or turned into a bomb."""
    method = rng.choice([0, 0, 0, 8, 8, 12])
    entries = [entry(name, data, method) for name, data in contents(file).items()]
    rng.shuffle(entries)
    first, huge = entries[0], bomb(1100)._replace(name=entries[0].name)
    lying = huge._replace(size=first.size), first._replace(size=2**32 - 2)
    changes = [[first], [], [first, first], [huge], *([each] for each in lying)]
    return archive(rng.choice(changes) + entries[1:])


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    """Every container in JSON data, with each of its keys."""
    for key in list(node if isinstance(node, dict) else range(len(node))):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def description(rng: random.Random, held: Contents, files: Files) -> Contents:
    """A node replaced, dropped, repeated, or taken from another file."""
    header = json.loads(held[HEADER])
    parent, key = rng.choice(list(_places(header)))
    match rng.randrange(4):
        case 0:
            del parent[key]
        case 1:
            parent[key] = rng.choice(NODES + SIZES)
        case 2 if isinstance(parent, list):
            parent.extend([parent[key]] * rng.choice([1, 100]))
        case _:
            others = _places(json.loads(contents(rng.choice(files))[HEADER]))
            nodes = [(p[k], k) for p, k in others]
            alike = [node for node, k in nodes if k == key]
            parent[key] = rng.choice(alike or [node for node, _ in nodes])
    return {HEADER: json.dumps(header).encode()}


def static_size(rng: random.Random, held: Contents, _: Files) -> Contents:
    """Other values for one to three of the description's integers."""
    header = json.loads(held[HEADER])
    integers = [(p, k) for p, k in _places(header) if type(p[k]) is int and k != "version"]
    named = [(p, k) for p, k in integers if isinstance(k, str)]
    if not (choices := rng.choice([integers, named])):
        return {}
    for parent, key in rng.choices(choices, k=rng.randint(1, 3)):
        parent[key] = rng.choice(SIZES)
    return {HEADER: json.dumps(header).encode()}


def nesting(rng: random.Random, held: Contents, _: Files) -> Contents:
    """A system or an operator inside up to 100,000 layers."""
    header = json.loads(held[HEADER])
    parent, key = rng.choice([(p, k) for p, k in _places(header) if "'class'" in str(p[k])[:9]])
    inner, parent[key] = json.dumps(parent[key]), "@"
    before, after = rng.choice(
        [
            '{"tuple": [@]}',
            '{"class": "jaxrc.Transposed", "fields": {"operator": @}}',
            '{"class": "jaxrc.Chain", "fields": {"systems": {"tuple": [@]}}}',
            '{"class": "jaxrc.Concat", "fields": {"systems": {"tuple": [@]}}}',
            '{"class": "jaxrc.Noisy", "fields": {"system": @, "scale": {"float": "0.0"}}}',
        ]
    ).split("@")
    layers = rng.choice([1, 2, 10, 30, 100, 200, 1000, 100_000])
    text = json.dumps(header).replace('"@"', before * layers + inner + after * layers)
    return {HEADER: text.encode()}


def array_header(rng: random.Random, held: Contents, _: Files) -> Contents:
    """Another shape, type or order declared for the same bytes."""
    name = rng.choice([name for name in held if name != HEADER])
    text, _, data = held[name][10:].partition(b"\n")
    header = ast.literal_eval(text.decode())
    shape = tuple(rng.choices(SIZES, k=rng.randrange(4)))
    shapes = [shape, (*header["shape"], *shape), header["shape"][::-1], (1,) * 70, "(3,)"]
    header |= rng.choice(
        [{"shape": rng.choice(shapes)}, {"descr": rng.choice(DTYPES)}, {"fortran_order": True}]
    )
    empty = npy(header | {"shape": (0, *shape)})
    endless = b"\x93NUMPY\2\0\xff\xff\xff\xff" + text
    return {name: rng.choices([npy(header) + data, empty, endless], [8, 1, 1])[0]}


def array(rng: random.Random, held: Contents, _: Files) -> Contents:
    """A well-formed array of another shape, type or values."""
    name = rng.choice([name for name in held if name != HEADER])
    a, buffer = np.load(io.BytesIO(held[name])), io.BytesIO()
    changes = [a[None], a.T, a.ravel()[1:], np.append(a, a), np.full_like(a, 2**30), ~a.any()]
    np.save(buffer, rng.choice([*changes, np.ones(a.shape, rng.choice(DTYPES))]))
    return {name: buffer.getvalue()}


def entry_bits(rng: random.Random, held: Contents, files: Files) -> Contents:
    name = rng.choice([HEADER, rng.choice(list(held))])
    return {name: rng.choice([flip, flip, cut])(rng, held[name], files)}


def _inside(
    change: Callable[..., Contents], rng: random.Random, file: bytes, files: Files, *, repair: bool
) -> bytes:
    held = contents(file)
    if (changed := held | change(rng, held, files)) == held:
        return file
    entries = [entry(*pair) for pair in changed.items()]
    if not repair:
        entries = [each._replace(checksum=zlib.crc32(held[each.name])) for each in entries]
    return archive(entries)


_CHANGES = {
    "Description's nodes": description,
    "Static sizes": static_size,
    "Nesting": nesting,
    "Array headers": array_header,
    "Whole arrays": array,
    "Bits of an entry": entry_bits,
}
Alteration = Callable[[random.Random, bytes, Files], bytes]
DAMAGED: dict[str, Alteration] = {
    "Truncation": cut,
    "Bit flips": flip,
    "Splices": splice,
    "Zip records": zip_field,
    "Zip entries and bombs": zip_entries,
    **{name: functools.partial(_inside, f, repair=False) for name, f in _CHANGES.items()},
}
"""The contents are as they were, or a checksum says that they are not."""
RESEALED: dict[str, Alteration] = {
    name: functools.partial(_inside, f, repair=True) for name, f in _CHANGES.items()
}
"""Other contents, with their right checksums."""
