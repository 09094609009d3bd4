"""When to send an `on_takeover` or `on_release` action, and when to report that it has failed."""

from __future__ import annotations

import math

from npm_monitor.settings.settings import Action

_DISCOVERY_PERIOD = 0.02  # seconds between checks for a subscriber or a server
UNREACHABLE = "no subscriber or server"


class ActionSchedule:
    """One action's attempts. Times are steady seconds.

    A service has taken effect when its response says so, and a topic when `resend_while` is false.
    A takeover is attempted until it takes effect, wherever that can be observed.
    """

    def __init__(self, action: Action, is_takeover: bool) -> None:
        self.failure = ""  # of the latest run
        self.next_deadline = math.inf  # when to call `poll`
        self._action, self._is_takeover = action, is_takeover
        self._is_running = False
        self._attempt_count = 0  # since the start, or since the action last took effect
        self._unreachable_deadline = math.inf
        self._attempt_error = ""
        self._has_control: bool | None = None

    def start(self, now: float) -> None:
        self._is_running = True
        self._begin_attempts(now)

    def cancel(self) -> None:
        self._is_running, self.next_deadline = False, math.inf

    def on_response(self, error: str, now: float) -> None:
        """Record the outcome of the latest service call: '' for success."""
        if error:
            self._attempt_error = error
        else:
            self._complete(now)

    def on_control(self, has_control: bool | None, now: float) -> None:
        """Record the value of `resend_while`, or None if it has timed out."""
        self._has_control = has_control
        if not self._is_running:
            return
        if has_control is False and (self._attempt_count or self.failure not in ("", UNREACHABLE)):
            self._complete(now)
        elif has_control and not self._attempt_count:
            # The advanced controller has regained control while the takeover holds.
            self.next_deadline = min(self.next_deadline, now)

    def poll(self, is_reachable: bool, now: float) -> bool:
        """Return whether to send the message or the request now."""
        action = self._action
        if now < self.next_deadline:
            return False
        if self._attempt_count > action.retries and not self._handle_exhausted_retries(now):
            return False
        if not is_reachable:
            if now >= self._unreachable_deadline:
                self.failure = UNREACHABLE
            self.next_deadline = now + _DISCOVERY_PERIOD
            return False
        if self.failure == UNREACHABLE:
            self.failure = ""
        self._attempt_count += 1
        self.next_deadline = now + action.timeout
        self._attempt_error = "no response within the timeout"
        if action.topic and (not self._is_takeover or self._has_control is False):
            self._complete(now)
        return True

    def _handle_exhausted_retries(self, now: float) -> bool:
        """Report the outcome, and return whether to keep sending."""
        action = self._action
        if action.service:
            self.failure, keeps_sending = self._attempt_error, self._is_takeover
        elif action.resend_while and self._has_control:
            self.failure, keeps_sending = "resend_while is still true", True
        elif action.resend_while:
            # Without feedback, more messages could override a pilot who has taken control.
            self.failure, keeps_sending = f"no message on {action.resend_while.topic}", False
        else:
            self.failure, keeps_sending = "", False
        if not keeps_sending:
            self._begin_attempts(now + (action.repeat or math.inf))
        return keeps_sending

    def _complete(self, now: float) -> None:
        self.failure = ""
        self._begin_attempts(now + (self._action.repeat or math.inf))

    def _begin_attempts(self, start: float) -> None:
        self._attempt_count, self.next_deadline = 0, start
        self._unreachable_deadline = start + self._action.timeout * (self._action.retries + 1)
