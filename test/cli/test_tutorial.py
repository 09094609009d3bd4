import re
import subprocess
import sys

import pytest

from paths import ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def get_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


def test_the_tutorials_commands_do_what_it_says(tmp_path):
    pytest.importorskip("rclpy")
    (tmp_path / "pendulum.yaml").write_text(*get_code_blocks("yaml"))
    script = f'npm-monitor() {{ "{sys.executable}" -m npm_monitor "$@"; }}\n' + "".join(
        get_code_blocks("sh")
    )
    result = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"^[\d.]+,[-\d.]+,([01]),", result.stdout, re.MULTILINE) == ["0", "1", "0"]
    assert re.findall(r"predicted (\w+)$", result.stdout, re.MULTILINE) == [
        "safe",
        "unsafe",
        "safe",
    ]
    violation_counts = re.findall(r"([\d,]+) of 1,000 missions", result.stdout)
    assert int(violation_counts[0].replace(",", "")) > 950 and violation_counts[1] == "0"
    assert (
        "Without the monitor: UNSAFE" in result.stdout and "With the monitor: safe" in result.stdout
    )
    expected_files = {"explain.png", "demo.png", "replay.html", "pendulum.params.yaml"}
    assert expected_files <= {path.name for path in tmp_path.iterdir()}
