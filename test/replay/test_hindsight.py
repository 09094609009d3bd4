"""Hindsight, on runs whose violations are known, and against a naive search of the future."""

import csv

import numpy as np
import pytest

from npm_monitor.bags import samples
from recordings import create_joint_state, create_message, create_state_rows, write_bag

RAMP = np.arange(0.005, 1.2, 0.01)  # reaches 0.795 at 1.58 s, and the unsafe set at 2 s


def test_a_violation_after_an_alarm_is_warned_of(tmp_path, command, cart):
    bag = write_bag(tmp_path / "bag", create_state_rows(RAMP))
    result = command("replay", cart(), bag, "--fail-on-miss")
    assert result["bags"][0]["violations"] == [
        {"time": 2.0, "fate": "warned", "warning_time": 0.42, "reason": "predicted unsafe"}
    ]
    assert result["hindsight"]["warning_time"] == {"shortest": 0.42, "mean": 0.42, "longest": 0.42}


@pytest.mark.parametrize("limit", [1.1, 1.0], ids=["no warning", "too late to act"])
def test_a_miss_fails_the_gate_but_the_report_is_written(limit, tmp_path, command, cart):
    bag, page = write_bag(tmp_path / "bag", create_state_rows(RAMP)), tmp_path / "page.html"
    assert command("replay", cart(limit), bag)["hindsight"]["missed"] == 1
    assert "1 of 1" in command("replay", cart(limit), bag, "--fail-on-miss", "--html", page, code=1)
    assert page.exists()


@pytest.mark.parametrize(
    ("values", "violation_results"),
    [
        ([*RAMP, *[0.99, 1.01] * 9], ["warned"]),
        ([*RAMP, 0.1, 1.5], ["warned", "missed"]),
        ([*RAMP, *[0.9] * 60, 1.5], ["warned", "warned"]),
        ([1.5, 1.5, *RAMP], ["unknown", "warned"]),
        ([0.1, 0.1, 7], ["missed"]),
    ],
)
def test_unsafe_states_are_grouped_into_violations(
    values, violation_results, tmp_path, command, cart, monkeypatch
):
    monkeypatch.setattr(samples, "BATCH_SIZE", 1)
    result = command("replay", cart(), write_bag(tmp_path / "bag", create_state_rows(values)))
    assert [violation["fate"] for violation in result["bags"][0]["violations"]] == violation_results


def test_a_violation_with_protection_off_is_not_a_miss(tmp_path, command, cart, params):
    rows = [
        *create_state_rows([0.1] * 9 + [1.5]),
        (0, "/on", create_message("std_msgs/Bool", False)),
    ]
    file = params(active_when={"topic": "/on", "value": "data"})
    hindsight = command("replay", cart(), write_bag(tmp_path / "bag", rows), "--params", file)[
        "hindsight"
    ]
    assert (hindsight["unprotected"], hindsight["missed"]) == (1, 0)


@pytest.mark.parametrize("batch_size", [7, 4096])
@pytest.mark.parametrize("source", ["driver", "switch", "silence", "shadow"])
def test_outcomes_match_a_naive_search(
    source, batch_size, tmp_path, command, cart, params, monkeypatch
):
    monkeypatch.setattr(samples, "BATCH_SIZE", batch_size)
    rng = np.random.default_rng(2)
    times = np.cumsum([0, *rng.uniform(0.01, 0.05, 700) + 0.4 * (rng.random(700) < 0.005)])
    rows = [
        (t, "/state", create_joint_state(t, x=0.6 + 0.5 * np.sin(2 * t) * np.cos(t / 3)))
        for t in times
    ]
    takeover_intervals = [(3.0, 3.5), (9.25, 12.0)]
    for t in np.arange(0, times[-1], 0.125):
        is_takeover_active = any(start <= t < end for start, end in takeover_intervals)
        if source == "driver":
            rows.append(
                (
                    t,
                    "/driver",
                    create_message("std_msgs/String", ["advanced", "baseline"][is_takeover_active]),
                )
            )
        elif not (is_takeover_active and source == "silence"):
            rows.append(
                (t, "/npm_monitor/switch", create_message("std_msgs/Bool", is_takeover_active))
            )
    timeout_intervals = [(start - 0.125 + 0.2, end) for start, end in takeover_intervals]
    takeover_intervals = {"silence": timeout_intervals, "shadow": []}.get(
        source, takeover_intervals
    )
    bag, csv_path = write_bag(tmp_path / "bag", rows), tmp_path / "out.csv"
    file = params(shadow=source == "shadow")
    result = command("replay", cart(), bag, "--params", file, "--csv", csv_path)

    csv_rows = list(csv.DictReader(csv_path.read_text().splitlines()))
    stale = [float(row["time"]) for row in csv_rows if "stale" in row["reason"]]
    unsafe = [float(row["time"]) for row in csv_rows if float(row["x"]) >= 1]
    expected = {
        v: {"violation": 0, "clear": 0, "unknown": 0} for v in ("safe", "unsafe", "unknown")
    }
    for row in csv_rows:
        if (now := float(row["time"])) not in stale:
            deadline = now + (0.5 if row["verdict"] == "safe" else 1)
            is_censored = deadline > times[-1] or any(now <= t <= deadline for t in stale)
            is_censored |= any(start <= deadline and now < end for start, end in takeover_intervals)
            is_violation = any(now <= t <= deadline for t in unsafe)
            expected[row["verdict"]][
                "violation" if is_violation else ["clear", "unknown"][int(is_censored)]
            ] += 1
    assert stale
    assert all(any(row[key] for row in expected.values()) for key in expected["safe"])
    assert result["hindsight"]["outcomes"] == expected


def test_an_unsafe_set_on_hidden_variables_cannot_pass_the_gate(tmp_path, command, cart):
    text = cart.text.replace("unit: m}}", "unit: m}, q: {start: 0}}").replace(
        "x >= 1", "x + q >= 1"
    )
    bundle = cart(text=text.replace("{x: u}", "{x: u, q: 0}"))
    bag = write_bag(tmp_path / "bag", create_state_rows(RAMP))
    result = command("replay", bundle, bag)
    assert result["hindsight"] is None
    assert "reads q" in result["notes"][0]
    assert "--unsafe" in command("replay", bundle, bag, "--fail-on-miss", code=2)
    assert command("replay", bundle, bag, "--unsafe", "x > 0.5")["hindsight"]["missed"] == 1
    assert "unknown name 'y'" in command("replay", bundle, bag, "--unsafe", "y > 0", code=2)


def test_a_bag_without_one_complete_state_cannot_pass_the_gate(tmp_path, command, cart):
    bag = write_bag(
        tmp_path / "bag", [(t, "/state", create_joint_state(t - 0.9, x=0.1)) for t in (1, 1.1)]
    )
    assert command("replay", cart(), bag)["advanced_share"] == 0
    assert "arrives later" in command("replay", cart(), bag, "--fail-on-miss", code=2)
