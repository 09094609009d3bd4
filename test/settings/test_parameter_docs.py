"""The docs' parameter tables come from the declarations. Run this file to regenerate them."""

import re

import pytest

from npm_monitor.settings.parameters import ACTION, BINDING, NODES
from paths import ROOT

DOCS = ROOT / "docs"
TABLES = {"nodes.md": {**NODES, "action": ACTION}, "bindings.md": {"binding": BINDING}}


def format_row(name, parameter):
    kind, default = parameter.kind, parameter.default
    if kind == "number":
        kind = f"{parameter.low:.10g} to {parameter.high:.10g}"
    if isinstance(default, tuple):
        default = f"[{', '.join(default)}]"
    default_text = "" if default is None else f"`{str(default).lower()}`"
    return f"| `{name}` | {kind} | {default_text} | {parameter.description} |\n"


def render_page(page):
    text = (DOCS / page).read_text()
    for title, declared in TABLES[page].items():
        marker = f"<!-- parameters: {title} -->\n"
        table = "| Key | Value | Default | Meaning |\n|---|---|---|---|\n"
        table += "".join(format_row(name, parameter) for name, parameter in declared.items())
        before, after = text.split(marker)
        text = before + marker + table + re.sub(r"\A(\|.*\n)*", "", after)
    return text


@pytest.mark.parametrize("page", TABLES)
def test_the_parameter_tables_are_current(page):
    assert (DOCS / page).read_text() == render_page(page), f"run: PYTHONPATH=test python {__file__}"


if __name__ == "__main__":
    for page in TABLES:
        (DOCS / page).write_text(render_page(page))
