"""One self-contained page, with no script, for a projector or a printer."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from backtrail.projections.report import text, wording
from backtrail.projections.report.formats import tables
from backtrail.projections.report.model import Report


def render(report: Report) -> str:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    pages.filters |= {"percent": text.percent, "plural": text.plural, "number": "{:,}".format}
    pages.filters["prose"] = _prose
    pages.globals |= {"wording": wording, "tables": tables}
    return pages.get_template("report.html").render(report=report)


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
