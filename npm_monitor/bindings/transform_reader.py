"""A pose in tf to readings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from npm_monitor.bindings import fields
from npm_monitor.bindings.sources import ReadingStore, SourceReader
from npm_monitor.settings.settings import Binding

_MAX_POSTDATING = 5.0  # seconds; localisers such as AMCL stamp their transforms ahead on purpose


class TransformReader(SourceReader):
    """Reads bindings from one pose in tf, which is as old as its oldest moving link."""

    def __init__(self, store: ReadingStore, bindings: Mapping[int, Binding], timeout: float):
        super().__init__(store, bindings, timeout)
        self._getters = {slot: fields.create_getter(b.value) for slot, b in bindings.items()}
        self._previous: object = None

    def clear(self) -> None:
        self._previous = None

    def read(self, message: Any, now: float, arrival: float) -> None:
        assert self.options.tf
        try:
            result = pose, moving_links = self.store.frames.find_pose(*self.options.tf)
        except LookupError as error:
            self.store.faults |= dict.fromkeys(self.bindings, str(error))
            if self._previous:
                for slot in self.bindings:
                    self._store_error(slot, error)
            self._previous = None
            return
        if result == self._previous:
            return
        # Each link is dated at its earliest arrival, so that waiting in a queue makes it no newer.
        validities = [
            self._compute_validity(
                link.stamp * 1e-9,
                link.arrival or 0,
                link.arrival or 0,
                _MAX_POSTDATING,
            )
            for link in moving_links
        ]
        self._previous = result
        self.store.stamp = min((link.stamp for link in moving_links), default=round(now * 1e9))
        self._store_readings(pose, self._getters, min(validities, default=(math.inf, "")))
