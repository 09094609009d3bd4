"""Invalid input and failed writes give an error message, and preserve existing files."""

import resource
import subprocess
import sys

import pytest

from npm_monitor.bags import samples
from npm_monitor.replay import statistics
from recordings import create_joint_state, create_state_rows, write_bag


@pytest.fixture
def bag(tmp_path):
    return write_bag(
        tmp_path / "bag",
        [*create_state_rows([0.1] * 2000), (1, "/arm", create_joint_state(1, y=1))],
    )


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ({"topic": "/stat", "value": "x"}, "did you mean '/state'? Its topics are:\n  /arm ("),
        ({"topic": "/state", "value": "positon[0]"}, "did you mean 'position'?"),
        ({"topic": "/state", "value": "data", "type": "std_msgs/Float64"}, "carries sensor_msgs"),
        ({"topic": "/arm"}, "no data yet: x on /arm"),
    ],
)
def test_a_binding_that_does_not_fit_the_bag_is_rejected(
    binding, expected, bag, command, cart, params
):
    assert expected in command(
        "replay", cart(), bag, "--params", params(state={"x": binding}), code=2
    )


def test_an_invalid_bag_path_is_rejected(tmp_path, command, cart):
    (text := tmp_path / "notes.mcap").write_text("some notes")
    assert "not an mcap file" in command("replay", cart(), text, code=2)
    assert "no such bag" in command("replay", cart(), tmp_path / "absent", code=2)
    assert "not a bag" in command("replay", cart(), cart(), code=2)
    assert "no messages" in command("replay", cart(), write_bag(tmp_path / "empty", []), code=2)


def test_a_report_never_replaces_a_recording(bag, command, cart):
    before = (bag / "bag.mcap").read_bytes()
    assert "give a separate file" in command(
        "replay", cart(), bag, "--csv", bag / "bag.mcap", code=2
    )
    assert (bag / "bag.mcap").read_bytes() == before


@pytest.fixture
def reports(tmp_path):
    """Earlier reports, which must be all that their directory holds after the test."""
    (directory := tmp_path / "out").mkdir()
    paths = directory / "a.csv", directory / "a.html"
    for path in paths:
        path.write_text("earlier")
    yield "--csv", paths[0], "--html", paths[1]
    assert [path.read_text() for path in directory.iterdir()] == ["earlier"] * 2


def test_ctrl_c_keeps_the_earlier_reports(bag, reports, command, cart, monkeypatch):
    def interrupt(self, end_time):
        if end_time > 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(samples, "BATCH_SIZE", 100)
    monkeypatch.setattr(statistics.ReplayStatistics, "advance_time", interrupt)
    assert "interrupted" in command("replay", cart(), bag, *reports, code=130)


@pytest.mark.parametrize("size_limit", [10_000, 300_000], ids=["in the CSV", "in the page"])
def test_a_full_disk_keeps_the_earlier_reports(size_limit, bag, reports, cart):
    run = subprocess.run(
        [sys.executable, "-m", "npm_monitor", "replay", cart(), bag, "--oracle=0", *reports],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 2
    assert "File too large" in run.stderr
    assert "Traceback" not in run.stderr
