"""The commands' arguments."""

import argparse
import codecs
import math
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from ._table import Dialect

_FILE = "a .csv, .tsv, .xlsx, .parquet, .mat or .npy file, or text of whitespace-separated numbers"
_SIZE = 1000
_SERIES = "write the rows to a .csv, .tsv, .txt or .npy file (default: CSV on standard output)"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, or an exit with status 2."""
    parser = argparse.ArgumentParser(
        prog="jaxrc", description="Reservoir computing in JAX.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"jaxrc {version('jaxrc')}")
    commands = parser.add_subparsers(required=True, dest="command")
    for add in (_fit, _predict, _forecast, _reduce, _info, _export):
        summary, _, rest = (add.__doc__ or "").partition("\n")
        command = commands.add_parser(
            add.__name__[1:], allow_abbrev=False, help=summary, description=summary + rest
        )
        if add is not _fit:
            command.add_argument("model", metavar="MODEL", help="a saved model")
        add(command)
        command.add_argument("--json", action="store_true", help="print the report as JSON")
        command.add_argument("--quiet", action="store_true", help="show no progress")
        command.add_argument(
            "--no-cache",
            dest="cache",
            action="store_false",
            help="neither read nor write the cache of compiled programs",
        )
    options = parser.parse_args(argv)
    if getattr(options, "thousands", None) == getattr(options, "decimal", "."):
        parser.error(f"--thousands and --decimal are both {options.decimal!r}")
    if options.command == "fit":
        if options.horizon is None and (options.period or options.series):
            parser.error("--period and --series need --horizon")
        if options.horizon is not None and options.size is not None:
            parser.error("--horizon chooses the size itself, so leave out --size")
        options.size = options.size or _SIZE
    return options


def _fit(command: argparse.ArgumentParser) -> None:
    """Choose a forecaster of --horizon steps; or train an echo state network, and reduce it.

    Without --horizon, both networks and a linear model are tested on the last fifth of the series.
    Targets that are also inputs are predicted for the next row, and others for the same row. Set
    JAX_ENABLE_X64=1 for float64.
    """
    add = command.add_argument
    add("file", nargs="?", metavar="FILE", help=f"{_FILE} (default: a generated series)")
    add("--size", **_whole(1), help=f"neurons of the full network (default: {_SIZE})")
    sizes = command.add_mutually_exclusive_group()
    sizes.add_argument(
        "--tolerance",
        **_TOLERANCE,
        help="how much validation error the reduction may add "
        "(default: a tenth of the full model's, and at least 0.001)",
    )
    sizes.add_argument("--no-reduce", dest="reduce", action="store_false", help="keep it full")
    sizes.add_argument(
        "--simulator",
        action="store_true",
        help="for targets that are not inputs: choose a small linear or nonlinear model of a plant",
    )
    sizes.add_argument(
        "--horizon",
        **_whole(1),
        help="for real series: choose the best forecaster of this many rows, by backtests",
    )
    add(
        "--period", **_whole(1), help="with --horizon, the rows of a season (default: by the dates)"
    )
    add("--series", metavar="COLUMN", help="with --horizon, the column that names each series")
    add("--seed", **_SEED, help="seed of the weights and the reduction (default: 0)")
    add("--output", metavar="PATH", help="save the model")
    _data(command, "the targets", "the inputs, or else every column")


def _predict(command: argparse.ArgumentParser) -> None:
    """Run a model over a file.

    Row k of the result is the model's output once it has read row k. For a forecaster, that is its
    prediction of row k + 1.
    """
    command.add_argument("file", metavar="FILE", help=_FILE)
    command.add_argument("--washout", **_WASHOUT)
    command.add_argument("--output", metavar="PATH", help=_SERIES)
    _data(command, "the model's", "the model's, if the file has them")


def _forecast(command: argparse.ArgumentParser) -> None:
    """Continue a series."""
    add = command.add_argument
    add("file", metavar="FILE", help=f"the history: {_FILE}")
    rows = "rows to forecast (default: the model's horizon, or those of --known)"
    add("--steps", "--horizon", **_whole(1), help=rows)
    add("--level", type=_level, metavar="SHARE", help="add an interval, such as 0.9 for 90%%")
    add("--series", metavar="COLUMN", help="what names each series (default: the model's)")
    add(
        "--dates",
        action=argparse.BooleanOptionalAction,
        help="write each row's date (default: for a model that was fitted with --horizon)",
    )
    add("--known", metavar="FILE", help="the future of any inputs that the model does not predict")
    add("--output", metavar="PATH", help=_SERIES)
    _data(command, "the model's", None)


def _reduce(command: argparse.ArgumentParser) -> None:
    """Shrink a saved model.

    Candidates are judged on a fifth of the file, in stretches: against its targets, or else against
    the model's own outputs.
    """
    add = command.add_argument
    add("file", metavar="FILE", help=_FILE)
    add("--output", metavar="PATH", required=True, help="save the reduced model")
    add(
        "--tolerance",
        **_TOLERANCE,
        default=0.01,
        help="how much error the reduction may add, or with --horizon the share of the valid time "
        "that it may lose (default: 0.01)",
    )
    add("--states", **_whole(1), help="states to keep (default: searched for)")
    add("--neurons", **_whole(1), help="neurons to keep (default: searched for)")
    add("--horizon", **_whole(2), help="judge a forecaster on closed-loop forecasts of this length")
    add("--washout", **_WASHOUT)
    add("--seed", **_SEED, help="seed of the reduction (default: 0)")
    _data(command, "the model's", "the model's, if the file has them")


def _info(command: argparse.ArgumentParser) -> None:
    """Describe a saved model."""


def _export(command: argparse.ArgumentParser) -> None:
    """Write a model as C source, or through jax.export."""
    add = command.add_argument
    add("--output", metavar="PATH", required=True, help="the file to write")
    add("--format", choices=("c", "jax"), default="c", help="(default: c)")
    add("--name", default="model", help="for c, the prefix of its names (default: model)")
    functions = ("run", "step", "init_state")
    add("--function", choices=functions, default="run", help="for jax (default: run)")


def _data(command: argparse.ArgumentParser, inputs: str, targets: str | None) -> None:
    command.add_argument("--plot", metavar="PATH", help="draw the result, as .png, .svg or .pdf")
    add = command.add_argument_group("columns, by name or by number from 1").add_argument
    several: Any = {"nargs": "+", "action": "extend"}
    add("--inputs", **several, metavar="COLUMN", help=f"what the model reads (default: {inputs})")
    if targets is not None:
        add("--targets", **several, metavar="COLUMN", help=f"what it predicts (default: {targets})")
    add(
        "--time", **several, metavar="COLUMN", help="what tells the time (default: the first dates)"
    )
    add = command.add_argument_group("reading files").add_argument
    add("--date-format", metavar="FORMAT", help="as for strptime, such as %%d.%%m.%%Y")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first with data)")
    add("--separator", type=_character, metavar="CHAR", help="between cells; 'tab' for a tab")
    add(
        "--decimal",
        choices=(".", ","),
        metavar="CHAR",
        help="'.', or ',' for a file with semicolons",
    )
    add("--thousands", type=_character, metavar="CHAR", help="the mark between groups of digits")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--encoding", type=_encoding, metavar="NAME", help="of the text (default: UTF-8)")
    add("--skip", **_whole(0), help="lines to leave out at the top")
    add("--footer", **_whole(0), help="lines to leave out at the end, not counting blank ones")
    add("--missing", **several, metavar="MARK", help="texts or numbers that stand for no value")
    add("--gaps", choices=("hold", "drop"), help="for a missing input: the last value, or no row")
    command.set_defaults(**Dialect._field_defaults | {"missing": []})


def _checked(kind: Callable[[str], Any], valid: Callable[[Any], Any], expected: str) -> Any:
    def convert(text: str) -> Any:
        try:
            if valid(value := kind(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, but got {text!r}")

    return convert


def _whole(least: int) -> dict[str, Any]:
    expected = f"a whole number of at least {least}"
    return {"type": _checked(int, lambda n: n >= least, expected), "metavar": "N"}


_character = _checked(
    lambda text: "\t" if text in ("tab", r"\t") else text,
    lambda text: len(text) == 1 and not text.isalnum() and text not in '"+-\r\n',
    "one mark, such as ';'",
)
# Python's "utf-8" would leave a byte-order mark in the first name.
_encoding = _checked(
    lambda text: "utf-8-sig" if codecs.lookup(text).name == "utf-8" else text,
    lambda text: "a".encode(text),
    "an encoding, such as cp1252",
)
_level = _checked(float, lambda x: 0 < x < 1, "a share between 0 and 1, such as 0.9")
_TOLERANCE: dict[str, Any] = {
    "type": _checked(float, lambda x: 0 <= x < math.inf, "a finite number of at least 0"),
    "metavar": "NRMSE",
}
_SEED: dict[str, Any] = {
    "type": _checked(int, lambda n: 0 <= n < 2**31, f"a whole number from 0 to {2**31 - 1}"),
    "default": 0,
    "metavar": "N",
}
_WASHOUT: dict[str, Any] = _whole(0) | {
    "help": "rows at the start that are not scored (default: a tenth, and at most 200)"
}
