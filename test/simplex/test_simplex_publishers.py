from npm_monitor.simplex.publishers import PublisherTracker

SENSOR, PLAYER, RESTARTED = {b"1": "/lidar"}, {b"2": "/player"}, {b"3": "/lidar"}


def find_errors(*events, max_count=1):
    """Each event is (time, publishers)."""
    tracker, errors = PublisherTracker("scan", max_count, timeout=0.5), []
    for now, publishers in events:
        tracker.on_message(publishers, now)
        errors.append(tracker.error)
    return errors


def test_a_second_publisher_is_an_error_that_names_both_until_it_stops():
    before, during, after = find_errors((0, SENSOR), (0.1, SENSOR | PLAYER), (0.2, SENSOR))
    assert not before and "/lidar, /player" in during and not after


def test_the_error_stays_when_the_sensor_stops_until_a_reset():
    tracker = PublisherTracker("scan", 1, timeout=0.5)
    for now, publishers in enumerate([SENSOR, SENSOR | PLAYER, PLAYER, PLAYER]):
        tracker.on_message(publishers, now)
    assert "/lidar, /player" in tracker.error
    tracker.reset()
    tracker.on_message(PLAYER, 5)
    assert not tracker.error


def test_another_robot_with_the_same_node_name_is_an_error():
    assert find_errors((0, SENSOR), (0.1, SENSOR | RESTARTED))[1]


def test_a_killed_driver_that_is_still_listed_does_not_block_its_successor():
    unnamed = SENSOR | {b"3": "unknown"}
    errors = find_errors((0, SENSOR), (2, unnamed), (2.1, SENSOR | RESTARTED), (2.2, RESTARTED))
    assert not errors[2] and not errors[3]


def test_a_driver_that_was_presumed_killed_counts_again_if_it_stays_listed():
    events = [(2 + index / 10, SENSOR | RESTARTED) for index in range(300)]
    errors = find_errors((0, SENSOR), *events)
    assert not errors[1] and errors[-1]


def test_declared_publishers_are_no_error():
    errors = find_errors((0, SENSOR | PLAYER), (0.1, SENSOR | PLAYER | RESTARTED), max_count=2)
    assert not errors[0] and errors[1]
