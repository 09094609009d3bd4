"""Run a bundle's ONNX network: float32 states in, one logit of "unsafe" per state out."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnxruntime

from npm_monitor.errors import InputError
from npm_monitor.util.arrays import Floats

_CHUNK_ROWS = 16_384  # per call, so that the activations stay in the cache


class Network:
    """One onnxruntime session on one thread, which never spins."""

    def __init__(self, onnx: bytes, variable_count: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        self._input_buffer = np.zeros((1, variable_count), np.float32)
        try:
            self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
            self._input_name = self._session.get_inputs()[0].name
            self._output_names = [self._session.get_outputs()[0].name]
            (result,) = self._session.run(
                self._output_names, {self._input_name: self._input_buffer}
            )
        except Exception as error:  # onnxruntime's errors have no common base
            raise InputError(f"onnxruntime cannot run the network: {error}") from None
        if np.size(result) != 1 or getattr(result, "dtype", None) != np.float32:
            raise InputError("the network must give one float32 for each state")
        # A single state goes through fixed buffers, which saves 40% of the time of `session.run`.
        self._output_buffer = np.array(result)
        self._binding = self._session.io_binding()
        create_value = onnxruntime.OrtValue.ortvalue_from_numpy
        self._binding.bind_ortvalue_input(self._input_name, create_value(self._input_buffer))
        self._binding.bind_ortvalue_output(self._output_names[0], create_value(self._output_buffer))
        # The public method revalidates the binding on each call: a tenth of `Monitor.check`'s time.
        run, options = self._session._sess.run_with_iobinding, onnxruntime.RunOptions()
        self._run_bound = partial(run, self._binding._iobinding, options)
        self._lock = threading.Lock()

    def compute_logit(self, state: Sequence[float]) -> float:
        """Return log(P(unsafe) / P(safe)), where P is the predictor h of Section 3.2."""
        with self._lock:  # the buffers are shared between threads
            self._input_buffer[0] = state
            self._run_bound()
            return self._output_buffer.item()  # type: ignore[no-any-return]

    def compute_logits(self, states: Floats) -> Floats:
        """`compute_logit` on an array with one state per row."""
        result = np.empty(len(states), np.float32)
        with np.errstate(over="ignore"):
            for start in range(0, len(states), _CHUNK_ROWS):
                chunk = np.ascontiguousarray(states[start : start + _CHUNK_ROWS], np.float32)
                (output,) = self._session.run(self._output_names, {self._input_name: chunk})
                result[start : start + _CHUNK_ROWS] = output.ravel()
        return result
