"""No entry point lets onnxruntime write a device id or an upload queue."""

import os
import subprocess
import sys

import pytest

from paths import ROOT

BENCHMARKS = ROOT / "benchmarks"
ISOLATE_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]
CHECK = "from npm_monitor import Monitor; Monitor.load('water_tank').check([5, 5, 5])"
COMMAND = "import sys; from npm_monitor.cli.main import main; assert main(sys.argv[1:]) == 0"
# The benchmark imports onnxruntime before its optional dependencies.
BENCHMARK = f"""
import contextlib, sys
sys.path.insert(0, {str(BENCHMARKS)!r})
with contextlib.suppress(ModuleNotFoundError):
    import verdicts
"""


def list_written_files(home, code, *arguments, **variables):
    """Run `code`, which must load onnxruntime, and return the files that it wrote under `home`."""
    # Inherit nothing that disables telemetry.
    inherited = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: os.environ[name] for name in inherited if name in os.environ}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache"), **variables}
    code += "\nimport sys; assert 'onnxruntime' in sys.modules"
    command = [*ISOLATE_NETWORK, sys.executable, "-c", code, *map(str, arguments)]
    subprocess.run(command, env=environment, check=True)
    return sorted(path.name for path in home.rglob("*") if path.is_file())


@pytest.fixture(scope="module", autouse=True)
def require_network_namespace():
    """A failing test, and the control, must not be able to upload anything."""
    if subprocess.run([*ISOLATE_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not permitted")


def test_control_onnxruntime_alone_writes_a_device_id(tmp_path):
    if not (files := list_written_files(tmp_path, "import onnxruntime")):
        pytest.skip("this build of onnxruntime has no telemetry")
    assert "deviceid" in files


@pytest.mark.parametrize(
    "code",
    [
        CHECK,
        "import npm_monitor.monitor.network",
        "import npm_training.networks.foreign",
        BENCHMARK,
    ],
    ids=["api", "network", "training", "benchmark"],
)
def test_import_writes_no_telemetry(tmp_path, code):
    assert list_written_files(tmp_path, code) == []


@pytest.mark.parametrize("value", [None, "", "0"])
def test_command_writes_no_telemetry(tmp_path, value):
    (states := tmp_path / "states.csv").write_text("x1,x2,x3\n5,5,5\n")
    variables = {} if value is None else {"ORT_DISABLE_TELEMETRY": value}
    arguments = "check", "water_tank", states
    assert list_written_files(tmp_path, COMMAND, *arguments, **variables) == ["states.csv"]


def test_events_are_disabled_if_onnxruntime_was_imported_first(tmp_path):
    code = """
import onnxruntime
from unittest.mock import Mock
onnxruntime.disable_telemetry_events = Mock()
import npm_monitor
onnxruntime.disable_telemetry_events.assert_called_once_with()
"""
    list_written_files(tmp_path, code, ORT_DISABLE_TELEMETRY="1")
