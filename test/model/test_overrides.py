"""`load_model` with values for parameters and constants."""

import math

import pytest

from npm_monitor.errors import InputError
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.io.documents import Entry
from npm_monitor.model.file import load_model, parse_model

MODEL = """\
state: {x: {range: [0, length]}}
constants: {length: 2 * force, force: 3, knots: [0, 1]}
parameters: {mass: {default: 1, range: [1, 2]}, drag: {default: 0, range: [0, 1]}}
flow: {x: force / mass - drag}
unsafe: x <= 0
horizon: 1
"""


@pytest.fixture
def model_path(tmp_path):
    (path := tmp_path / "cart.yaml").write_text(MODEL)
    return path


def test_overrides_are_constants_in_the_model_and_in_its_document(model_path):
    loaded = load_model(model_path, {"mass": 2, "force": 5})
    for model in (loaded, parse_model(Entry(loaded.document, "bundle"))):
        assert list(model.parameters) == ["drag"]
        assert model.read["x"].high == 10
        assert create_scalar_evaluator(model.flow["x"])({"drag": 0.5}) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mas": 1}, "no parameter or constant 'mas'; did you mean 'mass'"),
        ({"x": 1}, "no parameter or constant 'x'"),
        ({"knots": 1}, "constants.knots: a list cannot be set"),
        ({"mass": math.nan}, "'mass' needs a finite value"),
    ],
)
def test_an_invalid_override_is_rejected(model_path, overrides, message):
    with pytest.raises(InputError, match=message):
        load_model(model_path, overrides)
