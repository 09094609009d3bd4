"""A bundle from each released format, in `released/`, still gives that release's verdicts."""

import json

import pytest

from npm_monitor import Monitor
from npm_monitor.cli.main import main
from npm_monitor.io.tables import read_table
from npm_monitor.monitor.bundle import read_bundle, write_bundle
from npm_monitor.monitor.manifest import FORMAT
from npm_monitor.settings.budget import plan_budget
from npm_monitor.settings.settings import parse_settings
from paths import ROOT

RELEASED = ROOT / "test/released"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_bundle_gives_its_recorded_verdicts(version):
    monitor = Monitor.load(RELEASED / f"bundle_{version}")
    table = read_table(RELEASED / f"bundle_{version}.csv", monitor.variables)
    states, measures = (
        table.parse_states(monitor.variables),
        table.parse_numbers(["confidence", "credibility"]),
    )
    verdicts = monitor.check_many(states)
    assert verdicts.reason.tolist() == table.cells[:, -1].to_list()
    assert [*verdicts.confidence, *verdicts.credibility] == pytest.approx(
        measures.T.ravel(), abs=2e-4
    )
    assert [monitor.check(state).reason for state in states] == verdicts.reason.tolist()
    assert monitor.bundle.model.name == "water_tank" and "<html" in monitor.bundle.report
    low, high = monitor.margin_intervals(states[verdicts.safe]).T
    assert (low < high).all() and (high > 0).all()


@pytest.mark.parametrize(
    ("version", "baseline"),
    [(1, None), (2, {"feedback": "readings", "delay": 0.06, "variables": ["x1", "x2", "x3"]})],
)
def test_info_gives_the_format_and_asks_to_retrain_only_format_1(version, baseline, capsys):
    assert main(["info", str(RELEASED / f"bundle_{version}"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["format"], result["baseline"]) == (version, baseline)
    assert len(result["warnings"]) == (version == 1)
    assert main(["info", str(RELEASED / f"bundle_{version}")]) == 0
    assert ("Retrain" in capsys.readouterr().out) == (version == 1)


@pytest.mark.parametrize(("version", "command_timeout"), [(1, 0.05), (2, 0.1 / 3)])
def test_a_copy_keeps_its_format_and_its_timing(version, command_timeout, tmp_path):
    write_bundle(read_bundle(RELEASED / f"bundle_{version}"), tmp_path / "copy")
    assert json.loads((tmp_path / "copy/manifest.json").read_text())["format"] == version
    budget = plan_budget(parse_settings({}), read_bundle(tmp_path / "copy").manifest, [])
    assert budget.command_timeout == pytest.approx(command_timeout)
