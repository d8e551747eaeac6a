"""Arguments, exit statuses and the form of errors."""

import argparse
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from ._fit import run_fit


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            run_fit(options.file, options.size, options.tolerance, options.seed, options.output)
        except OSError as error:
            _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
            return 1
        except (ValueError, MemoryError) as error:
            _report("error", error)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxrc", description="Reservoir computing in JAX.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"jaxrc {version('jaxrc')}")
    fit = parser.add_subparsers(required=True, dest="command").add_parser(
        "fit",
        allow_abbrev=False,
        help="train a one-step forecaster and reduce it",
        description="Train an echo state network to predict the next row of a series, reduce it, "
        "and test both models on the last fifth of the series.",
        epilog="Set JAX_ENABLE_X64=1 to work in float64.",
    )
    fit.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a .npy file, or a text file of whitespace-separated numbers, with a row per step "
        "and a column per channel (default: a generated Mackey-Glass series)",
    )
    fit.add_argument(
        "--size",
        type=_number(int, 1, math.inf, "a whole number of at least 1"),
        default=1000,
        metavar="N",
        help="neurons in the full network (default: %(default)s)",
    )
    fit.add_argument(
        "--tolerance",
        type=_number(float, 0, math.inf, "a finite number of at least 0"),
        metavar="NRMSE",
        help="how much validation error the reduction may add "
        "(default: a tenth of the full model's, and at least 0.001)",
    )
    fit.add_argument(
        "--seed",
        type=_number(int, 0, 2**31, f"a whole number from 0 to {2**31 - 1}"),
        default=0,
        metavar="N",
        help="seed of the weights and the reduction (default: %(default)s)",
    )
    fit.add_argument("--output", metavar="PATH", help="save the reduced model, for jaxrc.load")
    return parser


def _number(kind: type, low: float, high: float, expected: str) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        try:
            if low <= (value := kind(text)) < high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, but got {text!r}")

    return number


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _report("warning", message)


def _report(kind: str, message: object) -> None:
    print(f"jaxrc: {kind}:", *str(message).split(), file=sys.stderr)
