"""Generated expressions, model files and manifests end in a result or a message, and nothing else."""

import contextlib
import json
import os
import shutil

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npm_monitor import InputError, Monitor
from npm_monitor.expressions.evaluation import create_array_evaluator, create_scalar_evaluator
from npm_monitor.io.documents import Entry, parse_yaml
from npm_monitor.io.files import find_bundle, find_model
from npm_monitor.model.file import parse_model
from npm_monitor.monitor.bundle import _compute_checksum, read_bundle
from npm_monitor.monitor.summary import describe_manifest

EXAMPLE_COUNT = int(os.environ.get("EXAMPLES", 150))  # raise it to search for longer
deterministic = settings(derandomize=True, deadline=None, max_examples=EXAMPLE_COUNT)
TOKENS = [
    *"x v x 0 1 -1 1e308 9**9 .5 1j 0x1 '' None pi ( ( ) ) [ ] , . : + - * / ** % // @ ~ ^".split(),
    *"< <= == != and or not if else lambda for in := min( clip( sqrt( exp( floor( wrap(".split(),
    *("__import__('os')", "\0", "\n", "é", "f'{x}'", "*x"),
]
token_sequences = st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join)
arbitrary_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | token_sequences,
    lambda child: (
        st.lists(child, max_size=3)
        | st.dictionaries(st.sampled_from(["x", "range", "set", "when", "1"]), child, max_size=3)
    ),
    max_leaves=5,
)


def mutate_document(container, data):
    """Replace one value, at any depth of a document, with an arbitrary one."""
    while True:
        keys = list(container) if isinstance(container, dict) else range(len(container))
        child = container[key := data.draw(st.sampled_from(keys))]
        if not (child and isinstance(child, dict | list)) or data.draw(st.integers(0, 3)) == 0:
            container[key] = data.draw(arbitrary_values)
            return
        container = child


@deterministic
@given(token_sequences, st.floats())
def test_any_text_is_rejected_or_has_one_value(text, x):
    document = {"state": {"x": {"range": [0, 1]}}, "flow": {"x": text}, "unsafe": "x < 0"}
    with contextlib.suppress(InputError):
        node = parse_model(Entry(document | {"horizon": 1}, "model")).flow["x"]
        array_result = create_array_evaluator(node)({"x": np.array([x])})
        np.testing.assert_allclose(
            array_result, create_scalar_evaluator(node)({"x": x}), rtol=1e-12
        )


@deterministic
@given(st.sampled_from(["water_tank", "cruise_control", "braking_cart"]), st.data())
def test_any_value_anywhere_gives_a_model_or_a_message(name, data):
    document = parse_yaml(find_model(name).read_text(), name).value
    mutate_document(document, data)
    with contextlib.suppress(InputError):
        assert parse_model(Entry(document, name)).read


@deterministic
@given(st.data())
def test_a_changed_manifest_is_rejected_and_a_forged_one_crashes_nothing(tmp_path_factory, data):
    directory = tmp_path_factory.getbasetemp() / "forged"
    shutil.copytree(find_bundle("water_tank"), directory, dirs_exist_ok=True)
    path = directory / "manifest.json"
    document = json.loads(path.read_text())
    mutate_document(document, data)
    path.write_text(json.dumps(document))
    with contextlib.suppress(InputError):
        assert read_bundle(directory).manifest == read_bundle("water_tank").manifest

    del document["sha256"]
    path.write_text(json.dumps(document | {"sha256": _compute_checksum(document)}))
    with contextlib.suppress(InputError):
        monitor = Monitor.load(directory)
        assert describe_manifest(monitor.bundle.manifest)
        assert not monitor.check([4.501, 5, 5]).safe
        assert not monitor.check_many([[4.501, 5, 5]]).safe[0]
