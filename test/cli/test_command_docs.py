"""The command reference comes from the parsers. Run this file to regenerate it."""

import argparse

from npm_monitor.cli.main import build_parser
from paths import ROOT

PAGE = ROOT / "docs/commands.md"
MARKER = "<!-- commands -->\n"


def format_argument(action):
    value = action.metavar or "\\|".join(action.choices or [action.dest.upper()])
    value = "" if action.nargs == 0 else f"{value}…" if action.nargs in ("+", "*") else value
    return " ".join([*action.option_strings[:1], value]).strip()


def render_page():
    text = PAGE.read_text().partition(MARKER)[0] + MARKER
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        text += (
            f"\n## {name}\n\n{parser.description.strip()}\n\n| Argument | Meaning |\n|---|---|\n"
        )
        for action in parser._actions[1:]:
            text += f"| `{format_argument(action)}` | {(action.help or '') % vars(action)} |\n"
    return text


def test_the_command_reference_is_current():
    assert PAGE.read_text() == render_page(), f"run: PYTHONPATH=test python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(render_page())
