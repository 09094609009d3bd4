"""Publishes an action's message or calls its service, when its `ActionSchedule` says so."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from npm_monitor.bindings import fields
from npm_monitor.bindings.bindings import CONDITION_TIMEOUT, Bindings
from npm_monitor.ros import clocks, graph
from npm_monitor.ros.inputs import Inputs
from npm_monitor.ros.messages import create_template, load_entry_type
from npm_monitor.settings.settings import Binding, Settings
from npm_monitor.simplex.actions import UNREACHABLE, ActionSchedule
from npm_monitor.simplex.monitor_loop import Command


class ActionRunner:
    def __init__(self, node: Any, settings: Settings, is_takeover: bool) -> None:
        action = settings.on_takeover if is_takeover else settings.on_release
        assert action
        self._node, self._action = node, action
        self._name = graph.resolve_topic(node, action.topic or action.service or "")
        self._schedule = ActionSchedule(action, is_takeover)
        self._publisher: Any = None
        self._client: Any = None
        self._request: Any = None  # the future of the call that awaits its response
        self._condition: Bindings | None = None
        if action.topic:
            message_type = load_entry_type(action.entry["type"])
            self._publisher = graph.create_publisher(node, message_type, action.topic, 1)
        else:
            service_type = load_entry_type(action.entry["type"], "srv")
            self._client = node.create_client(service_type, action.service)
            message_type = service_type.Request
        self._create_message = create_template(message_type, action.message)
        if action.resend_while:
            self._subscribe_to_condition(settings, action.resend_while)
        self._timer = clocks.DeadlineTimer(node, self._poll)

    def start(self) -> None:
        self._schedule.start(clocks.read_clocks(self._node).steady)
        self._poll()

    def cancel(self) -> None:
        self._schedule.cancel()
        self._discard_request()

    def get_failure(self) -> str:
        return self._describe(self._schedule.failure)

    def find_error(self) -> str:
        """Return why the action would have no effect now, or ''."""
        return self.get_failure() if self._is_reachable() else self._describe(UNREACHABLE)

    def _describe(self, cause: str) -> str:
        return cause and f"{self._action.entry.key} failed on {self._name}: {cause}"

    def _is_reachable(self) -> bool:
        if self._client:
            return bool(self._client.service_is_ready())
        return graph.has_consumer(self._node, self._publisher)

    def _poll(self) -> None:
        now = clocks.read_clocks(self._node)
        if self._condition and self._condition.find_fault(now.ros):
            self._schedule.on_control(None, now.steady)
        if self._schedule.poll(self._is_reachable(), now.steady):
            message = self._create_message({"now": now.ros})
            if self._client:
                self._discard_request()
                self._request = self._client.call_async(message)
                self._request.add_done_callback(self._on_response)
            else:
                self._publisher.publish(message)
        self._timer.set_deadline(self._schedule.next_deadline)

    def _discard_request(self) -> None:
        if self._request:
            self._client.remove_pending_request(self._request)
        self._request = None

    def _on_response(self, request: Any) -> None:
        if request is self._request:
            self._request = None
            error = self._validate_response(request.result())
            self._schedule.on_response(error, clocks.read_clocks(self._node).steady)
            self._poll()

    def _validate_response(self, response: Any) -> str:
        try:
            if self._action.success:
                succeeded = abs(fields.create_getter(self._action.success)(response)) > 0
            else:
                succeeded = all(getattr(response, flag, True) for flag in ("success", "ok"))
        except fields.READ_ERRORS as error:
            return fields.describe_error(error)
        return "" if succeeded else f"the response was {response}"

    def _subscribe_to_condition(self, settings: Settings, binding: Binding) -> None:
        binding = replace(binding, timeout=binding.timeout or CONDITION_TIMEOUT)
        state = {binding.name: binding}
        self._condition = Bindings(replace(settings, state=state, signals={}, active_when=None))
        self._inputs = Inputs(self._node, self._condition, self._on_condition)

    def _on_condition(self, topic: str, message: Any, command: Command | None) -> None:
        assert self._condition
        now = clocks.read_clocks(self._node)
        if sample := self._condition.receive(topic, message, now.ros):
            self._schedule.on_control(None if sample.fault else sample.state[0] != 0, now.steady)
            self._poll()
