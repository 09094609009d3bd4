"""Write a commented parameter file template for a bundle."""

from __future__ import annotations

import argparse
import json
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from npm_monitor.cli.common import add_bundle_argument
from npm_monitor.errors import InputError

if TYPE_CHECKING:
    from npm_monitor.monitor.bundle import Bundle

_EXAMPLES = """\
    # Give each variable a topic and an expression of that topic's fields. For instance:
    #   {topic: /odom, value: twist.twist.linear.x}
    #   {topic: /scan, value: "nearest(-0.5, 0.5)"}       # the lidar's pose comes from tf
    #   {topic: /imu, value: "yaw(orientation)"}
    #   {tf: [map, base_link], value: translation.x}
    # As written, each is the joint of its own name in a sensor_msgs/JointState."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle_argument(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="a new file; default: standard output"
    )


def run(args: argparse.Namespace) -> None:
    from npm_monitor.io.files import atomic_write
    from npm_monitor.monitor.bundle import read_bundle

    bundle = read_bundle(args.bundle)
    # A node may be started from any directory.
    bundle_location = (
        str(Path(args.bundle).resolve()) if Path(args.bundle).exists() else args.bundle
    )
    text = render_parameter_file(bundle, bundle_location)
    if args.output is None:
        print(text, end="")
    elif args.output.is_file():
        raise InputError(f"{args.output} exists already; give a new file, or move that one away")
    else:
        with atomic_write(args.output) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")


def render_parameter_file(bundle: Bundle, bundle_location: str) -> str:
    from npm_monitor.bindings.bindings import Bindings
    from npm_monitor.settings.parameters import PARAMETERS
    from npm_monitor.settings.settings import parse_settings

    manifest, budget = bundle.manifest, Bindings(parse_settings({}), bundle).budget
    lines = ["# For the monitor, the switch, the controller and `npm-monitor replay`.", "/**:"]
    lines += [
        "  ros__parameters:",
        f"    bundle: {json.dumps(bundle_location, ensure_ascii=False)}",
        "",
    ]
    lines += [_EXAMPLES, "    state:"]
    for variable in manifest.variables:
        name, topic = variable.name, "advanced" if variable.input else "state"
        unit = "".join(filter(str.isprintable, variable.unit))
        note = f"{variable.low:g} to {variable.high:g} {unit}".rstrip()
        note += ", as the advanced controller commands it" * variable.input
        lines.append(f"""      {name}: {{topic: {topic}, value: "position['{name}']"}}  # {note}""")
    monitored_names = {variable.name for variable in manifest.variables}
    for name, (low, high) in (bundle.model.inputs if bundle.model else {}).items():
        if name not in monitored_names:
            note = f"the advanced controller's command, which must stay in {low:g} to {high:g}"
            lines.append(
                f"""      {name}: {{topic: advanced, value: "position['{name}']"}}  # {note}"""
            )
    timeout = max(budget.timeouts.values(), default=0)
    timing = f"A reading older than its binding's `timeout` ({timeout:g} s by default) is stale."
    if manifest.latency:
        timing += (
            " Sensor delay, timeout, heartbeat timeout and actuation delay may add up to the "
            f"bundle's latency, {manifest.latency:g} s."
        )
    if manifest.baseline and math.isfinite(budget.max_reading_age):
        timing += (
            " The age of the baseline's readings when it publishes, command timeout and actuation "
            f"delay may add up to the baseline's delay, {manifest.baseline.delay:g} s. With these "
            f"defaults, a baseline of your own must not publish on readings older than "
            f"{budget.max_reading_age:g} s."
        )
    lines += ["", *_wrap_comment(timing)]
    for name, value in {
        "heartbeat_timeout": budget.heartbeat_timeout,
        "actuation_delay": budget.actuation_delay,
        "command_timeout": budget.command_timeout,
        "release_delay": budget.release_delay,
        "latch": "true",
        "safe_command": '"{}"',
        "shadow": "true",
    }.items():
        lines += ["", *_wrap_comment(PARAMETERS[name].description), f"    # {name}: {value}"]
    return "\n".join(lines) + "\n"


def _wrap_comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="    # ", subsequent_indent="    # ")
