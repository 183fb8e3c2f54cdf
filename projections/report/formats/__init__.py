"""The report as a page, a document, a message or a sheet. Recorded text stays text in each."""

from importlib import import_module
from pathlib import Path

from backtrail.errors import InvalidInput
from backtrail.projections.report.model import Report

FORMATS = ("text", "html", "markdown", "digest", "csv", "json")
_SUFFIXES = {".htm": "html", ".md": "markdown", ".txt": "text"} | {f".{f}": f for f in FORMATS}


def render(report: Report, format: str, *, commands: bool = True) -> str:
    """Return the report in one of `FORMATS`. Without `commands`, it needs no terminal to act on."""
    if (known := check_format(format)) == "json":
        return report.model_dump_json(indent=2, ensure_ascii=True) + "\n"
    text: str = import_module(f"{__name__}.as_{known}").render(report, commands)
    return text


def encoding_of(format: str) -> str:
    """Return a file's encoding. Excel reads CSV as UTF-8 only after a byte order mark."""
    return "utf-8-sig" if check_format(format) == "csv" else "utf-8"


def check_format(format: str) -> str:
    """Return the standard name of a format, or raise `InvalidInput`."""
    if (known := _SUFFIXES.get(f".{format.lower()}")) is None:
        raise InvalidInput(f"Expected a format among {', '.join(FORMATS)}; found {format!r}.")
    return known


def format_of(path: Path) -> str:
    """Return the format that a file's suffix implies, or raise `InvalidInput`."""
    if (known := _SUFFIXES.get(path.suffix.lower())) is None:
        raise InvalidInput(
            f"Expected a file ending in .html, .md, .csv, .json or .txt; found {path.name!r}. "
            "Rename it, or give --format."
        )
    return known
