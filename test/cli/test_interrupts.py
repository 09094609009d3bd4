"""A termination signal leaves earlier output intact, and no temporary file or child process."""

import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from itertools import count

import psutil
import pytest

from command_lines import get_arguments, write_inputs
from npm_monitor.io.files import atomic_write
from npm_monitor.monitor.bundle import read_bundle, write_bundle
from npm_monitor.util.interrupts import SIGNALS, Interrupted, raise_on_signals
from npm_monitor.util.temporary import remove_temporary_directories

TIMEOUT_SECONDS = 20
# Runs a command, and sends it a signal at every audit event of one name under one directory.
SIGNAL_ON_EVENT = """
import os, sys
from npm_monitor.cli.main import main

expected_event, directory, signal_number = sys.argv[1:4]
del sys.argv[1:4]

def on_event(event, arguments):
    if event == expected_event and str(arguments[0]).startswith(directory):
        os.kill(os.getpid(), int(signal_number))

sys.addaudithook(on_event)
sys.exit(main())
"""
BLOCKING_SIMULATOR = """
import os, pathlib, time

def simulate(states):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def reset_signal_handlers():
    """The test runner may have inherited ignored signals, as a background job does."""
    previous = {number: signal.signal(number, signal.default_int_handler) for number in SIGNALS}
    yield
    for number, handler in previous.items():
        signal.signal(number, handler)


def run_with_signal_at_line(function, line_index):
    """Send SIGTERM before the `line_index`-th line that runs. Return whether there was one."""
    modules = ("files.py", "bundle.py", "temporary.py", "contextlib.py", "shutil.py", "tempfile.py")
    line_counter, previous_trace = count(), sys.gettrace()

    def trace(frame, event, _):
        if event == "line" and next(line_counter) == line_index:
            signal.raise_signal(signal.SIGTERM)
        return trace if frame.f_code.co_filename.endswith(modules) else None

    try:
        with raise_on_signals():
            sys.settrace(trace)
            try:
                function()
            finally:
                sys.settrace(previous_trace)
    except Interrupted as error:
        assert error.exit_code == 143
        remove_temporary_directories()  # as at exit
        return True
    assert next(line_counter) <= line_index
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_at_any_line_leaves_a_complete_file(tmp_path):
    path = tmp_path / "result.csv"

    def write_file():
        with atomic_write(path) as temporary_path:
            temporary_path.write_text("new")

    for line_index in count():
        path.write_text("old")
        if not run_with_signal_at_line(write_file, line_index):
            break
        assert list(tmp_path.iterdir()) == [path] and path.read_text() in ("old", "new")
    assert line_index > 20 and path.read_text() == "new"


def test_a_signal_at_any_line_leaves_a_complete_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    bundle, directory = read_bundle("water_tank"), tmp_path / "bundle"
    write_bundle(bundle, directory)
    expected_paths = sorted(directory.iterdir())
    for line_index in count():
        if not run_with_signal_at_line(lambda: write_bundle(bundle, directory), line_index):
            break
        assert list(tmp_path.iterdir()) == [directory]
        assert sorted(directory.iterdir()) == expected_paths
    assert line_index > 20


@pytest.mark.parametrize(
    ("signal_number", "command", "event", "directory_name"),
    [
        (signal.SIGTERM, "init", "open", "output"),
        (signal.SIGHUP, "init", "os.rename", "output"),
        (signal.SIGINT, "probe", "open", "tmp"),
        (signal.SIGTERM, "probe", "shutil.rmtree", "tmp"),
        (signal.SIGHUP, "info", "shutil.rmtree", "tmp"),
    ],
)
def test_a_command_cleans_up_and_reports_the_signal(
    signal_number, command, event, directory_name, tmp_path
):
    (output_directory := tmp_path / "output").mkdir()
    (temporary_directory := tmp_path / "tmp").mkdir()
    arguments = get_arguments(command, write_inputs(tmp_path), output_directory)
    trigger = [event, tmp_path / directory_name, str(signal_number.value)]
    result = subprocess.run(
        [sys.executable, "-c", SIGNAL_ON_EVENT, *trigger, *arguments],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 128 + signal_number and "Traceback" not in result.stderr
    assert not [*output_directory.iterdir(), *temporary_directory.iterdir()]


def test_a_signal_ends_the_simulator_process(tmp_path):
    (tmp_path / "simulator.py").write_text(BLOCKING_SIMULATOR)
    (tmp_path / "model.yaml").write_text("name: line\nstate: {x: {range: [0, 1]}}\n")
    arguments = ["train", "model.yaml", "--oracle", "simulator:simulate", "-o", "bundle"]
    with subprocess.Popen(
        [sys.executable, "-m", "npm_monitor", *arguments], cwd=tmp_path
    ) as process:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not list(tmp_path.glob("*.pid")) and time.monotonic() < deadline:
            time.sleep(0.02)
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 143
    (pid_file,) = tmp_path.glob("*.pid")
    assert not psutil.pid_exists(int(pid_file.stem)) and not list(tmp_path.glob(".*"))


def test_a_second_signal_does_not_abort_the_clean_up():
    is_cleaned_up = False
    with pytest.raises(Interrupted, match="SIGHUP"), raise_on_signals():
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGINT)
            is_cleaned_up = True
    assert is_cleaned_up


def test_a_signal_in_a_finalizer_is_not_lost():
    class SignalOnDelete:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted) as caught, raise_on_signals():
        SignalOnDelete()
        time.sleep(TIMEOUT_SECONDS)
    assert isinstance(caught.value.__context__, Interrupted)  # raised inside the block


def test_a_signal_during_an_import_is_raised_after_it(tmp_path, monkeypatch):
    (tmp_path / "signalling.py").write_text("import signal; signal.raise_signal(signal.SIGTERM)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Interrupted) as caught, raise_on_signals():
        import_module("signalling")
        time.sleep(TIMEOUT_SECONDS)
    assert sys.modules.pop("signalling") and isinstance(caught.value.__context__, Interrupted)


def test_an_ignored_signal_stays_ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    with raise_on_signals():
        signal.raise_signal(signal.SIGHUP)
