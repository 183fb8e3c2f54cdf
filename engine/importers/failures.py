"""Which recorded results are errors, and the `Error` that stands for one."""

import re

from backtrail.engine.importers.fields import as_object, is_set, label, parsed
from backtrail.engine.importers.transcript import Result
from backtrail.events import Error, Json, Layer
from backtrail.events.values import as_text, storable
from backtrail.projections.clustering import guess_kind

# Only how a result opens counts: a page or a log that mentions an error is no failed call.
_OPENS_AS_ERROR = re.compile(
    r"""
      traceback\ \(most\ recent\ call\ last\)
    | (?:(?:tool|api|http|\w{1,20}ion|internal|server|runtime|network|timeout|unexpected)\ )?
      (?:error|exception|fatal|failed|failure)
      (?:\ ?[:：!(\[]|\ -\ |\ \d{3}\b|\.?$|\n)(?!\ ?(?:0|none|null|false)(?:$|[\s,;]))
    | [\[<](?:tool_use_)?error[\]>]
    | (?-i:(?:\w{1,40}\.){0,6}[A-Z]\w{0,60}(?:Error|Exception)(?:[:(]|$))
    | error\ (?:in|from|while|when|during|code|occurred)\b
    | error\ (?!handling|logging|reporting|tracking|monitoring)\w{1,20}ing\b
    | an?\ (?:\w{1,20}\ )?(?:error|exception)\ (?:has\ )?occurred
    | failed\ to\b
    | \{'error':\ (?:'[^']|"[^"]|\{')  # a Python dict
    | (?:tool|command|request)\ (?:call\ |execution\ )?failed
    | (?:错误|錯誤|エラー|ошибка|fehler|erreur|erro|오류)\ ?[:：]
    """,
    re.IGNORECASE | re.VERBOSE,
)
_RAISED = re.compile(r"Traceback \(most recent call last\)|^\w{0,60}Error:", re.MULTILINE)
_OPENING_CHARS = 400


def tool_error(result: Result, pattern: re.Pattern[str] | None) -> Error | None:
    """Return the result's error if its flag, the user's pattern or its text shows a failure."""
    if result.failed:
        failed = True
    elif pattern:
        failed = bool(pattern.search(as_text(storable(result.output))))
    else:
        failed = result.failed is None and (
            _has_raised(result) or _is_plainly_an_error(result.output)
        )
    return stated_error(result.output, "tool", result.error_type) if failed else None


def stated_error(value: Json, layer: Layer, error_type: str = "") -> Error:
    """Return the `Error` for a message in the source, with its kind guessed from the text."""
    message = "The source gives no message." if value in (None, "", True) else value
    message = as_text(storable(message))
    return Error(layer=layer, kind=guess_kind(message), message=message, type=storable(error_type))


def _has_raised(result: Result) -> bool:
    return result.is_printed and bool(_RAISED.search(as_text(storable(result.output))))


def _is_plainly_an_error(output: Json) -> bool:
    if isinstance(output, str):
        opening = output[:_OPENING_CHARS].strip()
        if not opening.startswith("{") or opening.startswith("{'"):
            return bool(_OPENS_AS_ERROR.match(opening.removeprefix('"')))
        if "rror" not in output:  # spares parsing most results
            return False
    body = as_object(parsed(output))
    stated = body.get("error") or body.get("isError") or body.get("is_error")
    return label(body, "status") == "error" or (is_set(stated) and not isinstance(stated, float))
