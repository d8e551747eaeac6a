"""What `load` makes of altered model files, and the time and memory that it takes.

python benchmarks/damage.py
python benchmarks/damage.py --files 500 --resealed 500 --seed 1

The originals are the files kept for the format's tests, which hold every built-in class.
"""

import argparse
import collections
import random
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from _alterations import DAMAGED, RESEALED, Alteration
from _harness import at_least, clock, figure, peak_bytes, print_table, start_jax

MOST_SECONDS, MOST_BYTES = 2.0, 10**9
OUTCOMES = ["Refused", "Same model", "Another model", "Faults"]
# One printable line that says which kind of trouble it is.
CLEAR = re.compile(
    r"(is damaged: \S|is not a jaxrc model|comes from a newer|holds |has .* unpack|is nested too)"
)


def originals() -> list[Path]:
    """The kept files, but for tables of outputs and those that need a test's own classes."""
    kept = sorted((Path(__file__).parents[1] / "tests/storage").glob("version_*/*.npz"))
    return [path for path in kept if not path.stem.startswith(("expected", "nodes", "module"))]


def fingerprint(model: Any) -> Any:
    """Equal for models with the same classes, static fields and bits."""
    import jax

    leaves, layout = jax.tree.flatten(model)
    return layout, [(type(x), (a := np.asarray(x)).dtype, a.shape, a.tobytes()) for x in leaves]


def judge(path: Path, original: Any, resealed: bool) -> tuple[str, float]:
    """One of the outcomes, or a description of a fault; and the seconds that loading took."""
    import jaxrc

    def attempt() -> Any:
        try:
            return jaxrc.load(path)
        except Exception as error:
            return error

    with warnings.catch_warnings():
        # What NumPy says of an odd header is of no interest here.
        warnings.simplefilter("ignore")
        result, seconds = clock(attempt)
    if isinstance(result, Exception):
        text = str(result).removeprefix(f"{path} ")
        clear = type(result) is ValueError and CLEAR.match(text)
        brief = text.isprintable() and len(text) < 700
        return "Refused" if clear and brief else f"unclear: {result!r:.300}", seconds
    if fingerprint(result) == original:
        return "Same model", seconds
    return "Another model" if resealed else "loaded as another model", seconds


def trial(
    alter: Alteration, resealed: bool, count: int, seed: str, every: int = 1
) -> list[tuple[str, float]]:
    """The outcome and seconds of `count` altered files; `every` thins the originals."""
    import jaxrc

    paths, results = originals()[::every], []
    files, known = [path.read_bytes() for path in paths], {}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            rng = random.Random(f"{seed} {number}")
            which, altered = 0, files[0]
            while altered == files[which]:
                which = rng.randrange(len(files))
                altered = alter(rng, files[which], files)
            if which not in known:
                known[which] = fingerprint(jaxrc.load(paths[which]))
            (path := Path(folder) / "altered.npz").write_bytes(altered)
            outcome, seconds = judge(path, known[which], resealed)
            if outcome not in OUTCOMES:
                outcome = f"{seed} {number}, from {paths[which].name}: {outcome}"
            results.append((outcome, seconds))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--files", type=at_least(len(DAMAGED)), default=10_000)
    parser.add_argument("--resealed", type=at_least(len(RESEALED)), default=5_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(start_jax("float64"))
    faults = []

    def rows(kinds: dict[str, Alteration], resealed: bool, files: int) -> Any:
        for place, (name, alter) in enumerate(kinds.items()):
            count = len(range(place, files, len(kinds)))
            seed = f"{arguments.seed} {name} {resealed}"
            outcomes, seconds = zip(*trial(alter, resealed, count, seed), strict=True)
            faults.extend(outcome for outcome in outcomes if outcome not in OUTCOMES)
            if max(seconds) > MOST_SECONDS:
                faults.append(f"{seed} {np.argmax(seconds)}: {max(seconds):.1f} s")
            tally = collections.Counter(o if o in OUTCOMES else "Faults" for o in outcomes)
            yield [
                name,
                *(f"{n:,}" for n in (count, *(tally[o] for o in OUTCOMES))),
                figure(max(seconds)),
            ]

    header = ["Alteration", "Files", *OUTCOMES, "Slowest, s"]
    print_table("Damaged", header, rows(DAMAGED, False, arguments.files))
    print_table(
        "Altered, with the checksums repaired", header, rows(RESEALED, True, arguments.resealed)
    )
    print(f"\nPeak memory of the whole process: {peak_bytes() / 1e9:.2f} GB")
    if peak_bytes() > MOST_BYTES:
        faults.append("the peak memory is beyond 1 GB")
    if faults:
        raise SystemExit("\n".join(["Faults:", *faults]))


if __name__ == "__main__":
    main()
