"""An exported network. It needs no torch, so calibration runs without loading torch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from npm_monitor.monitor.network import Network
from npm_monitor.util.arrays import Floats


@dataclass(frozen=True)
class Predictor:
    """A network as exported."""

    onnx: bytes
    width: int
    margin_scale: float | None = None  # if fitted to margins: a margin is about -logit * this
    conservative: bool = False  # fitted with a bias towards unsafe

    @cached_property
    def _network(self) -> Network:
        return Network(self.onnx, self.width)

    def compute_logits(self, states: Floats) -> Floats:
        return self._network.compute_logits(states)
