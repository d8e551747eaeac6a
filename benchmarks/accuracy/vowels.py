"""Japanese Vowels: which of nine speakers said an utterance of 7 to 29 frames of 12 coefficients.

The data are those of Kudo, Toyama and Shimbo, in their own split of 270 training and 370 test
utterances. Inputs are standardised, there is no washout, and a network of 500 neurons has a ridge
readout on one-hot rows.

Every choice is made on the training file. Each of the three representations (last state, mean
state, and model space with 32 components and a penalty of 100) gets 24 trials over `RANGES`, on one
network that is none of those tested, with all of `PENALTIES` in each. A trial's score is the log
loss in three-fold cross-validation, where a fold is ten consecutive utterances of each speaker. The
best representation, settings and penalty are then fitted on all 270 utterances for each key, and
scored once on the test file. The model space's penalty was the best of 1, 10 and 100 in the same
cross-validation, at four points of a smaller network; both libraries use it.

ReservoirPy runs the peer's networks. It has neither the model space nor probabilities, so both are
written for it here in NumPy, and it gets the same choice by the same score.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
from _search import Point, search

TITLE = "Japanese Vowels, 500 neurons"
PUBLISHED = "87% in ReservoirPy's tutorial; 98.1% by model space"
TARGET = "98%"

DATA = Path(__file__).resolve().parents[3] / "shared/data/japanese_vowels"
FIGURE = "Test accuracy, %"
REPRESENTATIONS = ("last", "mean", "model_space")
RANGES = {
    "spectral_radius": (0.1, 1.3),
    "leak": (0.05, 1.0),
    "input_scale": (0.01, 1.0),
    "bias_scale": (0.05, 2.0),
}
PENALTIES = np.logspace(-4, 3, 8)
CHANNELS, SPEAKERS, FOLDS = 12, 9, 3
COMPONENTS, SPACE_PENALTY = 32, 100.0
TUNING_SEED = 1000

Examples = tuple[list[np.ndarray], np.ndarray]


def read_ts(path: Path, stride: int = 1) -> Examples:
    """The `(time, channels)` sequences of a `.ts` file, and their labels, which are integers."""
    lines = path.read_text().partition("@data")[2].split()
    fields = [line.split(":") for line in lines[::stride]]
    sequences = [np.array([c.split(",") for c in own[:-1]], float).T for own in fields]
    return sequences, np.array([int(own[-1]) for own in fields])


def load(part: str, quick: bool = False) -> Examples:
    """The utterances of "TRAIN" or "TEST", and their speakers from 0."""
    utterances, speakers = read_ts(DATA / f"JapaneseVowels_{part}.ts", 5 if quick else 1)
    return utterances, speakers - 1


def folds(speakers: np.ndarray, count: int) -> list[np.ndarray]:
    """Masks that each hold one consecutive share of every speaker's utterances."""
    same = speakers[:, None] == speakers
    share = count * np.triu(same, 1).sum(1) // same.sum(1)
    return [share == fold for fold in range(count)]


def pick(examples: Examples, mask: np.ndarray) -> Examples:
    return [examples[0][i] for i in np.flatnonzero(mask)], examples[1][mask]


def choose(label: str, score: Callable[..., np.ndarray], quick: bool) -> tuple[str, Point, float]:
    """The representation, the point and the penalty with the least `score(name, points)`."""
    found = []
    for name in REPRESENTATIONS[-1:] if quick else REPRESENTATIONS:
        seen: list[np.ndarray] = []

        def noted(points: list[Point], name: str = name, seen: Any = seen) -> np.ndarray:
            seen.append(score(name, points))
            return seen[-1]

        best = search(f"{label}, {name}", noted, RANGES, PENALTIES, *((2, 2) if quick else (24, 8)))
        found.append((np.nanmin(seen), name, *best))
    chosen = min(found, key=lambda row: row[0])[1:]
    print(f"{label} chose {chosen[0]}", file=sys.stderr)
    return chosen


