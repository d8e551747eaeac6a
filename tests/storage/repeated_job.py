"""Prints a digest of what each kind of call gives for fixed keys."""

import hashlib
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxrc

KEY = jax.random.key(7)


def show(name, *results):
    leaves = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(results)]
    assert leaves
    print(name, hashlib.sha256(b"".join(leaves)).hexdigest())


def saved(system):
    with tempfile.TemporaryDirectory() as folder:
        jaxrc.save(path := Path(folder) / "model.npz", system)
        return np.frombuffer(path.read_bytes(), np.uint8)


data = jaxrc.datasets.narma(600, key=KEY)
network = jaxrc.ESN(1, 60, degree=3, key=KEY)
model = jaxrc.fit(network, *data, readout=jaxrc.Ridge(1e-2), washout=50)
show("constructor", network)
show("fit", model)
show("file", saved(model.with_names(["u"], ["y"])))

for build in (
    jaxrc.ES2N,
    jaxrc.DiagonalReservoir,
    jaxrc.StateAffine,
    jaxrc.BarronReservoir,
    jaxrc.RandomFeatures,
    jaxrc.LinearSystem.random,
):
    show(build.__qualname__, build(1, 20, key=KEY))
# Large enough for lanes, and for products that several threads share.
long = jaxrc.datasets.narma(20_000, key=KEY)
large = jaxrc.fit(jaxrc.ESN(1, 500, key=KEY), *long, readout=jaxrc.Ridge(1e-2), washout=50)
show("large fit", large, large(long[0]), jaxrc.forecast(large, long[0], 20))
reduction = jaxrc.reduce(model, *data, tolerance=0.05, washout=50, key=KEY)
assert reduction.model.state_size < model.state_size
show("reduce", reduction.singular_values, reduction.error, saved(reduction.model))
sweep = jaxrc.sweep(
    lambda **point: jaxrc.ESN(1, 60, degree=3, **point),
    {"spectral_radius": [0.5, 0.9], "leak": [0.5, 1.0]},
    *data,
    key=KEY,
    seeds=4,
    penalties=[1e-2, 1.0],
)
show("sweep", sweep.scores, saved(sweep.model))
# The order of a set of strings changes with the hash seed.
labels = ["cat", "dog", "owl"] * 20
show("classifier", saved(jaxrc.fit_classifier(network, data[0].reshape(60, 10, 1), labels)))
