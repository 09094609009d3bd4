from npm_monitor.settings.settings import parse_settings
from npm_monitor.simplex.actions import UNREACHABLE, ActionSchedule

TOPIC = {"topic": "mode", "type": "std_msgs/Empty", "timeout": 0.25, "retries": 2}
SERVICE = {"service": "stop", "type": "std_srvs/Trigger", "timeout": 0.25, "retries": 2}
PHASE = {"topic": "status", "value": "offboard"}


def start_action(action, key="on_takeover", **parameters):
    settings = parse_settings({key: action, **parameters})
    schedule = ActionSchedule(getattr(settings, key), key == "on_takeover")
    schedule.start(0)
    return schedule


def count_attempts(schedule, start, end, has_control=None, is_reachable=True):
    count = 0
    for index in range(start * 16, end * 16):
        schedule.on_control(has_control, index / 16)
        count += schedule.poll(is_reachable, index / 16)
    return count


def test_a_takeover_message_is_resent_until_its_effect_shows_and_never_after():
    schedule = start_action(TOPIC, active_when=PHASE)
    assert count_attempts(schedule, 0, 2, has_control=True) == 8
    assert schedule.failure == "resend_while is still true"
    assert count_attempts(schedule, 2, 4, has_control=False) == 0 and not schedule.failure
    assert count_attempts(schedule, 4, 6, has_control=None) == 0


def test_it_is_sent_again_if_the_advanced_controller_regains_control_during_the_takeover():
    schedule = start_action({**TOPIC, "resend_while": PHASE})
    assert count_attempts(schedule, 0, 1, has_control=False) == 1
    assert count_attempts(schedule, 1, 2, has_control=True) == 4
    schedule.cancel()
    assert count_attempts(schedule, 2, 3, has_control=True) == 0


def test_without_feedback_the_attempts_are_limited():
    silent, unobserved = start_action(TOPIC, active_when=PHASE), start_action(TOPIC)
    assert count_attempts(silent, 0, 5) == count_attempts(unobserved, 0, 5) == 3
    assert (silent.failure, unobserved.failure) == ("no message on status", "")
    count_attempts(silent, 5, 6, has_control=False)
    assert not silent.failure


def test_a_release_message_is_sent_once_or_as_often_as_repeat_says():
    assert count_attempts(start_action(TOPIC, "on_release", active_when=PHASE), 0, 5) == 1
    assert count_attempts(start_action({**TOPIC, "repeat": 1}, "on_release"), 0, 5) == 5


def test_a_takeover_service_is_called_until_it_succeeds():
    schedule = start_action(SERVICE)
    assert count_attempts(schedule, 0, 1, is_reachable=False) == 0
    assert schedule.failure == UNREACHABLE
    assert count_attempts(schedule, 1, 3) == 8 and "no response" in schedule.failure
    schedule.on_response("", 3)
    assert count_attempts(schedule, 3, 5) == 0 and not schedule.failure


def test_a_release_service_gives_up_after_its_retries():
    schedule = start_action(SERVICE, "on_release")
    assert count_attempts(schedule, 0, 5) == 3 and schedule.failure
