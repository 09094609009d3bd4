"""`npm-monitor`: find the commands, run one, and turn its errors into messages and exit codes.

A command is a module in the entry-point group `npm_monitor.commands`. Its docstring is its help, and
it has `add_arguments(parser)` and `run(args)`, which may return an exit code. It imports numpy and
everything heavier inside `run`, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points

from npm_monitor import __version__
from npm_monitor.errors import Failure, InputError
from npm_monitor.util.address_space import explain_allocation_error, limit_reservations
from npm_monitor.util.interrupts import Interrupted, get_handled_signals, raise_on_signals
from npm_monitor.util.temporary import redirect_tempfile, remove_temporary_directories

# Maps each optional module to the extra that installs it.
_EXTRAS = {
    module: extra
    for extra, modules in {
        "sim": "numba llvmlite matplotlib platformdirs",
        "bags": "rosbags mcap zstandard lz4",
        "train": "torch sklearn scipy gpytorch onnx threadpoolctl",
        "dask": "dask distributed",
        "ros": "rclpy",
    }.items()
    for module in modules.split()
}


def build_parser(command_name: str = "") -> argparse.ArgumentParser:
    """Return a parser for `command_name` alone, or for all commands if it is unknown."""
    parser = argparse.ArgumentParser(
        prog="npm-monitor", description="Predictive safety monitoring for ROS 2."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    entries = {entry.name: entry for entry in entry_points(group="npm_monitor.commands")}
    for name in [command_name] if command_name in entries else sorted(entries):
        module = entries[name].load()
        summary = module.__doc__.splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Without `argv`, as the process's entry point, also manage the process."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    # Garbage collection of the libraries' objects, during import and on exit, takes a fifth
    # of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    limit_reservations()
    if argv is None:
        _exit_on_signals()  # in effect before and after the command
    try:
        with raise_on_signals():
            arguments = sys.argv[1:] if argv is None else argv
            args = build_parser(*arguments[:1]).parse_args(arguments)
            if argv is None:
                redirect_tempfile()
            return _run_command(args)
    except KeyboardInterrupt as error:
        interrupt = error if isinstance(error, Interrupted) else Interrupted(signal.SIGINT)
        if argv is None:
            _exit_on_signals(interrupt.exit_code)
        return _report_error(interrupt, interrupt.exit_code)


def _exit_on_signals(exit_code: int | None = None) -> None:
    """On a signal, clean up and exit at once with `exit_code`, by default 128 + signal."""

    def on_signal(signal_number: int, _: object) -> None:
        remove_temporary_directories()
        os._exit(exit_code or 128 + signal_number)

    for number in get_handled_signals():
        signal.signal(number, on_signal)


def _run_command(args: argparse.Namespace) -> int:
    logging.basicConfig(format="%(message)s")
    try:
        code: int = args.run(args) or 0
        sys.stdout.flush()
    except InputError as error:
        return _report_error(error, 2)
    except Failure as error:
        return _report_error(error, 1)
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        remedy = f"in the checkout, run: pip install '.[{extra}]'"
        return _report_error(
            f"this command needs {error.name}, from the '{extra}' extra; {remedy}", 2
        )
    except OSError as error:
        # Flushing the remaining buffer on exit would fail and report the error again.
        if error.filename is None and sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 141
        return _report_error(explain_allocation_error(error) or error, 2)
    except MemoryError as error:
        message = explain_allocation_error(error)
        return _report_error(message or "out of memory; ask for fewer states, runs or missions", 2)
    except Exception as error:
        if (message := explain_allocation_error(error)) is None:
            raise
        return _report_error(message, 2)
    return code


def _report_error(message: object, code: int) -> int:
    try:
        print(f"npm-monitor: {message}", file=sys.stderr)
    except OSError:  # the terminal hung up; a failed flush on exit would change the exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return code
