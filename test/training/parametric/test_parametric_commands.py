import csv
import io
import json

import pytest

from handmade import write_faces_bundle
from npm_monitor.cli.main import main
from npm_monitor.model.file import load_model

PEAK = "G[35,45] (I > 30)"
# It drives at a wall. The monitor stops it 1 m short, so it hits the wall if its readings are 1 s old.
CART = """
name: <b>cart</b>
state: {gap: {range: [-3, 5]}}
parameters:
  lag: {default: 0, range: [0, 2]}
  speed: {default: 1, range: [0, 2]}
inputs: {u: [0, 1]}
flow: {gap: -speed * u}
unsafe: gap <= 0
controllers: {advanced: {set: {u: 1}}, baseline: {set: {u: 0}}}
takeover: {latency: 0.1, horizon: 1}
missions: {start: {gap: [2, 3]}, duration: 6, period: 0.05, delay: lag}
"""


@pytest.fixture
def run_command(capsys):
    def run_command(*args):
        code = main(list(map(str, args)))
        out, err = capsys.readouterr()
        if code:
            return code, err
        return json.loads(out) if "--json" in args else list(csv.DictReader(io.StringIO(out)))

    return run_command


@pytest.fixture
def cart(tmp_path):
    (tmp_path / "cart.yaml").write_text(CART)
    return tmp_path / "cart.yaml"


def test_estimate_takes_parameter_values(run_command):
    result = run_command(
        "estimate", "sir", PEAK, "--set", "ki=0.3", "--set", "kr=0.046786", "--json"
    )
    assert result["low"] < 0.070 < result["high"] and result["robustness"] < 0


def test_smooth_reports_at_the_given_points_in_any_column_order(run_command, tmp_path):
    (points := tmp_path / "points.csv").write_text("kr,ki\n0.05,0.2\n0.2,0.005\n")
    rows = run_command(
        "smooth", "sir", PEAK, "--runs", 2000, "--at", points, "--html", tmp_path / "s.html"
    )
    assert list(rows[0]) == ["ki", "kr", "probability", "low", "high"]
    assert [float(row["probability"]) for row in rows] == pytest.approx([0.29, 0], abs=0.1)
    assert (tmp_path / "s.html").read_text().count("data:image/png") == 2


def test_a_parameter_named_like_a_result_keeps_its_values_through_a_second_run(
    run_command, cart, tmp_path
):
    cart.write_text(CART.replace("lag", "low"))
    (points := tmp_path / "points.csv").write_text("low,speed,state.low\n0.1,1,1.5\n")
    (row,) = run_command("smooth", cart, "G[0,2.5] gap > 0", "--runs", 100, "--at", points)
    assert float(row["state.low"]) == 1.5 and float(row["low"]) <= float(row["probability"])


def test_a_plants_probability_comes_from_its_random_starts(run_command, cart):
    result = run_command("estimate", cart, "G[0,5] gap > 0", "--set", "speed=0.45", "--json")
    assert result["probability"] == pytest.approx(0.75, abs=0.02)
    assert result["robustness"] == pytest.approx(0.25, abs=0.02)


def test_synthesis_finds_the_maximum_delay_of_a_monitored_plant(run_command, cart, tmp_path):
    bundle = write_faces_bundle(tmp_path / "bundle", load_model(cart), [[-1, 1]])
    options = "--bundle", bundle, "--set", "speed=1", "--html", tmp_path / "r.html"
    rows = run_command("synthesize", cart, "G gap > 0", "--threshold", 0.9, *options)
    assert {row["region"] for row in rows if float(row["lag"]) < 0.85} == {"above"}
    assert {row["region"] for row in rows if float(row["lag"]) > 1.05} == {"below"}
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;cart" in page and "<b>" not in page


def test_optimize_tunes_a_plant(run_command, cart, tmp_path):
    options = "--set", "lag=0", "--runs", 200, "--html", tmp_path / "o.html", "--json"
    result = run_command("optimize", cart, "G[2,2] abs(gap - 1) < 1", *options)
    assert result["parameters"] == pytest.approx({"lag": 0, "speed": 0.75}, abs=0.12)
    assert "Runs at the optimum" in (tmp_path / "o.html").read_text()


def test_a_diverging_mission_violates_the_formula(run_command, cart):
    cart.write_text(CART.replace("-speed * u", "gap * gap"))
    assert run_command("estimate", cart, "G gap > 0", "--runs", 10, "--json")["probability"] == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["estimate", "sir", PEAK, "--set", "k=1"], "no parameter 'k'"),
        (["estimate", "sir", PEAK, "--set", "ki=nan"], "finite"),
        (["estimate", "sir", PEAK, "--bundle", "water_tank"], "population model"),
        (["estimate", "sir", "G[0,1] J > 0"], "unknown name 'J'"),
        (["estimate", "water_tank", "G[0,21] x1 > 0"], "missions last 20"),
        (["smooth", "water_tank", "G x1 > 0"], "0 are free"),
        (["smooth", "sir", PEAK, "--range", "ki=2:1"], "range of 'ki'"),
        (["smooth", "sir", PEAK, "--runs", 5], "between 24 and"),
        (["smooth", "sir", PEAK, "--points", 20_000], "10,000 points"),
    ],
)
def test_invalid_arguments_are_rejected(run_command, args, message):
    code, err = run_command(*args)
    assert code == 2 and message in err


def test_a_point_outside_the_ranges_is_rejected(run_command, tmp_path):
    (points := tmp_path / "points.csv").write_text("ki,kr\n0.2,0.05\n0.5,0.05\n")
    assert (
        "points.csv: point 2: ki = 0.5 is outside"
        in run_command("smooth", "sir", PEAK, "--at", points)[1]
    )
