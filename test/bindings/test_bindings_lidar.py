import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carts import Message, create_bindings, create_header, create_transform
from npm_monitor.bindings.coverage import Coverage
from paths import SHARED

INF, NAN = math.inf, math.nan
NEATO = SHARED / "bags" / "neato_person_follower"
DEGREES = np.arange(-180, 180)


def create_scan(ranges, start=0.0, turn=math.tau, time=10, frame="laser", **limits):
    return Message(
        header=create_header(time, frame),
        angle_min=start,
        angle_increment=turn / len(ranges),
        ranges=np.array(ranges, np.float32),
        **{"range_min": 0.1, "range_max": 8.0, **limits},
    )


def create_room(value, low=-10, high=10, background=4.0, **options):
    """A scan with `value` from `low` to `high` degrees, and walls elsewhere."""
    ranges = np.where((low <= DEGREES) & (high >= DEGREES), value, background)
    return create_scan(ranges, -math.pi, **options)


def bind_sector(low=-0.2, high=0.2, mount=(0, 0, 0), **options):
    value = f"nearest({low}, {high})"
    return create_bindings(gap={"topic": "s", "value": value, "mount": list(mount), **options})


def read_scans(bindings, *scans):
    """Return the distance after the last scan, or the fault."""
    for scan in scans:
        stamp = scan.header.stamp
        sample = bindings.receive("s", scan, stamp.sec + stamp.nanosec * 1e-9)
    return sample.fault or sample.state[0]


def find_nearest(scan, *sector, **options):
    return read_scans(bind_sector(*sector, **options), scan)


@pytest.mark.parametrize("mount", [(0, 0, 0), (1e-9, 0, 0)])
@pytest.mark.parametrize(
    ("ahead", "expected", "if_clear"),
    [
        (2, 2, 2),
        (INF, 8, 8),
        (9, 8, 8),  # range_max + 1
        (-INF, 0, 0),
        (0.05, 0.05, 0.05),  # below range_min
        (0, "0 or NaN", 8),
        (NAN, "0 or NaN", 8),
        (0.004, "error codes", "error codes"),
        (-1, "error codes", "error codes"),
    ],
)
def test_special_ranges(mount, ahead, expected, if_clear):
    for is_clear, result in ((False, expected), (True, if_clear)):
        actual = find_nearest(create_room(ahead, -20, 20), mount=mount, missing_is_clear=is_clear)
        assert result in actual if isinstance(result, str) else actual == pytest.approx(result)


def test_open_space_is_clear_where_range_max_is_infinite():
    assert find_nearest(create_room(INF, -20, 20, range_max=INF)) == 1000


@pytest.mark.parametrize("value", [INF, 8.0, 9.0, 0.0, NAN])
def test_a_scan_without_any_return_is_a_fault_unless_that_is_allowed(value):
    scan = create_scan([value] * 360)
    assert "may have failed" in find_nearest(scan, missing_is_clear=True)
    assert find_nearest(scan, missing_is_clear=True, allow_empty_scans=True) == 8


def test_no_setting_is_suggested_for_a_lidar_that_fails_while_it_runs():
    empty = create_scan([INF] * 360, time=10.1)
    assert "allow_empty_scans" in read_scans(bind_sector(), empty)
    assert read_scans(bind_sector(), create_room(0.4), empty).endswith("may have failed")
    assert find_nearest(create_scan([0] * 360)).endswith("may have failed")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("frames", [("upper", "lower"), ("echo", "echo")])
def test_layers_and_echoes_give_the_nearest_of_all(frames, order):
    scans = [create_room(value, frame=f) for value, f in zip((0.4, 4), frames, strict=True)]
    assert read_scans(bind_sector(), *scans[::order]) == pytest.approx(0.4)


def test_a_layer_that_stops_or_fails_is_a_fault_until_it_returns_or_a_reset():
    bindings = bind_sector()
    read_scans(bindings, create_room(3, frame="a"), create_room(2, frame="b"))
    assert read_scans(bindings, create_room(3, frame="a", time=10.3)) == "stale: s, frame 'b'"
    failed = create_scan([INF] * 360, frame="b", time=10.4)
    assert "failed" in read_scans(bindings, failed, create_room(3, frame="a", time=10.4))
    assert read_scans(bindings, create_room(2, frame="b", time=10.5)) == 2
    read_scans(bindings, create_room(3, frame="a", time=11))
    bindings.reset()
    assert read_scans(bindings, create_room(3, frame="a", time=11.1)) == 3


def test_two_frames_cover_a_sector_together():
    bindings = bind_sector(-3.2, 3.2)
    assert "field of view" in read_scans(bindings, create_scan([3] * 180, 0, math.pi, frame="a"))
    assert read_scans(bindings, create_scan([2] * 180, math.pi, math.pi, frame="b")) == 2


