"""Correct and faulty simulators of `labelled`'s disc. Their marker files are in $SIMULATOR_NOTES."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def note(name):
    return Path(os.environ["SIMULATOR_NOTES"], name)


def margins(states):
    with note("asked").open("a") as log:
        log.write("".join(f"{x!r} {y!r}\n" for x, y in states.tolist()))
    return 1 - np.hypot(*states.T)


def labels(states):
    print("a simulator's chatter")
    return (margins(states) <= 0).tolist()


def slow(states):
    """Hang once, after the number of states in the file `hang`, and record the process IDs."""
    asked = note("asked").read_text().count("\n") if note("asked").exists() else 0
    try:
        if asked >= int(note("hang").read_text()):
            note("hang").unlink()
            note("pids").write_text(f"{os.getpid()} {os.getppid()}")
            note("pids").rename(note("hanging"))
            time.sleep(200)
    except FileNotFoundError:
        pass
    return margins(states)


def fragile(states):
    """Fail in the way that x selects."""
    values = margins(states)
    if 0.1 in states[:, 0]:
        raise ValueError("diverged")
    if 0.2 in states[:, 0]:
        os._exit(139)
    if 0.3 in states[:, 0]:
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
        note("helper").write_text(str(helper.pid))
        helper.wait()
    if 0.4 in states[:, 0] and not note("failed once").exists():
        note("failed once").touch()
        raise OSError("busy")
    return np.where(states[:, 0] == 0.5, np.nan, values)


def down(states):
    if note("down").exists():
        raise ConnectionError("no licence server")
    return margins(states)


def too_few(states):
    return [1.0]


def labels_as_floats(states):
    return (margins(states) <= 0).astype(float)
