import pytest
from ruamel.yaml import YAML

from handmade import parse_model_text, write_faces_bundle

# The timeout is then 0.25 s, the actuation delay 0.05 s and the release delay 0.5 s.
CART = """
name: cart
state: {x: {range: [0, 2], unit: m}}
inputs: {u: [-0.4, 0.4]}
flow: {x: u}
unsafe: x >= 1
controllers: {baseline: {set: {u: -0.4}}}
takeover: {latency: 0.5, horizon: 0.5}
"""


@pytest.fixture
def cart(tmp_path):
    """Write a bundle that predicts unsafe for x above `limit`. The true boundary is 0.8."""

    def write_bundle(limit=0.8, text=CART):
        return write_faces_bundle(tmp_path / "bundle", parse_model_text(text), [[1, -limit]])

    write_bundle.text = CART
    return write_bundle


@pytest.fixture
def params(tmp_path):
    def write_params(**parameters):
        YAML().dump({"/**": {"ros__parameters": parameters}}, path := tmp_path / "params.yaml")
        return path

    return write_params


@pytest.fixture
def command(npm):
    """Run a command. Return its JSON, or its message where it is expected to exit with `code`."""

    def run_command(name, *arguments, code=0):
        oracle_options = ["--oracle", 0] * (name == "replay" and "--oracle" not in arguments)
        result = npm(name, *arguments, *oracle_options, "--json")
        assert result.code == code, result.err
        return result.err if code else result.json()

    return run_command