def ours(keys: list[int], quick: bool) -> dict[str, list[float]]:
    import jax

    import jaxrc

    training = load("TRAIN", quick)
    build = functools.partial(jaxrc.ESN, CHANNELS, 20 if quick else 500)
    space = jaxrc.ModelSpace(COMPONENTS, penalty=SPACE_PENALTY)

    def score(name: str, points: list[Point]) -> np.ndarray:
        results = [
            jaxrc.sweep(
                build,
                points,
                *pick(training, ~held),
                key=jax.random.key(TUNING_SEED),
                penalties=PENALTIES,
                validation=pick(training, held),
                representation=space if name == "model_space" else name,
            )
            for held in folds(training[1], FOLDS)[: 1 if quick else None]
        ]
        return np.mean([result.scores[:, 0] for result in results], 0)

    name, point, penalty = choose("vowels, jaxrc", score, quick)
    options = {
        "representation": space if name == "model_space" else name,
        "readout": jaxrc.Ridge(penalty),
    }
    utterances, speakers = load("TEST", quick)

    def accuracy(key: int) -> float:
        reservoir = build(key=jax.random.key(key), **point)
        classifier = jaxrc.fit_classifier(reservoir, *training, **options)
        return 100 * float(np.mean(classifier.predict(utterances) == speakers))

    return {FIGURE: [accuracy(key) for key in keys]}


def peer(keys: list[int], quick: bool) -> dict[str, list[float]]:
    import _peer

    training = load("TRAIN", quick)
    build = functools.partial(_peer.reservoir, CHANNELS, 20 if quick else 500)

    def features(network: Any, name: str, known: Examples, new: Examples) -> list[np.ndarray]:
        like = np.concatenate(known[0])
        runs = [_peer.states(network, _peer.standardize(u, like)) for u in known[0] + new[0]]
        return np.split(represent(name, runs, len(known[0])), [len(known[0])])

    def log_losses(network: Any, name: str, held: np.ndarray) -> list[float]:
        known, new = pick(training, ~held), pick(training, held)
        (x, x_new), y = features(network, name, known, new), np.eye(SPEAKERS)[known[1]]
        unseen = np.empty((len(PENALTIES), *y.shape))
        for inner in folds(known[1], 5):
            unseen[:, inner] = _peer.ridge(x[~inner], y[~inner], PENALTIES)(x[inner])
        pairs = zip(_peer.ridge(x, y, PENALTIES)(x_new), unseen, strict=True)
        return [log_loss(a * sharpness(b, y), np.eye(SPEAKERS)[new[1]]) for a, b in pairs]

    def score(name: str, points: list[Point]) -> np.ndarray:
        masks = folds(training[1], FOLDS)[: 1 if quick else None]
        networks = [build(TUNING_SEED, **point) for point in points]
        return np.mean([[log_losses(n, name, held) for n in networks] for held in masks], 0)

    name, point, penalty = choose("vowels, ReservoirPy", score, quick)
    test = load("TEST", quick)

    def accuracy(key: int) -> float:
        x, x_test = features(build(key, **point), name, training, test)
        scores = _peer.ridge(x, np.eye(SPEAKERS)[training[1]], [penalty])(x_test)[0]
        return 100 * float(np.mean(scores.argmax(1) == test[1]))

    return {FIGURE: [accuracy(key) for key in keys]}


def represent(name: str, runs: list[np.ndarray], known: int) -> np.ndarray:
    """A vector for each run of states. Only the first `known` give the principal components."""
    if name != "model_space":
        return np.array([x[-1] if name == "last" else x.mean(0) for x in runs])
    pooled = np.concatenate(runs[:known])
    centre, axes = pooled.mean(0), np.linalg.eigh(np.cov(pooled.T))[1][:, -COMPONENTS:]

    def model(z: np.ndarray) -> np.ndarray:
        before, after = z[:-1] - z[:-1].mean(0), z[1:]
        normal = before.T @ before + SPACE_PENALTY * np.eye(z.shape[1])
        weights = np.linalg.solve(normal, before.T @ after)
        return np.append(weights, after.mean(0) - z[:-1].mean(0) @ weights)

    return np.array([model((x - centre) @ axes) for x in runs])


def log_loss(logits: np.ndarray, targets: np.ndarray) -> float:
    return -np.sum(targets * scipy.special.log_softmax(logits, axis=1)) / len(targets)


def sharpness(scores: np.ndarray, targets: np.ndarray) -> float:
    """One over the temperature, fitted to held-out scores as `jaxrc.fit_classifier` fits it."""
    smoothed = np.where(targets > 0, len(targets) + 1, 1 / (SPEAKERS - 1)) / (len(targets) + 2)
    ends = np.log(np.array([1e-2, 1e4]) / np.sqrt(scores.var(1).mean()))
    loss = lambda at: log_loss(np.exp(at) * scores, smoothed)  # noqa: E731
    return np.exp(scipy.optimize.minimize_scalar(loss, bounds=ends).x)
