"""One self-contained page, with no script, for a projector or a printer."""

import re
from functools import cache

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from backtrail.projections.report import text, wording
from backtrail.projections.report.formats import insights, tables
from backtrail.projections.report.model import Report


def render(report: Report, commands: bool) -> str:
    """Return the report as an HTML page."""
    return environment().get_template("report.html").render(report=report, commands=commands)


@cache
def environment(*more: BaseLoader) -> Environment:
    """Return the Jinja environment for the report's templates and those of `more` loaders.

    Every value is escaped. Control characters are spelled out too, except behind `| e`.
    """
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(__package__), *more]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
        auto_reload=False,
    )
    pages.filters |= {
        "percent": text.percent,
        "plural": text.plural,
        "number": "{:,}".format,
        "prose": _prose,
        "around_modes": re.compile(r"(FM-[0-9a-f]{8,16})\b").split,
    }
    pages.globals |= {"wording": wording, "tables": tables, "insights": insights}
    return pages


def _prose(sentence: str) -> Markup:
    """Sets what stands between backticks as code."""
    safe = str(escape(text.visible(sentence)))
    return Markup(re.sub("`([^`]{1,200})`", r"<code>\1</code>", safe))


def _shown(value: object) -> object:
    if isinstance(value, float):
        return round(value, 1)  # a coordinate
    return (
        text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
    )