def test_other_sensors_that_share_a_topic_are_a_fault():
    bindings = create_bindings(gap={"topic": "sonar", "value": "range"})
    for index, frame in enumerate(["front", "rear"] * 5):
        message = Message(header=create_header(10 + index / 20, frame), range=0.4 + 3 * (index % 2))
        fault = bindings.receive("sonar", message, 10 + index / 20).fault
        assert ("mixes the frames 'front' and 'rear'" in fault) == (index > 0)


def approach_blind_zone(distances, **options):
    """Return the distance after each scan of a lidar whose range_min is 0.45 m."""
    bindings = bind_sector(missing_is_clear=True, **options)
    scans = (create_room(d, time=10 + i / 10, range_min=0.45) for i, d in enumerate(distances))
    return [read_scans(bindings, scan) for scan in scans]


@pytest.mark.parametrize("missing", [INF, 0.0, NAN, 9.0])
@pytest.mark.parametrize("distances", [[0.5], [0.9, 0.75, 0.6], [-INF]])
def test_an_obstacle_that_vanishes_into_the_blind_zone_is_remembered(distances, missing):
    assert approach_blind_zone([*distances, *[missing] * 30, 0.5])[-31:] == [0] * 30 + [0.5]


def test_an_obstacle_that_leaves_the_view_elsewhere_is_not_remembered():
    assert approach_blind_zone([0.8, 0.8, INF])[-1] == 4
    assert approach_blind_zone([0.5, 0.7, INF])[-1] == 4


def test_a_remembered_obstacle_follows_the_beams_as_the_robot_turns():
    bindings = bind_sector(0.6, 0.8)
    scans = [
        create_room(INF if step else 0.48, 5 * step - 10, 5 * step + 10, time=10 + step / 10)
        for step in range(9)
    ]
    for scan in scans:
        scan.range_min = 0.45
    assert read_scans(bindings, *scans) == 0
    bindings.discard_readings(11, "a stall")
    scans[-1].header = create_header(11.1, "laser")
    assert read_scans(bindings, scans[-1]) == 0
    bindings.reset()
    scans[-1].header = create_header(11.2, "laser")
    assert read_scans(bindings, scans[-1]) == 8


def test_a_sector_that_is_mostly_unseen_is_a_fault_that_gives_the_angles():
    assert "(-10 to 10 degrees): ranges of 0 or NaN" in find_nearest(create_room(NAN, -10, 10))
    assert find_nearest(create_room(NAN, -10, 10), allow_partial_coverage=True) == 4
    scattered = create_scan(np.where(DEGREES % 4, NAN, 4.0))
    assert "blind" in find_nearest(scattered)
    rear = math.radians(116), math.radians(244)
    wide = create_scan([4.0] * 270, math.radians(-135), math.radians(270))
    fault = find_nearest(wide, *rear, missing_is_clear=True)
    assert "degrees): outside the field of view" in fault and "13" in fault and "22" in fault
    assert find_nearest(wide, *rear, allow_partial_coverage=True) == 4
    assert "field of view" in find_nearest(wide, 3, 3.3, allow_partial_coverage=True)


def test_single_dropouts_are_no_fault_and_hide_no_return():
    ranges = np.where(DEGREES % 3, 4.0, NAN)
    ranges[181], ranges[185:189] = 0.7, 0
    assert find_nearest(create_scan(ranges, -math.pi), -0.5, 0.5) == pytest.approx(0.7)


def test_space_behind_the_robots_own_body_is_unseen():
    body = [-0.3, 0.3, -0.2, 0.2]
    assert find_nearest(create_room(0.25, -1, 1)) == 0.25
    assert find_nearest(create_room(0.25, -1, 1), body=body) == 4
    assert "body is in the way" in find_nearest(create_room(0.25), body=body)


def test_a_lidar_at_the_front_does_not_see_beside_the_robot():
    forward = create_scan([4.0] * 181, -math.pi / 2, math.radians(181))
    assert find_nearest(forward, -0.5, 0.5, (0.3, 0, 0)) == pytest.approx(4.26, abs=0.01)
    assert "field of view" in find_nearest(forward, 1.0, 1.4, (0.3, 0, 0))


def test_the_near_edge_of_a_shadow_is_the_distance():
    """A wall 0.15 m from the lidar hides all that lies beyond 20 to 30 degrees from the origin."""
    scan = create_room(0.15, -45, 45)
    point = 0.2 + 0.15 * np.exp(1j * math.radians(45))  # the wall's end, at 19 degrees
    assert np.degrees(np.angle(point)) < 20
    edge = 0.2 * math.sin(math.radians(135)) / math.sin(math.radians(25))  # the law of sines
    sector = math.radians(20), math.radians(30)
    assert find_nearest(scan, *sector, (0.2, 0, 0)) == pytest.approx(edge, rel=1e-4)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, 2**32))
