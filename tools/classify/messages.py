"""Word an exception for the model and the report: bounded, with its cause and no credentials."""

import os
import re
from contextlib import suppress
from subprocess import CalledProcessError

from backtrail.tools.classify.http_replies import gist_of_body, reply_of
from backtrail.tools.errors import ToolError
from backtrail.tools.secrets.http_credentials import Scrubber
from backtrail.tools.secrets.masking import mask
from backtrail.tools.secrets.truncation import Capture

_MESSAGE_BYTES = 8_000
_STDERR_LENGTH = 1_000
_PYDANTIC_LINK = re.compile(r"\n    For further information visit \S+")


def message_of(error: BaseException, cause: BaseException) -> str:
    """Return the error's message, with that of its cause where it adds something."""
    message = _describe(error)
    hidden = error.__suppress_context__ and error.__cause__ is None
    if cause is not error and not hidden and not isinstance(error, ToolError):
        detail = _describe(cause)
        message += "" if detail in message else f" (caused by {type(cause).__name__}: {detail})"
    return Capture(_MESSAGE_BYTES, message.encode(errors="replace")).text()


def _describe(error: BaseException) -> str:
    if isinstance(error, ToolError):
        return text_of(error)
    if isinstance(error, CalledProcessError):
        return _describe_exit(error)
    text = _PYDANTIC_LINK.sub("", text_of(error))
    if reply_of(error):
        text = text.partition("\nFor more information check:")[0]
        with suppress(Exception):
            if (gist := gist_of_body(error)) not in text:
                text += f": {gist}"
    return Scrubber().text(text) if "/" in text else text  # libraries quote the URL


def _describe_exit(error: CalledProcessError) -> str:
    command = error.cmd if isinstance(error.cmd, str | bytes | os.PathLike) else error.cmd[0]
    code = error.returncode
    ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    output = error.stderr or error.stdout or ""
    text = mask(output if isinstance(output, str) else output.decode(errors="replace")).strip()
    return f"{os.fsdecode(command)} {ending}" + (f": {text[-_STDERR_LENGTH:]}" if text else "")


def text_of(error: BaseException) -> str:
    """Return `str(error)`, or the name of its class if that is empty or raises."""
    with suppress(Exception):
        return str(error) or type(error).__name__
    return type(error).__name__
