"""Remove a takeover monitor's false safes: learn from those at its edge, and reject what remains.

At the edge of the safe verdicts the network predicts the edge margin. A state there is a counterexample
while its true margin is still positive, so a stronger search must find a larger error to matter.
"""

from __future__ import annotations

import numpy as np

from npm_monitor.oracle.oracle import Oracle
from npm_monitor.util.arrays import Floats
from npm_monitor.util.progress import log_message
from npm_training.labelling.labeller import Labeller, Samples
from npm_training.methods.edge_search import EdgeSearch, Findings
from npm_training.methods.margin import MarginLearner, move_to_limits
from npm_training.networks.patches import MAX_PATCHES, Patches
from npm_training.networks.predictor import Predictor

LEARNING_ROUNDS, MAX_PATCH_ROUNDS = 2, 8
_COUNTEREXAMPLE_FRACTION = 0.3  # of the edge margin
_CLEAN_FRACTION = 0.1  # of the edge margin; a search that finds no lower margin is the last
_SPARED_FACTOR = 2  # of the edge margin; a patch spares known states with a higher margin
_MIN_EDGE_TOLERANCES = 4  # of the oracle's tolerance, below which a margin is noise
_POOL_SIZE = 100_000
_LEARNED_FRACTION = 0.25  # of a search's labels
_MAX_LOCAL_FRACTION = 0.05  # of a search's states; a more common error is not local
_FINDINGS_PER_PATCH = 2  # the steps of one descent mostly share a patch
_PATCH_SHARES = 4  # a search may use one such share of the remaining patches


class Hardening:
    """`label_count` is the size of each search. Patches stay valid when the network is fitted again."""

    def __init__(
        self, oracle: Oracle, labeller: Labeller, learner: MarginLearner, label_count: int
    ) -> None:
        self._oracle, self._labeller, self._learner = oracle, labeller, learner
        self._label_count, self.patches = label_count, Patches(oracle.domain.variables)

    def add_counterexamples(self, band_width: float) -> bool:
        """If the edge has counterexamples, give the learner its lowest states and return True."""
        network, band_width = self._learner.predictor, self._limit_band_width(band_width)
        findings = self._search(network, band_width)
        if not (
            findings.margins < _COUNTEREXAMPLE_FRACTION * self._get_edge_margin(band_width)
        ).any():
            return False
        lowest = np.argsort(findings.margins, kind="stable")
        # Every other one, since neighbours in this order are mostly steps of one descent.
        rows = lowest[: int(2 * _LEARNED_FRACTION * self._label_count) : 2]
        self._learner.add(Samples(findings.states[rows], findings.margins[rows]))
        return True

    def reject_counterexamples(self, band_width: float) -> tuple[Predictor, float]:
        """Return the learner's network with patches, and the half-width of its rejection band."""
        network, known = self._learner.predictor, self._learner.samples
        band_width = self._limit_band_width(band_width)
        for _ in range(MAX_PATCH_ROUNDS):
            if self._labeller.remaining_budget < self._label_count:
                break
            findings = self._search(self.patches.apply(network), band_width)
            edge_margin = self._get_edge_margin(band_width)
            is_clean = findings.margins.min(initial=np.inf) > _CLEAN_FRACTION * edge_margin
            known = known.join(Samples(findings.states, findings.margins))
            # Errors too common for the remaining patches widen the band instead.
            errors = np.sort(edge_margin - findings.margins[np.isfinite(findings.margins)])
            local_count = _FINDINGS_PER_PATCH * (MAX_PATCHES - self.patches.count) // _PATCH_SHARES
            local_count = min(local_count, int(_MAX_LOCAL_FRACTION * len(errors)))
            common_error = errors[-1 - local_count] if len(errors) else 0
            growth = max(common_error / (1 - _COUNTEREXAMPLE_FRACTION) - edge_margin, 0)
            band_width, edge_margin = band_width * (1 + growth / edge_margin), edge_margin + growth
            is_counterexample = findings.margins + growth < _COUNTEREXAMPLE_FRACTION * edge_margin
            safe_states = known.states[known.margins > _SPARED_FACTOR * edge_margin]
            min_margin = _SPARED_FACTOR * edge_margin + errors.max(initial=0)
            safe_states = np.concatenate([safe_states, self._sample_clearly_safe(min_margin)])
            self.patches.add(*findings.take(is_counterexample), safe_states, edge_margin)
            if is_clean:
                break
        return self.patches.apply(network), band_width

    def _sample_clearly_safe(self, min_margin: float) -> Floats:
        """Return states with a predicted margin above `min_margin`, where a controller operates.

        In many dimensions the labelled states are too sparse to keep a patch local.
        """
        labeller = self._labeller
        states = move_to_limits(labeller.domain, labeller.sample_states(_POOL_SIZE), labeller.rng)
        logits = self._learner.predictor.compute_logits(states)
        return states[-logits * self._get_edge_margin(1) > min_margin]

    def _get_edge_margin(self, band_width: float) -> float:
        assert self._learner.predictor.margin_scale
        return band_width * self._learner.predictor.margin_scale

    def _limit_band_width(self, band_width: float) -> float:
        min_edge_margin = _MIN_EDGE_TOLERANCES * self._oracle.plan.tolerance
        return max(band_width, min_edge_margin / self._get_edge_margin(1))

    def _search(self, predictor: Predictor, band_width: float) -> Findings:
        findings = EdgeSearch(
            self._oracle, self._labeller, predictor, -band_width, self._learner.sort_by_variance
        ).run(self._label_count)
        log_message(
            f"Searched the edge of the safe verdicts: {np.count_nonzero(findings.margins <= 0):,} of "
            f"{len(findings.margins):,} states are unsafe, and the least margin is "
            f"{findings.margins.min(initial=np.inf):.3g}"
        )
        return findings
