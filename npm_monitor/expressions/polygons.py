"""Validate a simple polygon and decompose it into convex parts, with exact predicates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations

from npm_monitor.errors import InputError

Point = tuple[float, float]
Edge = tuple[Point, Point]

MAX_VERTICES = 64
_MAX_COORDINATE = 1e100  # squared distances must not overflow
_ROUNDING_ERROR = 1e-15  # bounds the relative error of a product of two differences


def list_edges(vertices: Sequence[Point]) -> list[Edge]:
    return list(zip(vertices, [*vertices[1:], *vertices[:1]], strict=True))


def normalize_polygon(points: Sequence[Point]) -> list[Point]:
    """Return the vertices counterclockwise, without repeats. Raise unless the polygon is simple."""
    vertices = [start for start, end in list_edges(points) if start != end]
    if not 3 <= len(vertices) <= MAX_VERTICES:
        raise InputError(f"expected 3 to {MAX_VERTICES} distinct vertices, not {len(vertices)}")
    if max(abs(coordinate) for vertex in vertices for coordinate in vertex) > _MAX_COORDINATE:
        raise InputError(f"a coordinate's magnitude exceeds {_MAX_COORDINATE:g}")
    for (i, first), (j, second) in combinations(enumerate(list_edges(vertices)), 2):
        if 1 < j - i < len(vertices) - 1 and _edges_intersect(first, second):
            raise InputError(
                f"the edge from {first[0]} to {first[1]} intersects the edge from {second[0]} to "
                f"{second[1]}; list the vertices in order along the boundary"
            )
    # The lexicographic minimum is a convex vertex, so its turn is the polygon's orientation.
    if not (orientation := _compute_turn(vertices, vertices.index(min(vertices)))):
        raise InputError("the vertices are collinear, so the polygon has no area")
    return vertices[::orientation]


def decompose_polygon(vertices: list[Point]) -> list[list[Point]]:
    """Split a counterclockwise simple polygon along diagonals, until each part is convex."""
    for index in range(len(vertices)):
        if _compute_turn(vertices, index) < 0:
            rotated = vertices[index:] + vertices[:index]
            end = _find_diagonal(rotated)
            first, second = rotated[: end + 1], [*rotated[end:], rotated[0]]
            return decompose_polygon(first) + decompose_polygon(second)
    return [vertices]


def _find_diagonal(vertices: list[Point]) -> int:
    """Return the index at which a diagonal from the reflex vertex at index 0 ends."""
    origin, edges = vertices[0], list_edges(vertices)
    candidates = []
    for index, vertex in enumerate(vertices[2:-1], start=2):
        sides = [_compute_orientation(*edge, vertex) for edge in (edges[-1], edges[0])]
        if max(sides) > 0:  # it leaves the origin into the interior
            # Prefer one that makes both angles at the origin convex, then the shortest.
            candidates.append((min(sides) < 0, math.dist(origin, vertex), index))
    for *_, index in sorted(candidates):
        diagonal = origin, vertices[index]
        other_edges = (edge for edge in edges if not set(edge) & set(diagonal))
        if not any(_edges_intersect(diagonal, edge) for edge in other_edges):
            return index
    raise AssertionError("each reflex vertex of a simple polygon has a diagonal")


def _compute_turn(vertices: Sequence[Point], index: int) -> int:
    following = vertices[(index + 1) % len(vertices)]
    return _compute_orientation(vertices[index - 1], vertices[index], following)


def _compute_orientation(start: Point, end: Point, point: Point) -> int:
    """Return 1 if `point` is left of the line from `start` to `end`, -1 if right, and 0 if on it."""
    left = (end[0] - start[0]) * (point[1] - start[1])
    right = (end[1] - start[1]) * (point[0] - start[0])
    if abs(left - right) > _ROUNDING_ERROR * (abs(left) + abs(right)):
        return 1 if left > right else -1
    start_x, start_y, end_x, end_y, x, y = map(Fraction, (*start, *end, *point))
    determinant = (end_x - start_x) * (y - start_y) - (end_y - start_y) * (x - start_x)
    return (determinant > 0) - (determinant < 0)


def _edges_intersect(first: Edge, second: Edge) -> bool:
    """Return whether two closed segments have a point in common."""
    if max(first) < min(second) or max(second) < min(first):  # decides the collinear case
        return False
    return all(
        _compute_orientation(*edge, other[0]) * _compute_orientation(*edge, other[1]) <= 0
        for edge, other in ((first, second), (second, first))
    )
