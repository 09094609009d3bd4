import pytest

from npm_monitor.errors import InputError
from npm_monitor.expressions.evaluation import create_scalar_evaluator
from npm_monitor.io.documents import parse_yaml
from npm_monitor.model.file import load_model

CART = """\
state:
  x: {range: [0, 5]}
  v: {range: [-2, 2]}
inputs: {a: [-2, 1]}
flow: {x: -v, v: a}
unsafe: x <= 0
horizon: 1
"""


def load_model_text(tmp_path, text):
    (path := tmp_path / "cart.yaml").write_text(text)
    return load_model(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizn", "unknown key 'horizn'; did you mean 'horizon'"),
        ("horizon: 1", "", "horizon: missing"),
        ("horizon: 1", "horizon: 0", "horizon: must be above 0"),
        ("horizon: 1", "horizon: .nan", "horizon: expected a finite number"),
        ("horizon: 1", "horizon: 1\nhorizon: 2", "line 8.*duplicate key"),
        ("horizon: 1", "takeover: {latency: 0.1, horizon: 1}", "controllers.baseline: missing"),
        ("horizon: 1", "horizon: 1\ndefine: {p: q, q: p}", "defined by each other"),
        ("horizon: 1", "horizon: 1\nconstants: {v: 1}", "also declared in 'state'"),
        (
            "horizon: 1",
            "horizon: 1\njumps: [{when: x == 0, set: {v: 0}}]",
            r"jumps\[0\].when.*<= or >=",
        ),
        (
            "horizon: 1",
            "horizon: 1\ncontrollers: {advanced: {set: {}}}",
            "no value for the input 'a'",
        ),
        ("horizon: 1", "horizon: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("x: -v, ", "", "flow: no derivative for 'x'"),
        ("x: -v", "x: -vv", "flow.x: unknown name 'vv'"),
        ("x: -v", "x: max(v, 0)", "quote it"),
        ("[0, 5]", "[5, 0]", r"state.x.range: low must come first"),
        ("[0, 5]", "[0, 5], saturate: top", "state.x.saturate: unknown value 'top'"),
        ("[0, 5]", "[1e9, 1.0000001e9]", "float32"),
        ("x <= 0", "x - 1", "unsafe: expected a condition"),
        ("x <= 0", "a <= 0", "cannot depend on 'a'"),
        ("  v:", "\tv:", "not tabs"),
    ],
)
def test_a_error_is_rejected_with_its_location(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"cart.yaml.*{message}"):
        load_model_text(tmp_path, CART.replace(old, new))


def test_yaml_is_version_1_2_and_definitions_come_in_any_order(tmp_path):
    extra = "constants: {on: 2 * no, no: 1e-3}\ndefine: {drag: on * speed, speed: v}\n"
    model = load_model_text(tmp_path, CART.replace("v: a", "v: a - drag") + extra)
    assert create_scalar_evaluator(model.flow["v"])({"a": 1.0, "v": 2.0}) == 0.996


def test_a_linear_flow_comes_from_a_matrix_file(tmp_path):
    (tmp_path / "m.csv").write_text("0,-1,0\n0,-0.5,1\n")
    model = load_model_text(
        tmp_path, CART.replace("flow: {x: -v, v: a}", "linear: {matrix: m.csv}\nflow: {v: 10}")
    )
    assert create_scalar_evaluator(model.flow["v"])({"a": 1.0, "v": 4.0}) == 9
    assert model.document["linear"]["matrix"] == [[0, -1, 0], [0, -0.5, 1]]


def test_aliases_cannot_make_a_huge_document():
    lines = ["a0: &a0 [1]", *(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]" for i in range(1, 60))]
    with pytest.raises(InputError, match="more than"):
        parse_yaml("\n".join(lines), "bomb.yaml")
