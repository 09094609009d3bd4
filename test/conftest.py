import csv
import io
import json
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from npm_monitor.cli.main import main
from paths import ROOT

# The directories whose tests need only what a robot has installed.
ON_BOARD = ("bindings", "ros", "settings", "simplex")


def is_on_board(path):
    parts = path.relative_to(ROOT / "test").parts
    return parts[0] in ON_BOARD or parts[-1].startswith("test_bundle.")


def pytest_ignore_collect(collection_path):
    """Without the `train` extra, as under `colcon test` on a robot, collect only on-board tests."""
    if collection_path.name.startswith("test_") and not find_spec("torch"):
        return not is_on_board(collection_path) or None
    return None


def pytest_collection_modifyitems(items):
    for item in items:
        if is_on_board(item.path):
            item.add_marker(pytest.mark.on_board)


@pytest.fixture
def npm(capsys):
    """Run a command in this process, and return its exit code and output."""

    def run_command(*args):
        code = main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=code,
            out=out,
            err=err,
            json=lambda: json.loads(out),
            rows=lambda: list(csv.DictReader(io.StringIO(out))),
        )

    return run_command
