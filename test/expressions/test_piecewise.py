"""`interp` and `polygon_distance`, against numpy and a naive distance."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from npm_monitor.errors import InputError
from npm_monitor.expressions.evaluation import create_array_evaluator, create_scalar_evaluator
from npm_monitor.expressions.expressions import create_name, parse, walk
from npm_monitor.expressions.resolution import resolve
from npm_monitor.io.documents import Entry, parse_yaml
from npm_monitor.model.file import parse_model
from npm_monitor.settings.field_expressions import parse_field_expression
from npm_monitor.stl.parser import parse_formula

CONTINUOUS_OPERATIONS = {"number", "name", "add", "sub", "mul", "min", "max", "abs", "sqrt"}
SQUARE = [[-1, -1], [1, -1], [1, 1], [-1, 1]]
SPIRAL = [[0, 0], [5, 0], [5, 5], [1, 5], [1, 2], [3, 2], [3, 3], [2, 3], [2, 4], [4, 4], [4, 1]]
COMB = [[0, 0], [5, 0], *([x, y] for x in range(5, 0, -1) for y in ((1, 3), (3, 1))[x % 2 == 0])]
MODEL = """\
state: {x: {range: [-5, 5]}, y: {range: [-5, 5]}}
constants:
  footprint: [[half, half], [-half, half], [-half, -half], [half, -half]]
  knots: [0, 2 * half]
  speeds: [3, 1]
  half: 0.5
  mean_speed: interp(half, knots, speeds)
flow: {x: "interp(y, knots, speeds)", y: mean_speed}
unsafe: polygon_distance(x, y, footprint) <= 0
horizon: 1
"""
PROPERTY_SETTINGS = settings(max_examples=150, derandomize=True, deadline=None)


def build_expression(text):
    return resolve(parse(text), {name: create_name(name) for name in "xy"})


def count_switches(node):
    return sum(member.op in ("min", "max") for member in walk(node))


def compute_reference_distance(points, vertices):
    """Return the nearest edge's distance, negated where the winding number is not 0."""
    z, starts = (np.asarray(pairs, float) @ [1, 1j] for pairs in (points, vertices))
    offsets, edges = z[:, None] - starts, np.roll(starts, -1) - starts
    distances = np.abs(offsets - (offsets / edges).real.clip(0, 1) * edges).min(axis=1)
    winding_angles = np.angle((offsets - edges) * offsets.conj()).sum(axis=1)
    return np.where(np.abs(winding_angles) > math.pi, -distances, distances)


def assert_polygon_distance(vertices):
    node = build_expression(f"polygon_distance(x, y, {vertices})")
    assert {member.op for member in walk(node)} <= CONTINUOUS_OPERATIONS
    corners = np.array(vertices, float)
    midpoints = ((corners[:, None] + corners) / 2).reshape(-1, 2)  # of every edge and diagonal
    low, high, size = corners.min(axis=0), corners.max(axis=0), np.ptp(corners, axis=0).max()
    samples = np.random.default_rng(0).uniform(low - size / 4, high + size / 4, (500, 2))
    points = np.r_[midpoints, samples]
    actual = create_array_evaluator(node)({"x": points[:, 0], "y": points[:, 1]})
    expected = compute_reference_distance(points, vertices)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 * size)


@PROPERTY_SETTINGS
@given(
    st.dictionaries(
        st.integers(-10_000, 10_000).map(lambda value: value / 100),
        st.integers(-2, 2) | st.floats(-100, 100),
        min_size=1,
        max_size=20,
    ),
    st.booleans(),
)
def test_interp_matches_numpy(table, is_monotone):
    knots = sorted(table)
    values = sorted(table.values()) if is_monotone else [table[knot] for knot in knots]
    node = build_expression(f"interp(x, {knots}, {values})")
    assert {member.op for member in walk(node)} <= CONTINUOUS_OPERATIONS
    x = np.r_[knots, np.add(knots, 0.004), np.linspace(-110, 110, 200), 1e300, np.inf, -np.inf]
    evaluate = create_array_evaluator(node)
    np.testing.assert_allclose(evaluate({"x": x}), np.interp(x, knots, values), rtol=0, atol=1e-11)
    assert np.isnan(evaluate({"x": math.nan}))


@PROPERTY_SETTINGS
@given(st.lists(st.floats(0, 100), max_size=10))
def test_interp_is_exactly_zero_beyond_an_end_at_zero_and_never_changes_sign(inner_values):
    values = [0, *inner_values, 0]
    knots = [0.3 * index for index in range(len(values))]
    x = np.r_[-0.01, knots[-1] + 0.01, knots]
    actual = create_array_evaluator(build_expression(f"interp(x, {knots}, {values})"))({"x": x})
    assert actual[:2].tolist() == [0, 0] and actual.min() >= 0


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 1, 4, 9, 16], 5), ([0, 0.1, 0.2, 0.3, 0.4], 2)]
)
def test_a_convex_table_has_one_switch_for_each_change_of_slope(values, expected):
    assert count_switches(build_expression(f"interp(x, [0, 1, 2, 3, 4], {values})")) == expected


@pytest.mark.parametrize(
    "vertices",
    [SQUARE, [[0, 0], [1, 0], [2, 0], [1, 3]], [*SPIRAL, [0, 1]], [*COMB, [0, 3]]],
    ids=["square", "collinear", "spiral", "comb"],
)
def test_polygon_distance_is_independent_of_orientation_and_first_vertex(vertices):
    for index in range(len(vertices)):
        for step in (1, -1):
            assert_polygon_distance((vertices[index:] + vertices[:index])[::step])


