"""Random expressions in x and y, over every operation of the expression language."""

from npm_monitor.expressions.expressions import FUNCTIONS, create_call, create_name, create_number
from npm_monitor.expressions.simplification import simplify

ARITIES = (
    FUNCTIONS
    | dict.fromkeys("add sub mul div min max lt le eq ne and or".split(), 2)
    | {"neg": 1, "not": 1, "if": 3}
)


def create_expressions(op, count, rng):
    """Return expressions that apply `op`, half of them inside another operation."""
    expressions = []
    for index in range(count):
        node = create_call(op, *(_create_node(index % 3, rng) for _ in range(ARITIES[op])))
        if index % 2:
            node = create_call(rng.choice(["add", "mul", "min"]), node, _create_node(1, rng))
        expressions.append(node)
    return simplify(expressions)


def _create_node(depth, rng):
    if depth:
        op = str(rng.choice([*ARITIES, *["add", "mul"] * 5]))
        return create_call(op, *(_create_node(depth - 1, rng) for _ in range(ARITIES[op])))
    if rng.random() < 0.2:
        return create_number(rng.choice([-2, -1, -0.5, 0.5, 1, 2, 3]))
    return create_name(str(rng.choice(["x", "y"])))
