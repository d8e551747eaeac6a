"""Running a command, and its exit status."""

import contextlib
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from . import _commands, _figures
from ._arguments import parse
from ._cache import configure_cache
from ._fit import run_fit
from ._models import opened
from ._outputs import check_outputs
from ._report import Report


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    Without `argv` the process is the command's own: the arguments come from `sys.argv`, and JAX is
    set to keep compiled programs in the user's cache folder. With `argv`, no setting changes.
    """
    options = parse(argv)
    report = Report(options.json, options.quiet)
    # The library's progress bars draw only on a terminal.
    bars = contextlib.redirect_stderr(io.StringIO()) if options.quiet else contextlib.nullcontext()
    with warnings.catch_warnings(), bars:
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = report.warn
        if argv is None:
            configure_cache(options.cache)
        try:
            _run(options, report)
        except BrokenPipeError:
            # The reader, such as `head`, has gone. Python's last flush must not find that out too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except OSError as error:
            report.fail(f"{error.filename}: {error.strerror}" if error.filename else error)
            return 1
        except (ValueError, TypeError, MemoryError, ImportError) as error:
            report.fail(error)
            return 1
        except KeyboardInterrupt:
            if argv is None:
                # An ordinary exit would wait for whatever XLA is still compiling or computing.
                os._exit(130)
            return 130
    return 0


def _run(options: Namespace, report: Report) -> None:
    check_outputs(options)
    if getattr(options, "plot", None) is not None:
        _figures.check(options.plot)
    if options.command == "fit":
        run_fit(options, report)
    else:
        with opened(options.model) as saved:
            getattr(_commands, f"run_{options.command}")(saved, options, report)
    report.finish()
