"""Commands run with a read-only install and home, corrupt caches and an address-space limit."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from command_lines import COMMAND_LINES, get_arguments, write_inputs
from npm_monitor.io.cache import load_or_compute
from npm_monitor.util import address_space
from paths import ROOT

LIMIT_KIB = 2_500_000
TORCH_COMMANDS = ("optimize", "smooth", "synthesize", "train")
LIMITED = ["sh", "-c", f'ulimit -v {LIMIT_KIB} && exec "$@"', "sh"]
MOUNT_READ_ONLY = """
for directory in "$INSTALL" "$HOME"; do
  mount --bind "$directory" "$directory" && mount -o remount,bind,ro "$directory" || exit
done
cd "$HOME" && exec "$@"
"""
KERNEL = """
from npm_monitor.io.jit import compile_cached

@compile_cached()
def add(value):
    return value + {increment}

print(add(1), add(0.5), sum(add.stats.cache_hits.values()))
"""
RUN_COMMANDS = """
import json, sys
from npm_monitor.cli.main import main

sys.exit(max(map(main, json.loads(sys.argv[1]))))
"""
CORRUPTIONS = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:300] + bytes(200) + content[500:],
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"))


def run_python(*arguments, wrapper=(), environment=None):
    command = [*wrapper, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_every_command_has_a_command_line():
    assert set(COMMAND_LINES) == entry_points(group="npm_monitor.commands").names


def test_no_kernel_uses_the_unchecked_cache_of_numba():
    sources = [*ROOT.glob("npm_monitor/**/*.py"), *ROOT.glob("training/**/*.py")]
    offenders = [path for path in sources if re.search(r"(?<!`)cache=True", path.read_text())]
    assert not offenders, "use npm_monitor.io.jit.compile_cached"


def test_a_command_runs_with_a_read_only_install_and_home(input_directory, tmp_path):
    (home := tmp_path / "home").mkdir()
    (temporary_directory := tmp_path / "tmp").mkdir()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_"))}
    environment |= {"HOME": str(home), "INSTALL": str(ROOT), "TMPDIR": str(temporary_directory)}
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_READ_ONLY, "sh"]
    if subprocess.run(["env", *wrapper, "true"], env=environment, check=False).returncode:
        pytest.skip("cannot create read-only bind mounts in a user namespace")
    arguments = get_arguments("label", input_directory, tmp_path)
    result = run_python("-m", "npm_monitor", *arguments, wrapper=wrapper, environment=environment)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    assert not list(temporary_directory.iterdir())


def test_a_corrupt_or_stale_kernel_is_compiled_again(tmp_path):
    source = tmp_path / "kernel.py"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_kernel():
        result = run_python(source, environment=environment)
        assert not result.stderr
        return result.stdout.split()

    source.write_text(KERNEL.format(increment=1))
    assert run_kernel() == ["2", "1.5", "0"]
    paths = list(tmp_path.glob("cache/*/*"))
    for path, corruption in zip(paths, ("emptied", "overwritten"), strict=True):
        path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert run_kernel() == ["2", "1.5", "0"]
    assert run_kernel() == ["2", "1.5", "2"]
    source.write_text(KERNEL.format(increment=10))
    assert run_kernel() == ["11", "10.5", "0"]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_cache_entry_is_replaced(corruption, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_or_compute("key", ".bin", lambda: b"a" * 1000)
    (path,) = tmp_path.glob("npm_monitor/*")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert load_or_compute("key", ".bin", lambda: b"b") == b"b"
    assert load_or_compute("key", ".bin", lambda: b"c") == b"b"


def test_the_commands_run_under_the_address_space_limit(input_directory, tmp_path):
    """One process runs them all, so their reservations add up. `demo` would run in real time."""
    commands = sorted(COMMAND_LINES.keys() - {"demo", *TORCH_COMMANDS})
    arguments = json.dumps([get_arguments(name, input_directory, tmp_path) for name in commands])
    environment = os.environ | {"POLARS_MAX_THREADS": "256", "MALLOC_ARENA_MAX": "2048"}
    result = run_python("-c", RUN_COMMANDS, arguments, wrapper=LIMITED, environment=environment)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr


def test_a_torch_command_runs_under_the_limit_or_names_the_cpu_build(input_directory, tmp_path):
    arguments = get_arguments("smooth", input_directory, tmp_path)
    result = run_python("-m", "npm_monitor", *arguments, wrapper=LIMITED)
    if result.returncode:
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2 and "CPU build" in line and str(LIMIT_KIB) in line


@pytest.mark.parametrize(("limit", "expected"), [(None, 256), (LIMIT_KIB * 1024, 4), (10**8, 1)])
def test_the_limit_bounds_the_thread_count(limit, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(256))
    monkeypatch.setattr(address_space, "get_limit", lambda: limit)
    assert address_space.get_max_threads() == expected
