import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npm_monitor.simplex.simplex import Simplex, step_simplex


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), max_size=30), st.integers(0, 4), st.booleans())
def test_the_advanced_controller_drives_only_after_a_run_of_safe_verdicts(
    verdicts, release_steps, latch
):
    scalar = batch = Simplex()
    is_advanced = is_latched = False
    for index, safe in enumerate(verdicts):
        scalar = step_simplex(scalar, safe, 0.1, 0.1 * release_steps, latch)
        batch = step_simplex(batch, np.array([safe, False]), 0.1, 0.1 * release_steps, latch)
        is_latched |= latch and is_advanced and not safe
        is_advanced = (
            index >= release_steps
            and all(verdicts[index - release_steps : index + 1])
            and not is_latched
        )
        assert scalar.advanced is is_advanced
        assert batch.advanced.tolist() == [is_advanced, False]
