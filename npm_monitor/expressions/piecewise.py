"""`interp` and `polygon_distance`, written with arithmetic, min, max, abs and sqrt.

Both are continuous: they contain no comparison, no `if` and no division.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from npm_monitor.errors import InputError
from npm_monitor.expressions.expressions import Node, clip, create_call, fold_nodes
from npm_monitor.expressions.polygons import Point, decompose_polygon, list_edges, normalize_polygon

MAX_KNOTS = 256
_SLOPE_TOLERANCE = 1e-13  # relative; a smaller change of slope is a rounding error


class _Segment(NamedTuple):
    start_x: float
    start_y: float
    end_y: float
    slope: float


def build_interpolation(x: Node, knots: Sequence[float], values: Sequence[float]) -> Node:
    """Return numpy.interp(x, knots, values).

    It is a sum of monotone sections, so interval bounds of a monotone table are exact. There is one
    min or max for each knot, and a second where two sections meet.
    """
    sections = _group_segments(_create_segments(knots, values))
    if not sections:
        return clip(x, values[0], values[0])  # constant, except that NaN propagates
    result = _build_section(x, sections[0])
    for section in sections[1:]:
        # In this order, rounding keeps a value of 0 exact, and never changes a sign.
        result = (result - section[0].start_y) + _build_section(x, section)
    return result


def _create_segments(knots: Sequence[float], values: Sequence[float]) -> list[_Segment]:
    if len(knots) != len(values):
        raise InputError(
            f"the lists must have equal lengths, but there are {len(knots)} knots "
            f"and {len(values)} values"
        )
    if not 1 <= len(knots) <= MAX_KNOTS:
        raise InputError(f"expected 1 to {MAX_KNOTS} knots, not {len(knots)}")
    segments: list[_Segment] = []
    for (start_x, start_y), (end_x, end_y) in pairwise(zip(knots, values, strict=True)):
        if end_x <= start_x:
            raise InputError(f"the knots must increase strictly, but {end_x:g} follows {start_x:g}")
        if not math.isfinite(slope := (end_y - start_y) / (end_x - start_x)):
            raise InputError(f"the slope between the knots {start_x:g} and {end_x:g} overflows")
        # Collinear segments are merged, since a tie between two lines would be a permanent event.
        if segments and math.isclose(slope, segments[-1].slope, rel_tol=_SLOPE_TOLERANCE):
            segments[-1] = segments[-1]._replace(end_y=end_y)
        else:
            segments.append(_Segment(start_x, start_y, end_y, slope))
    return segments


def _group_segments(segments: Sequence[_Segment]) -> list[list[_Segment]]:
    """Return sections that are strictly monotone, and convex or concave. Flat ones are omitted."""
    sections: list[list[_Segment]] = [[]]
    for segment in segments:
        slopes = [member.slope for member in (*sections[-1], segment)]
        is_monotone = min(slopes) > 0 or max(slopes) < 0
        if not (is_monotone and sorted(slopes) in (slopes, slopes[::-1])):
            sections.append([])
        if segment.slope:
            sections[-1].append(segment)
    return [section for section in sections if section]


def _build_section(x: Node, section: Sequence[_Segment]) -> Node:
    """Return the section's value: the envelope of its lines, constant beyond its ends."""
    first, last = section[0], section[-1]
    lines = ((x - segment.start_x) * segment.slope + segment.start_y for segment in section)
    envelope = fold_nodes("max" if first.slope < last.slope else "min", lines)
    return clip(envelope, *sorted((first.start_y, last.end_y)))


def build_polygon_distance(x: Node, y: Node, points: Sequence[Point]) -> Node:
    """Return the distance from (x, y) to the boundary of a simple polygon, negative inside."""

    @cache
    def build_edge_terms(start: Point, end: Point) -> tuple[Node, Node]:
        """Return the offset to the right of the edge's line, and the squared distance to the edge."""
        length = math.dist(start, end)
        cosine, sine = (end[0] - start[0]) / length, (end[1] - start[1]) / length
        relative = x - (start[0] + end[0]) / 2, y - (start[1] + end[1]) / 2
        normal, tangential = _project(relative, (sine, -cosine)), _project(relative, (cosine, sine))
        overshoot = create_call("max", create_call("abs", tangential) - length / 2, 0)
        return normal, normal * normal + overshoot * overshoot

    def build_boundary_distance(polygon: Sequence[Point]) -> Node:
        squares = (build_edge_terms(*edge)[1] for edge in list_edges(polygon))
        return create_call("sqrt", fold_nodes("min", squares))

    def build_interior_distance(convex_polygon: Sequence[Point]) -> Node:
        """Return the negated boundary distance inside the polygon, and 0 outside."""
        offsets = (build_edge_terms(*edge)[0] for edge in list_edges(convex_polygon))
        return create_call("min", fold_nodes("max", offsets), 0)

    vertices = normalize_polygon(points)
    parts = decompose_polygon(vertices)
    if len(parts) == 1:
        return build_boundary_distance(vertices) + build_interior_distance(vertices) * 2
    # The distance to the nearest part is the boundary distance outside the polygon, and 0 inside.
    part_distances = (build_boundary_distance(p) + build_interior_distance(p) for p in parts)
    return fold_nodes("min", part_distances) * 2 - build_boundary_distance(vertices)


def _project(vector: tuple[Node, Node], direction: Point) -> Node:
    terms = zip(vector, direction, strict=True)
    return fold_nodes("add", (component * weight for component, weight in terms if weight))
