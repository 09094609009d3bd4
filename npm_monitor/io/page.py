"""Render HTML templates. Every value is escaped, except the generated figures."""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING, Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_page(package: str, template: str, /, **values: Any) -> str:
    """Render a template in that package's `templates/`. It may extend `page.html`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("npm_monitor.io")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["image"] = _encode_data_url
    return environment.get_template(template).render(**values)


def escape_mathtext(text: str) -> str:
    """Escape user text so that matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")


def _encode_data_url(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=90, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
