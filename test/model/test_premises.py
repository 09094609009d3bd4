import pytest

from handmade import parse_model_text
from npm_monitor.errors import InputError
from npm_monitor.model.file import load_model
from npm_monitor.model.premises import check_takeover_premises


def build_model(hidden="start: 0", flow="x: u + h, h: u - h", baseline="set: {u: -x}", extra=""):
    return parse_model_text(f"""
    state: {{x: {{range: [-1, 1]}}, h: {{{hidden}}}}}
    inputs: {{u: [-1, 1]}}
    flow: {{{flow}}}
    unsafe: x >= 1
    controllers: {{baseline: {{{baseline}}}}}
    takeover: {{latency: 0.1, horizon: 1}}
    {extra}
    """)


SINGLE_START = r"state\.h: .* assume that it is 0.*start: \[low, high\].*reset: true"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, SINGLE_START),
        ({"flow": "x: u + h, h: 0", "extra": "jumps: [{when: x <= 0, set: {h: 1}}]"}, SINGLE_START),
        ({"flow": "x: u, h: 1", "extra": "jumps: [{when: h >= 1, set: {x: 2}}]"}, SINGLE_START),
        ({"flow": "x: u, h: 1", "baseline": "set: {u: -h}, feedback: true_state"}, SINGLE_START),
        (
            {"hidden": "start: [-1, 1]", "baseline": "set: {u: -h}"},
            "baseline: it reads 'h', which is hidden.*feedback: true_state",
        ),
        (
            {
                "hidden": "start: 0, reset: true",
                "flow": "x: u, h: 1",
                "baseline": "set: {u: -(h < 1)}, feedback: true_state",
            },
            "baseline: it reads 'h', which has 'reset: true'",
        ),
    ],
)
def test_a_violated_premise_is_refused_with_its_remedy(options, message):
    with pytest.raises(InputError, match=message):
        check_takeover_premises(build_model(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": "start: [-1, 1]"},
        {"hidden": "start: 0, reset: true"},
        {"flow": "x: u + h, h: 0"},
        {"flow": "x: u, h: x"},
        {"hidden": "start: [-1, 1]", "baseline": "set: {u: -h}, feedback: true_state"},
    ],
)
def test_a_hidden_variable_that_the_question_covers_is_accepted(options):
    check_takeover_premises(build_model(**options))


def test_a_clock_that_only_the_advanced_controller_reads_is_accepted():
    check_takeover_premises(load_model("braking_cart"))
