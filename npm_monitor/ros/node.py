"""What all nodes share: their parameters, and the main loop of a node in its own process."""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from npm_monitor.errors import Failure, InputError
from npm_monitor.io.documents import read_yaml
from npm_monitor.model.spec import Model
from npm_monitor.monitor.bundle import Bundle, read_bundle
from npm_monitor.ros.clocks import create_steady_timer
from npm_monitor.ros.transport import udp_transport
from npm_monitor.settings.parameters import SHARED, ParameterDeclaration
from npm_monitor.settings.settings import Settings, iterate_node_sections, parse_settings

# Undeclared parameters are invisible, and a misspelt one must be visible to be refused.
NODE_OPTIONS = {"automatically_declare_parameters_from_overrides": True}
_SIGNAL_PERIOD = 0.5  # seconds; Python handles a signal only between the executor's waits


def reject_parameter_change(name: str) -> str:
    return f"'{name}' is read at start-up; restart the node to change it"


def declare_parameters(
    node: Any,
    declarations: Mapping[str, ParameterDeclaration],
    validate_change: Callable[[str], str] = reject_parameter_change,
) -> None:
    """`validate_change` returns why a parameter cannot be set now, or '' if it can."""
    for name, parameter in {**SHARED, **declarations}.items():
        if parameter.kind == "section":
            continue
        bounds = f"from {parameter.low:g} to {parameter.high:g}" * (parameter.kind == "number")
        descriptor = ParameterDescriptor(
            description=parameter.description, additional_constraints=bounds, dynamic_typing=True
        )
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        node.declare_parameter(name, parameter.default, descriptor)

    def on_set_parameters(parameters: list[Any]) -> Any:
        reason = next(filter(None, (validate_change(p.name) for p in parameters)), "")
        return SetParametersResult(successful=not reason, reason=reason)

    node.add_on_set_parameters_callback(on_set_parameters)


def read_node_settings(node: Any) -> Settings:
    if node.get_namespace() != "/":
        _reject_ignored_sections(node)
    parameters = node.get_parameters_by_prefix("")
    values = {name: p.value for name, p in parameters.items() if p.value is not None}
    for name, value in values.items():
        if not isinstance(value, str | int | float):
            values[name] = list(value)
    return parse_settings(values)


def _reject_ignored_sections(node: Any) -> None:
    for flag, path in pairwise(sys.argv):
        sections = (
            dict(iterate_node_sections(read_yaml(Path(path)))) if flag == "--params-file" else {}
        )
        ignored = sections.get(f"/{node.get_name()}")
        if ignored and node.get_fully_qualified_name() not in sections:
            ignored.fail(f"ROS ignores these under {node.get_namespace()}; head them '/**:'")


def load_bundle(settings: Settings) -> Bundle:
    if not settings.bundle:
        settings.entry["bundle"].fail(
            "not set; give -p bundle:=DIRECTORY, or a parameter file headed '/**:'"
        )
    return read_bundle(settings.bundle)


def require_dynamics(bundle: Bundle, settings: Settings) -> Model:
    if bundle.model is None or not bundle.model.flow:
        settings.entry["bundle"].fail("this node needs a bundle trained from a model with dynamics")
    return bundle.model


def run_node(create_node: Callable[[], Any]) -> int:
    """Spin a node until SIGINT or SIGTERM, then destroy it. Return the exit code."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        with udp_transport():
            node = _start_node(create_node)
        try:
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            create_steady_timer(node, _SIGNAL_PERIOD, lambda: None)
            gc.freeze()  # a collection of all imported objects would stall the node
            while not signals:
                executor.spin_once()
        finally:
            node.destroy_node()
    except (InputError, Failure) as error:
        print(f"npm_monitor: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    finally:
        rclpy.try_shutdown()
    return 0


def _start_node(create_node: Callable[[], Any]) -> Any:
    try:
        # rclpy's own handlers would close the context before a last message could go out.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        hint = "in a parameter file, a list's numbers must all have a decimal point, or none"
        raise InputError(f"ROS cannot read the arguments: {error}\nNote: {hint}") from None
    return create_node()