def test_sectors_agree_with_a_search_along_each_beam(seed):
    rng = np.random.default_rng(seed)
    start, turn = rng.choice([0, -math.pi, 2]), rng.choice([math.tau, -math.tau, 4])
    scan = create_scan(rng.uniform(0.2, 7, 40) * (rng.random(40) < 0.8), start, turn)
    x, y, yaw = *(rng.uniform(-0.5, 0.5, 2) * rng.integers(2)).tolist(), rng.uniform(-4, 4)
    low, width = rng.uniform(-7, 7), rng.uniform(0.3, 6)
    ranges = scan.ranges[:, None] + np.append(np.linspace(0, 2, 4000), np.geomspace(2, 1e5, 4000))
    angles = yaw + start + scan.angle_increment * np.arange(40)[:, None]
    points = (complex(x, y) + ranges * np.exp(1j * angles))[scan.ranges > 0]
    distances = np.abs(points[(np.angle(points) - low) % math.tau <= width])
    for high in (low + width, low + width - math.tau):
        actual = find_nearest(scan, low, high, (x, y, yaw), allow_partial_coverage=True)
        if len(distances):
            assert actual == pytest.approx(distances.min(), rel=5e-3, abs=1e-3)
        else:
            assert isinstance(actual, str)


def test_a_mount_takes_roll_and_pitch():
    scan = create_room(1.0, 80, 100)
    assert find_nearest(scan, -1.6, -1.5, (0, 0, 0.3, math.pi, 0, 0)) == pytest.approx(1)
    assert find_nearest(scan, 1.5, 1.6, (0, 0, 0.3, math.pi, 0, 0)) == pytest.approx(4)
    tilted = find_nearest(scan, -0.01, 0.01, (0, 0, 0.3, 0, 0.5, 0))
    assert tilted == pytest.approx(4 * math.cos(0.5))


@pytest.mark.parametrize("topic", ["/tf_static", "/tf"])
@pytest.mark.parametrize(
    ("mount", "is_rejected"),
    [((0, 0, 0), True), ((0.3, 0, 0, 3.14, 0, 0), True), ((0.05, 0, 0, 3.14, 0, 0), False)],
)
def test_a_mount_that_contradicts_tf_is_refused(topic, mount, is_rejected):
    bindings = bind_sector(mount=mount)
    bindings.receive(
        topic, create_transform(10, "base_link", "laser", (0, 0, 0.3), (1, 0, 0, 0)), 10
    )
    assert ("contradicts tf" in str(read_scans(bindings, create_room(1.0)))) == is_rejected


def test_coverage_gives_the_blind_angles_and_the_blind_range():
    bindings, coverage = bind_sector(mount=(0, 0, 0)), Coverage()
    for time, dropout in ((10, slice(0, 30)), (10.1, slice(100, 130))):
        scan = create_scan([4.0] * 270, math.radians(-134.5), math.radians(270), time)
        scan.ranges[dropout] = scan.ranges[200:210] = NAN
        read_scans(bindings, scan)
        coverage.add_scan(bindings.get_scans()["s", "laser"])
    summary = coverage.summarize()
    assert np.degrees(summary["blind_angles"]).round().tolist() == [[65, 75], [135, -135]]
    assert (summary["coverage"], summary["blind_range"]) == (0.722, 0.1)


def test_the_lidars_pose_comes_from_tf_and_is_never_assumed():
    bindings, message = (
        create_bindings(left={"topic": "s", "value": "nearest(1.5, 1.6)"}),
        create_scan([1, 2, 3, 4]),
    )
    assert "set the binding's mount" in bindings.receive("s", message, 10).fault
    upside_down = create_transform(0, "base_link", "laser", (0, 0, 0.3), (1, 0, 0, 0))
    bindings.receive("/tf_static", upside_down, 10)
    assert bindings.receive("s", message, 10).state == [4]
    bindings.receive("/tf", create_transform(10, "base_link", "laser"), 10)
    assert bindings.receive("s", create_scan([1, 2, 3, 4], time=11), 11).state == [2]
    assert "stale" in bindings.receive("s", create_scan([1, 2, 3, 4], time=13), 13).fault


@pytest.mark.skipif(not NEATO.exists(), reason="the public bags are not available")
def test_the_neatos_backward_lidar_sees_ahead_only_with_its_mount():
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    sector = {"topic": "/scan", "value": "nearest(-0.5, 0.5)"}
    bindings = create_bindings(
        True, a={**sector, "mount": [0, 0, 3.1416]}, b={**sector, "mount": [0, 0, 0]}
    )
    with AnyReader([NEATO], default_typestore=get_typestore(Stores.LATEST)) as bag:
        scans = bag.messages([c for c in bag.connections if c.topic == "/scan"])
        messages = [(bag.deserialize(data, c.msgtype), time * 1e-9) for c, time, data in scans]
    ahead, behind = np.min([bindings.receive("/scan", *pair).state for pair in messages], axis=0)
    assert (ahead, behind) == pytest.approx((0.256710, messages[0][0].range_max), abs=1e-6)
