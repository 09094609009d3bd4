"""Arguments and error handling shared by the scripts in this directory."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from arena import Simulator
from kinematic import KinematicSimulator
from npm_monitor.errors import Failure, InputError
from npm_monitor.util.progress import log_message


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bundle",
        default="mobile_robot",
        help="a directory or a shipped name; default: mobile_robot",
    )
    parser.add_argument(
        "--kinematic", action="store_true", help="use the kinematic simulator, not Gazebo"
    )


def open_simulator(args: argparse.Namespace) -> AbstractContextManager[Simulator]:
    if args.kinematic:
        return nullcontext(KinematicSimulator())
    from lockstep import open_gazebo

    return open_gazebo()


def run_script(
    description: str,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    run: Callable[[argparse.Namespace], int],
) -> None:
    parser = argparse.ArgumentParser(description=description)
    add_arguments(parser)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(run(args))
    except (InputError, OSError) as error:
        message, code = str(error), 2
    except Failure as error:
        message, code = str(error), 1
    except ModuleNotFoundError as error:
        message, code = f"this needs {error.name}; run it through make, as in docs/gazebo.md", 2
    except KeyboardInterrupt:
        message, code = "interrupted", 130
    log_message(f"{parser.prog}: {message}")
    sys.exit(code)