@PROPERTY_SETTINGS
@given(st.integers(0, 10**6), st.integers(3, 24), st.sampled_from([1e-3, 1, 1e4]))
def test_polygon_distance_matches_the_reference_on_random_polygons(seed, vertex_count, scale):
    points = np.random.default_rng(seed).uniform(-1, 1, (vertex_count, 2)) * scale
    # A tour that no 2-opt move shortens has no crossing, so it is a simple polygon.
    tour, previous_tour = points.tolist(), None
    while tour != previous_tour:
        previous_tour = list(tour)
        for i, j in zip(*np.triu_indices(vertex_count, 2), strict=True):
            a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
            if math.dist(a, c) + math.dist(b, d) < (math.dist(a, b) + math.dist(c, d)) * 0.999999:
                tour[i:j] = tour[i:j][::-1]
    assert_polygon_distance(tour)


@PROPERTY_SETTINGS
@given(
    st.sets(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=4, max_size=25),
    st.sampled_from([1, 0.1]),
)
def test_polygon_distance_matches_the_reference_with_collinear_vertices(points, scale):
    # Sorted by their angle around a point off the grid, the vertices form a star-shaped polygon.
    polar = sorted((math.atan2(y - 0.013, x - 0.0071), x, y) for x, y in points)
    assume(np.diff([*(angle for angle, _, _ in polar), polar[0][0] + math.tau]).max() < 3)
    assert_polygon_distance([[x * scale, y * scale] for _, x, y in polar])


def test_polygon_distance_accepts_a_closed_ring_and_propagates_nan():
    node = build_expression(f"polygon_distance(x, y, {[*SQUARE, SQUARE[0]]})")
    actual = create_array_evaluator(node)(
        {"x": np.array([0, 1, 4, np.nan, 0]), "y": np.array([0, 0.3, 5, 0, np.nan])}
    )
    np.testing.assert_array_equal(actual, [-1, 0, 5, np.nan, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("interp(x, [0, 2, 1], [0, 1, 2])", "interp: .* increase strictly, but 1 follows 2"),
        ("interp(x, [0, 0], [0, 1])", "increase strictly"),
        ("interp(x, [0, 1], [0, 1, 2])", "2 knots and 3 values"),
        ("interp(x, [], [])", "1 to 256 knots, not 0"),
        (f"interp(x, {list(range(257))}, {list(range(257))})", "1 to 256 knots, not 257"),
        ("interp(x, [0, y], [0, 1])", "knots must be constant, but they depend on 'y'"),
        ("interp(x, [0, 1], [0, 1 / 0])", "values must be finite, not inf"),
        ("interp(x, [0, 1e-300], [0, 1e300])", "slope .* overflows"),
        ("interp(x, 1, [0])", "knots as a list of numbers"),
        ("interp(x, [[0]], [0])", "knots as a list of numbers"),
        ("interp(x, [0, 1])", "takes 3 argument"),
        ("interp([0], [0], [0])", "not allowed"),
        ("x + [1]", "not allowed"),
        ("polygon_distance(x, y, [0, 1, 2])", "list of points"),
        ("polygon_distance(x, y, [[0, 0], [1, 0], [0, 0]])", "3 to 64 distinct vertices, not 2"),
        (f"polygon_distance(x, y, {[[i, i * i] for i in range(65)]})", "vertices, not 65"),
        ("polygon_distance(x, y, [[0, 0], [1, 1], [2, 2]])", "no area"),
        ("polygon_distance(x, y, [[0, 0], [1, 1], [1, 0], [0, 1]])", "intersects the edge"),
        ("polygon_distance(x, y, [[0, 0], [2, 0], [1, 0], [1, 1]])", "intersects the edge"),
        ("polygon_distance(x, y, [[0, 0], [1e200, 0], [1, 1]])", "magnitude exceeds"),
    ],
    ids=lambda text: text[:50],
)
def test_an_invalid_call_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        build_expression(text)


def test_a_model_names_lists_under_constants_in_any_order():
    model, state = parse_model(parse_yaml(MODEL, "model.yaml")), {"x": 0.6, "y": 0.25}
    assert [create_scalar_evaluator(model.flow[name])(state) for name in "xy"] == [2.5, 2]
    assert [create_scalar_evaluator(model.unsafe)(state | {"x": x}) for x in (0.4, 0.6)] == [1, 0]
    for text in ("interp(y, knots, speeds) > 2.4", "interp(y, [0, 1], [0, 4]) > 0.9"):
        assert create_scalar_evaluator(parse_formula(text, model.scope).condition)(state) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y: mean_speed", "y: speeds", "flow.y: 'speeds' is a list, not a number"),
        ("y: mean_speed", "y: 2 * speeds", "flow.y: 'speeds' is a list, not a number"),
        ("interp(y,", "interp(knots,", "flow.x: 'knots' is a list"),
        ("horizon: 1", "horizon: knots", "horizon: 'knots' is a list"),
        ("[3, 1]", "[3, [[1]]]", r"constants.speeds\[1\]\[0\]: expected a number"),
        ("[3, 1]", "[3, x]", r"constants.speeds\[1\]: unknown name 'x'"),
        ("[3, 1]", "[3, mean_speed]", "defined by each other"),
    ],
)
def test_a_misused_list_is_rejected_with_its_key(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_model(parse_yaml(MODEL.replace(old, new), "model.yaml"))


def test_a_binding_interpolates_a_field():
    node = parse_field_expression(Entry("interp(data, [0, 10], [0, pi])", "params.yaml"))
    assert create_scalar_evaluator(node)({"data": 5.0}) == pytest.approx(math.pi / 2)
    for knot in ("header.stamp", "'text'", "yaw(1)"):
        with pytest.raises(InputError, match=r"params\.yaml: interp: the knots must be constant"):
            parse_field_expression(Entry(f"interp(data, [{knot}], [0])", "params.yaml"))
