"""Formats numbers and recorded text for display."""

MISSING = "–"
NOTES_CHARS = 50_000
"""Room for all the notes of a mode on one line."""


def plural(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None) -> str:
    """Format a share as a percentage, which is 0% or 100% only if that is exact."""
    if share is None:
        return MISSING
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.{0 if 0.1 <= share <= 0.9 else 1}%}".replace(".0%", "%")


def dollars(amount: float | None) -> str:
    """Format an amount in US dollars, with four decimals below ten cents."""
    if amount is None:
        return MISSING
    digits = 4 if 0 < abs(amount) < 0.1 else 2
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{digits}f}"


def duration(seconds: float | None) -> str:
    """Format a duration in milliseconds or seconds."""
    if seconds is None:
        return MISSING
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def visible(text: str) -> str:
    """Spell out control and direction characters, which could rewrite what is around them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def one_line(text: str, limit: int = 500) -> str:
    """Return text as one printable line of at most `limit` characters."""
    line = visible(" ".join(text[: 2 * limit].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"
