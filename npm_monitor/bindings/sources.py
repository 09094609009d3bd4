"""Readings, and until when they are fresh: what the readers of topics and of tf share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from npm_monitor.bindings import fields
from npm_monitor.bindings.fields import READ_ERRORS, Getter
from npm_monitor.bindings.frames import Frames
from npm_monitor.settings.settings import Binding

EXPIRED = -math.inf  # the expiry of a reading that is missing or faulty
_OTHER_CLOCK = 1.0  # seconds past the timeout; a stamp that is older still is not merely late
_MAX_DRIFT = 10.0  # seconds ahead; a stamp that is later still is an outlier
_CLOCK_REMEDIES = "set use_sim_time, or declare the binding's delay"


class ReadingStore:
    """The newest reading of each binding, by slot. A fault is a reading that has expired."""

    def __init__(self, slot_count: int, base_frame: str, arrival_fallback: bool) -> None:
        self.values = [math.nan] * slot_count
        self.expiries = [EXPIRED] * slot_count
        self.faults: dict[int, str] = {}
        self.updated_slots: list[int] = []  # by the latest message
        self.stamp = 0  # of the newest state message, in nanoseconds
        self.frames, self.base_frame = Frames(), base_frame
        self.arrival_fallback = arrival_fallback
        self.arrival_timed_sources: set[str] = set()  # those that needed `arrival_fallback`
        self.schema_errors: dict[str, str] = {}  # by binding: a field that its messages lack

    def clear(self) -> None:
        self.values[:] = [math.nan] * len(self.values)
        self.expiries[:] = [EXPIRED] * len(self.values)
        self.faults.clear()


# When a reading expires, and the fault to report after that: empty for a plain timeout.
Validity = tuple[float, str]


class SourceReader:
    """Reads the bindings, by slot, that have one source and the same options."""

    def __init__(self, store: ReadingStore, bindings: Mapping[int, Binding], timeout: float):
        self.store, self.bindings, self.timeout = store, bindings, timeout
        self.options = next(iter(bindings.values()))
        self.name = self.options.source
        self._has_delay = self.options.delay is not None  # so ages count from arrival
        self._shares_clock = False  # a stamp has been near the receiver's time

    def read(self, message: Any, now: float, arrival: float) -> None:
        """Store a message's readings. It arrived between `arrival` and `now`."""
        raise NotImplementedError

    def clear(self) -> None:
        """Discard the stamps of earlier messages."""
        raise NotImplementedError

    def reset(self, now: float) -> None:
        """Discard the faults and obstacles that outlast their messages."""

    def _compute_validity(
        self, stamp: float, now: float, arrival: float, max_lead: float
    ) -> Validity:
        """Return the validity of a reading whose stamp may be `max_lead` seconds ahead."""
        timeout, age = self.timeout, now - stamp
        if self._has_delay:
            return arrival + timeout, ""
        if not -max_lead <= age <= timeout + _OTHER_CLOCK:
            return self._handle_other_clock(stamp, age, arrival)
        if not self._shares_clock:
            self._shares_clock = True
            self.store.arrival_timed_sources.discard(self.name)
        if age >= timeout:
            return EXPIRED, f"stale: {self.name} arrives later than its timeout"
        # A stamp that is ahead at its arrival gains no time, even if it becomes past in a queue.
        return (stamp if stamp < arrival else arrival) + timeout, ""

    def _handle_other_clock(self, stamp: float, age: float, arrival: float) -> Validity:
        # A source that has been on the receiver's clock may drift ahead of it. If it falls behind,
        # however far, it is late.
        if self.store.arrival_fallback and (not self._shares_clock or -_MAX_DRIFT < age < 0):
            self.store.arrival_timed_sources.add(self.name)
            return arrival + self.timeout, ""
        cause = "in the future" if age < 0 else "on another clock" if stamp else "not set"
        return EXPIRED, f"the stamps of {self.name} are {cause}; {_CLOCK_REMEDIES}"

    def _store_readings(self, message: Any, getters: dict[int, Getter], validity: Validity) -> None:
        store, (expiry, fault) = self.store, validity
        values, expiries = store.values, store.expiries
        store.updated_slots += getters
        if fault or store.faults:
            store.faults.update(dict.fromkeys(getters, fault))
            store.faults = {slot: text for slot, text in store.faults.items() if text}
        for slot, get_value in getters.items():
            try:
                values[slot] = float(get_value(message) * 1.0)  # the product rejects text
                expiries[slot] = expiry
            except READ_ERRORS as error:
                self._store_error(slot, error)

    def _store_error(self, slot: int, error: Exception) -> None:
        store, name = self.store, self.bindings[slot].name
        store.values[slot], store.expiries[slot] = math.nan, EXPIRED
        store.faults[slot] = f"cannot read {name} from {self.name}: {fields.describe_error(error)}"
        if slot not in store.updated_slots:
            store.updated_slots.append(slot)
        if isinstance(error, AttributeError | TypeError):
            store.schema_errors[name] = store.faults[slot]
