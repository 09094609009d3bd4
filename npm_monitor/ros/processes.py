"""Run nodes as child processes that stay on this machine and end with their parent."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from npm_monitor.errors import Failure

_PR_SET_PDEATHSIG = 1
_DOMAIN_COUNT = 100  # higher domain IDs have their ports in the ephemeral range
_TERMINATION_TIMEOUT = 3.0  # seconds from SIGTERM to SIGKILL


def isolate_ros_domain() -> None:
    """Keep this process and its children on loopback, in a ROS domain other than the user's."""
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = _claim_domain()


def _claim_domain() -> str:
    """Return an unused domain ID. An abstract socket locks it until this process exits."""
    with socket.socket(socket.AF_UNIX) as lock_socket:
        for offset in range(_DOMAIN_COUNT):
            domain = str(1 + (os.getpid() + offset) % _DOMAIN_COUNT)
            if domain != os.environ.get("ROS_DOMAIN_ID"):
                with suppress(OSError):
                    lock_socket.bind(f"\0npm_monitor domain {domain}")
                    lock_socket.detach()
                    return domain
    raise Failure(f"other runs hold all {_DOMAIN_COUNT} ROS domains; wait for one to end")


class NodeProcess:
    """One of this package's nodes, such as `monitor_node`, with its output in a file."""

    def __init__(
        self,
        executable: str,
        log_path: Path,
        namespace: str,
        files: Sequence[Path] = (),
        parameters: Mapping[str, Any] | None = None,
        remap: Mapping[str, str] | None = None,
    ) -> None:
        self.executable, self.log_path = executable, log_path
        command = [sys.executable, "-m", f"npm_monitor.ros.{executable}", "--ros-args"]
        command += ["--disable-external-lib-logs"]
        for path in files:
            command += ["--params-file", str(path)]
        for name, value in (parameters or {}).items():
            command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
        for name, value in {"__ns": namespace, **(remap or {})}.items():
            command += ["-r", f"{name}:={value}"]
        prctl, parent_pid = ctypes.CDLL(None).prctl, os.getpid()

        def set_parent_death_signal() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent_pid:  # the parent exited before prctl took effect
                os._exit(1)

        with log_path.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=set_parent_death_signal,
            )

    def read_output(self) -> str:
        return self.log_path.read_text(errors="replace")


def stop_processes(processes: Sequence[NodeProcess]) -> None:
    for process in processes:
        process.popen.terminate()
        process.popen.send_signal(signal.SIGCONT)
    for process in processes:
        try:
            process.popen.wait(_TERMINATION_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.popen.kill()
            process.popen.wait()
