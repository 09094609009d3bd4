"""Generated bindings, parameter files and messages: each gives an InputError or a decision."""

import math
import random
from collections import Counter

import pytest

from carts import Message, create_bindings, create_header, write_cart_bundle
from npm_monitor import InputError, Monitor
from npm_monitor.settings.settings import parse_settings, read_settings
from npm_monitor.simplex.clocks import Instant
from npm_monitor.simplex.supervisor import Supervisor
from npm_monitor.simplex.switch import Switch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, on infinite angles
NUMBERS = [0.0, -1.0, 0.5, 5.0, 1e30, 1e308, math.nan, math.inf, -math.inf]
LEAVES = [*"x x x n ok text data pose position header 0 1 -1 0.5 1e308 1e999 pi".split(), "'a'"]
TEMPLATES = [
    *(f"({{}} {op} {{}})" for op in "+ - * / % // ** < == != and or".split()),
    *(f"{name}({{}})" for name in "abs sqrt log floor sign wrap yaw pitch -".split()),
    *(f"{name}({{}}, {{}})" for name in "min max atan2 hypot nearest nearest".split()),
    *("{}[{}]", "data[{}]", "position['a']", "({}).x", "pose.x", "(not {})", "data * n"),
    *("({} if {} else {})", "roll({}, {}, {}, {})"),
]
FILE = """\
/**:
  ros__parameters:
    state:
      gap: {topic: sensor, value: "nearest(-0.5, 0.5)", mount: [0.1, 0.0, 0.0], timeout: 0.25}
      speed: {value: twice / 2}
    signals:
      twice: {topic: sensor, value: "position['a']", valid: ok, frame: laser, delay: 0.1}
    active_when: {topic: sensor, value: "text != 'docking'"}
    release_delay: 0
    monitors: [first, second]
    on_takeover: {service: stop, type: std_srvs/srv/Trigger, retries: 2}
"""
FRAGMENTS = [
    *" \t\n:,.-#'\"[]{}?|>%0\0\ufeff",
    *"&a *a <<: ~ {} [] .nan .inf 1e999 0x 2001-13-45 !!set !!binary ros__parameters:".split(),
    *("!!python/object/apply:os.abort []", "\n---\n", "9" * 5000, "[" * 600, "a." * 2000),
]


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    return Monitor.load(write_cart_bundle(tmp_path_factory.mktemp("cart")))


def generate_expression(rng, depth=3):
    if not depth or rng.random() < 0.3:
        return rng.choice(LEAVES)
    template = rng.choice(TEMPLATES)
    return template.format(
        *(generate_expression(rng, depth - 1) for _ in range(template.count("{}")))
    )


def generate_message(rng, now, anomaly_rate=0.2):
    def sample_number(nominal):
        return rng.choice(NUMBERS) if rng.random() < anomaly_rate else nominal

    def sample_numbers(nominal, count):
        return [
            sample_number(nominal)
            for _ in range(rng.randrange(3) if rng.random() < anomaly_rate else count)
        ]

    return Message(
        header=create_header(now, "laser"),
        **{
            "x": sample_number(5.0),
            "n": 10**15,
            "ok": True,
            "text": "a",
            "data": sample_numbers(5.0, 2),
        },
        pose=Message(x=sample_number(0.0), y=0.0, z=0.0, w=sample_number(1.0)),
        **{"name": ["a"], "position": sample_numbers(1.0, 1), "ranges": sample_numbers(5.0, 4)},
        **{"angle_min": sample_number(0.0), "angle_increment": sample_number(1.5)},
        **{"range_min": sample_number(0.1), "range_max": sample_number(9.0)},
    )


def send_messages(supervisor, rng, outcome_counts, anomaly_rate):
    """Send messages, and check that each lease has a safe state and a bounded expiry."""
    for now in (10.0, 10.01, 10.02):
        for topic in supervisor.bindings.topics:
            decision = supervisor.receive(topic, generate_message(rng, now, anomaly_rate), now)
            if decision and decision.advanced and decision.active:
                gap, speed = decision.state
                assert 1 < gap <= 10 and abs(speed) <= 2 and decision.valid_until <= now + 1
                outcome_counts["advanced"] += 1
            elif decision:
                assert decision.reason
                outcome_counts["other"] += 1


def test_generated_expressions_on_anomalous_messages(monitor):
    rng, outcome_counts = random.Random(0), Counter()
    for _ in range(2000):
        gap = {"topic": "sensor", "value": "x"}
        gap[rng.choice(["value", "value", "valid", "stamp"])] = generate_expression(rng)
        gap |= {"mount": [rng.choice([0, 0.1]), 0, 0]} if "nearest" in gap["value"] else {}
        speed = {"value": "0 * gap"} if rng.random() < 0.8 else {"value": generate_expression(rng)}
        signals = {name: {"topic": "sensor", "value": name} for name in ("x", "n")}
        parameters = {"state": {"gap": gap, "speed": speed}, "signals": signals, "release_delay": 0}
        try:
            supervisor = Supervisor(monitor, parse_settings(parameters))
        except InputError as error:
            assert "state." in str(error)
            outcome_counts["rejected"] += 1
        else:
            send_messages(supervisor, rng, outcome_counts, 0.2)
    assert min(outcome_counts[outcome] for outcome in ("rejected", "advanced", "other")) > 100


def test_corrupt_parameter_files(monitor, tmp_path):
    rng, outcome_counts, path = random.Random(0), Counter(), tmp_path / "robot.yaml"
    for _ in range(400):
        start = rng.randrange(len(FILE))
        end = start + rng.choice([0, 0, 1, 5, 40])
        path.write_text(FILE[:start] + rng.choice(FRAGMENTS) + FILE[end:], encoding="utf-8")
        try:
            settings = read_settings(path)
            supervisor = Supervisor(monitor, settings)
        except InputError as error:
            assert "robot.yaml" in str(error)
            outcome_counts["rejected"] += 1
        else:
            send_messages(supervisor, rng, outcome_counts, 0.05)
            assert Switch(settings, "id").step(Instant(10.0, 10.0)) is None
    assert min(outcome_counts[outcome] for outcome in ("rejected", "advanced", "other")) > 10


def test_a_nan_reading_propagates_through_every_operand_of_every_operation():
    for template in set(TEMPLATES) - {"({} if {} else {})"}:
        for nan_index in range(count := template.count("{}")):
            value = template.format(
                *("x" if index == nan_index else "0.5" for index in range(count))
            )
            binding = {"topic": "sensor", "value": value}
            binding |= {"mount": [0, 0, 0]} if "nearest" in value else {}
            (nan_message := generate_message(random.Random(0), 10, 0)).x = math.nan
            assert math.isnan(
                create_bindings(gap=binding).receive("sensor", nan_message, 10).state[0]
            ), value
