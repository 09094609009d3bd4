"""Verdicts, one at a time and in batches, beside crepes and MAPIE on the same network."""

import npm_monitor  # noqa: F401  (disables telemetry before onnxruntime is imported)

# isort: split
import numpy as np
import onnxruntime
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin

from common import Row, measure_min_times, print_rows
from npm_monitor import Monitor
from npm_monitor.model.sampling import sample_states


class OnnxClassifier(ClassifierMixin, BaseEstimator):
    """A bundle's network as a scikit-learn classifier for the peers, on one thread."""

    classes_ = np.array([0, 1])

    def __init__(self, network):
        self.network = network
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session_ = onnxruntime.InferenceSession(network, options)

    def fit(self, states, labels):
        return self

    def compute_logits(self, states):
        return self.session_.run(None, {"state": np.asarray(states, np.float32)})[0]

    def predict_proba(self, states):
        probability = expit(self.compute_logits(states))
        return np.hstack([1 - probability, probability])

    def predict(self, states):
        return (self.compute_logits(states)[:, 0] > 0).astype(int)


def benchmark_bundle(name):
    monitor = Monitor.load(name)
    states = np.ascontiguousarray(sample_states(monitor.domain, 200_000, np.random.default_rng(0)))
    network = OnnxClassifier(monitor.bundle.network)
    crepes = ConformalClassifier().fit(monitor.calibration.scores)
    single_states, signs = states[:2000].tolist(), np.array([1, -1], np.float32)
    duration, peer_duration = measure_min_times(
        lambda: [monitor.check(state) for state in single_states],
        lambda: [
            crepes.predict_p(network.compute_logits([s]) * signs, smoothing=False)
            for s in single_states
        ],
    )
    microseconds_per_state = 1e6 / len(single_states)
    yield Row(
        f"check, {name}",
        duration * microseconds_per_state,
        "µs",
        "4 times",
        "onnxruntime + crepes",
        peer_duration * microseconds_per_state,
    )

    mapie = SplitConformalClassifier(network, confidence_level=0.99, prefit=True)
    mapie.conformalize(states[:20_000], network.predict(states[:20_000]))
    times = measure_min_times(
        lambda: monitor.check_many(states),
        lambda: monitor.check_many(states).credibility,  # MAPIE gives no p-values
        lambda: mapie.predict_set(states),
    )
    rate, p_value_rate, peer_rate = (len(states) / 1e6 / seconds for seconds in times)
    yield Row(f"check_many, {name}", rate, "M states/s", "3 times", "MAPIE", peer_rate, True)
    yield Row(
        f"that with p-values, {name}", p_value_rate, "M states/s", "", "MAPIE", peer_rate, True
    )


def generate_rows():
    for name in ("water_tank", "helicopter", "mobile_robot"):
        yield from benchmark_bundle(name)


if __name__ == "__main__":
    print_rows(generate_rows())
