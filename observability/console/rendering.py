"""The templates, and what they may call. They build on the report's, which escape every value."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from urllib.parse import quote, urlencode

from jinja2 import PackageLoader
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.observability.console.names import called, labels, within
from backtrail.projections.report import text
from backtrail.projections.report.formats.as_html import environment
from backtrail.projections.run.blame import CUT_OFF
from backtrail.projections.run.state import child_id
from backtrail.projections.run.timeline import describe

STATIC = Path(__file__).parent / "static"
LITERAL = "="
"""Goes before an id that cannot stand alone in a path. In any other id it is percent-encoded."""
_SHORT = 90


def _segment(name: str) -> str:
    return LITERAL + name if name in ("", ".", "..") else quote(name, safe="")


def link(path: str, /, **query: object) -> str:
    """Return `path` with the query parameters that are not empty."""
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def run_link(run_id: str, /, **query: object) -> str:
    """Return the address of a run's page."""
    return link(f"/runs/{_segment(run_id)}", **query)


def _local(moment: datetime | float, zone: tzinfo | None) -> datetime:
    return moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, zone)


def _moment(moment: datetime | float, zone: tzinfo | None = None) -> str:
    local = _local(moment, zone)
    return f"{_when(local)} {_offset(local)}"


def _offset(moment: datetime) -> str:
    """Such as UTC+08:00. A zone's letters can mislead: CST is both Chicago and Shanghai."""
    return str(timezone(moment.utcoffset() or timedelta()))


def _as_json(value: Json) -> str:
    return to_json(value, indent=2).decode()


def _when(moment: datetime | float, zone: tzinfo | None = None) -> str:
    return f"{_local(moment, zone):%Y-%m-%d %H:%M:%S}"


def _span(seconds: float | None) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds and seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return text.duration(seconds and max(round(seconds, 5), 0))


def unpacked(value: Json) -> Json:
    """Parse long text that holds JSON, as many tools and servers answer."""
    if isinstance(value, str) and len(value) > _SHORT and value.startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(value, allow_inf_nan=False)
    return value


def in_brief(args: Json) -> str:
    """A call's arguments on one line, without JSON's punctuation."""
    if not isinstance(args, dict):
        return as_text(args)
    return ", ".join(f"{name}: {as_text(value)[:_SHORT]}" for name, value in args.items())


_templates = environment(PackageLoader(__package__))
_templates.filters |= {
    "dollars": text.dollars,
    "line": lambda value, limit=200: text.one_line(as_text(value), limit),
    "segment": _segment,
    "json": _as_json,
    "around_keys": re.compile(r'(?m)^( *"[^"\n]*":)').split,
    "unpacked": unpacked,
    "in_brief": in_brief,
    "when": _when,
    "moment": _moment,
    "offset": _offset,
    "within": within,
    "labels": labels,
    "called": called,
    "span": _span,
    "describe": describe,
}
_templates.globals |= {"link": link, "run_link": run_link, "child_id": child_id, "CUT_OFF": CUT_OFF}


def compile_templates() -> None:
    """Compile every template now, instead of on its first use."""
    for pages in (_templates, environment()):
        for name in pages.list_templates():
            pages.get_template(name)


def page(request: Request, template: str, /, **values: object) -> HTMLResponse:
    """Render a template as a response."""
    metadata = request.query_params.getlist("metadata")
    shared = {
        "path": request.scope["path"],
        "query": dict(request.query_params) | ({"metadata": metadata} if metadata else {}),
        "caller": getattr(request.state, "caller", None),
        "version": getattr(request.state, "version", None),
        "banner": getattr(request.state, "banner", ()),
    }
    return HTMLResponse(_templates.get_template(template).render(shared | values))


def download(content: bytes, name: str, kind: str = "application/octet-stream") -> Response:
    """Return a response that the browser saves as a file."""
    named = f'filename="{name}"' if name.isascii() else f"filename*=utf-8''{quote(name)}"
    return Response(content, 200, {"content-disposition": f"attachment; {named}"}, kind)
