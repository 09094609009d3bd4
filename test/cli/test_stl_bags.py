"""`stl` on bags whose receive times repeat or restart."""

import pytest

from recordings import create_joint_state, create_state_rows, write_recording

BINDINGS = """
/**:
  ros__parameters:
    state:
      x: {topic: /state, value: "position['x']"}
      y: {topic: /other, value: "position['y']"}
"""


@pytest.fixture(params=["MCAP", "SQLITE3", "ROS1"])
def check_rows(request, tmp_path, npm):
    (params := tmp_path / "params.yaml").write_text(BINDINGS)

    def check(formula, rows):
        bag = write_recording(tmp_path / "bag", request.param, rows)
        return npm("stl", formula, bag, "--params", params, "--json").json()

    return check


@pytest.mark.parametrize("has_equal_stamps", [False, True])
@pytest.mark.parametrize("violation_index", [0, 52, 148, 149])
def test_every_message_of_one_receive_time_counts(check_rows, violation_index, has_equal_stamps):
    rows = []
    for i in range(150):
        stamp = i // 5 / 10 if has_equal_stamps else i / 50
        rows.append(
            (i // 5 / 10, "/state", create_joint_state(stamp, x=2 if i == violation_index else 0.5))
        )
    assert check_rows("G (x < 1)", rows) == {"satisfied": False, "robustness": -1}


def test_simultaneous_readings_of_different_variables_are_one_state(check_rows):
    rows = []
    for i in range(50):
        time = i // 5 / 10
        rows += [
            (time, "/state", create_joint_state(time, x=i)),
            (time, "/other", create_joint_state(time, y=i)),
        ]
    assert check_rows("G (abs(x - y) < 0.5)", rows) == {"satisfied": True, "robustness": 0.5}


def test_a_formula_must_hold_in_every_run(check_rows):
    rows = (
        create_state_rows([3] * 100)
        + create_state_rows([1] * 100, start=0.01)
        + create_state_rows([4] * 100)
    )
    assert check_rows("F[0,1] (x > 2)", rows) == {"satisfied": False, "robustness": -1}
