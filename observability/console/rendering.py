"""Templates and what they may call. Every value is escaped, and none is ever taken as markup.

Control characters are spelled out too, except behind `| e`, which is for the values of forms.
"""

import re
from datetime import datetime, tzinfo
from pathlib import Path
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, PrefixLoader, StrictUndefined
from jinja2.loaders import ChoiceLoader
from markupsafe import Markup
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.projections.report import formats, text, wording
from backtrail.projections.report.formats import tables
from backtrail.projections.state import child_id
from backtrail.projections.timeline import describe

STATIC = Path(__file__).parent / "static"
LITERAL = "="
"""Goes before an id that cannot stand alone in a path. In any other id it is percent-encoded."""


def segment(name: str) -> str:
    return LITERAL + name if name in ("", ".", "..") else quote(name, safe="")


def link(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def run_link(run_id: str, /, **query: object) -> str:
    return link(f"/runs/{segment(run_id)}", **query)


def as_json(value: Json) -> str:
    return to_json(value, indent=2).decode()


def pretty(value: Json) -> str:
    return value if isinstance(value, str) else as_json(value)


def when(moment: datetime | float, zone: tzinfo | None = None) -> str:
    local = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, zone)
    return f"{local:%Y-%m-%d %H:%M:%S}"


def span(seconds: float | None) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds and seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return text.duration(seconds and max(round(seconds, 5), 0))


def _shown(value: object) -> object:
    if isinstance(value, float):
        return round(value, 1)  # a coordinate
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return text.visible(str(value)) if is_plain else value


_OWN = PackageLoader(__package__)
_templates = Environment(
    loader=ChoiceLoader([_OWN, PrefixLoader({"report": PackageLoader(formats.__name__)})]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_shown,
    auto_reload=False,
)
_templates.filters |= {
    "percent": text.percent,
    "plural": text.plural,
    "dollars": text.dollars,
    "line": lambda value, limit=200: text.one_line(as_text(value), limit),
    "number": "{:,}".format,
    "segment": segment,
    "around_modes": re.compile(r"(FM-[0-9a-f]{8})\b").split,
    "json": as_json,
    "pretty": pretty,
    "when": when,
    "span": span,
    "describe": describe,
}
_templates.globals |= {
    "wording": wording,
    "tables": tables,
    "link": link,
    "run_link": run_link,
    "child_id": child_id,
}


def compile_templates() -> None:
    for name in _OWN.list_templates():
        _templates.get_template(name)


def page(request: Request, template: str, **values: object) -> HTMLResponse:
    shared = {
        "path": request.scope["path"],
        "query": dict(request.query_params),
        "version": getattr(request.state, "version", None),
    }
    return HTMLResponse(_templates.get_template(template).render(shared | values))


def download(content: str | bytes, name: str, kind: str = "application/octet-stream") -> Response:
    return Response(content, 200, {"content-disposition": f'attachment; filename="{name}"'}, kind)
