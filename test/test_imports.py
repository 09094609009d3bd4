"""The import rules of docs/architecture.md that import-linter does not enforce."""

import ast
import subprocess
import sys

import pytest

from paths import ROOT

SOURCES = [*ROOT.glob("npm_monitor/**/*.py"), *ROOT.glob("training/**/*.py")]
OFFLINE_PACKAGES = set(
    "numba llvmlite torch scipy sklearn onnx matplotlib polars rosbags jinja2 tqdm".split()
)


def iterate_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def get_loaded_modules(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize(
    ("module", "directory"),
    [
        ("torch", "training"),
        ("rclpy", "npm_monitor/ros"),
        ("time", "npm_monitor/ros"),
    ],
)
def test_a_module_is_imported_in_one_directory_only(module, directory):
    importers = [path for path in SOURCES if module in iterate_imports(path)]
    if module == "time":  # progress messages show durations, and decide nothing
        importers.remove(ROOT / "npm_monitor/util/progress.py")
    assert importers and not [
        path for path in importers if not path.is_relative_to(ROOT / directory)
    ]


def test_nothing_unpickles_or_evaluates_text():
    for path in SOURCES:
        names = {n.id for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Name)}
        assert not {"eval", "exec"} & names and "pickle" not in iterate_imports(path), path


@pytest.mark.parametrize("node", ["monitor_node", "switch_node"])
def test_on_board_nodes_import_no_offline_package(node):
    pytest.importorskip("rclpy")
    code = "from npm_monitor import Monitor; Monitor.load('water_tank').check([5, 5, 5])"
    assert not OFFLINE_PACKAGES & get_loaded_modules(f"import npm_monitor.ros.{node}; {code}")


def test_help_imports_neither_numpy_nor_offline_packages():
    code = "from npm_monitor.cli.main import build_parser; build_parser()"
    assert not {"numpy", *OFFLINE_PACKAGES} & get_loaded_modules(code)
