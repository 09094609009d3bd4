"""Drive one mission in Gazebo with the ROS nodes, record a bag, and replay it into a report.

Everything stays on this machine, in a ROS domain of its own. The exit code is 1 if the robot
collided, or did not stop after a fault.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
import webbrowser
from pathlib import Path
from statistics import fmean

from arena import PARAMETERS, RADIUS, TICK
from npm_monitor import Monitor
from npm_monitor.cli.common import add_seed_argument, parse_positive
from npm_monitor.cli.main import main as npm_monitor
from npm_monitor.errors import Failure, InputError
from npm_monitor.io.files import find_bundle
from npm_monitor.ros.demo.trace import Trace
from script import add_common_arguments, open_simulator, run_script

_MAX_DURATION = 600  # seconds; the bag is kept in memory until the end


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    add_seed_argument(parser)
    parser.add_argument("--seconds", type=parse_positive, default=30, help="default: 30")
    parser.add_argument(
        "--fault",
        choices=("lidar", "monitor"),
        help="disable the lidar, or kill the monitor, as the robot approaches an obstacle at speed",
    )
    parser.add_argument("--shadow", action="store_true", help="let the driver drive unprotected")
    parser.add_argument("--no-oracle", action="store_true", help="do not check the verdicts after")
    parser.add_argument(
        "-o", "--output", type=Path, help="a new directory; default: out/gazebo/TIME"
    )


def run(args: argparse.Namespace) -> int:
    from drive import run_live_mission
    from npm_monitor.ros.demo.bag import write_bag
    from picture import save_plot

    output_directory = args.output or Path("out/gazebo", time.strftime("%Y%m%d-%H%M%S"))
    if output_directory.exists():
        raise InputError(f"{output_directory} exists already; give a new directory")
    if args.seconds > _MAX_DURATION:
        raise InputError(f"a run lasts at most {_MAX_DURATION} seconds")
    bundle = str(find_bundle(args.bundle).resolve())
    sectors = [v.name for v in Monitor.load(bundle).domain.variables if v.unit == "m"]
    output_directory.mkdir(parents=True)
    with open_simulator(args) as simulator:
        parameters = {"bundle": bundle, "shadow": args.shadow}
        result = run_live_mission(simulator, parameters, args.seed, args.seconds, args.fault)
    write_bag(Trace("", messages=result.messages), output_directory / "bag")
    save_plot(result, output_directory / "run.png")

    seconds = len(result.readings) * TICK
    outcome = "COLLIDED" if result.collided else f"minimum clearance {min(result.clearances):.3f} m"
    print(
        f"{seconds:.1f} s at {seconds / result.real_seconds:.2f} of real time: {outcome}; "
        f"the advanced controller drove {fmean(result.advanced):.0%} of it."
    )
    if result.fault_tick is not None:
        print(
            f"The {args.fault} failed at {result.readings[result.fault_tick].velocity[0]:.2f} m/s; "
            f"seconds to a standstill: {result.stopping_time:.2f}.",
        )
    # The model's own unsafe set reads a pose that no topic has, so hindsight gets this one.
    contact_expression = f"min({', '.join(sectors)}) <= {RADIUS}"
    report = output_directory / "report.html"
    options = ["--params", PARAMETERS, "--unsafe", contact_expression, "--html", report]
    if args.no_oracle:
        options += ["--oracle", 0]
    if code := npm_monitor(["replay", bundle, *map(str, [output_directory / "bag", *options])]):
        return code
    print(
        f"Bag: {output_directory / 'bag'}\nPicture: {output_directory / 'run.png'}\nReport: {report}"
    )
    if sys.stdout.isatty() and {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        webbrowser.open(report.resolve().as_uri())
    if args.fault and result.fault_tick is None and not result.collided:
        raise Failure(
            "the robot never neared an obstacle at speed, so no fault was injected; try another --seed"
        )
    return int(result.collided or (bool(args.fault) and math.isinf(result.stopping_time)))


if __name__ == "__main__":
    run_script(__doc__, add_arguments, run)
