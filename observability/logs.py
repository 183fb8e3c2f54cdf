"""Log records as lines of JSON, with the ids of the run and the call that they came from."""

import json
import logging

from backtrail.engine.runtime import trace_context
from backtrail.projections.run.state import iso
from backtrail.tools.secrets.masking import mask


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON, with secrets masked."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": iso(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask(record.getMessage()),
        }
        if place := trace_context.place.get():
            line |= {
                "agent": place.run.agent,
                "run_id": place.run.id,
                "call_id": place.call_id or None,
                "trace_id": trace_context.trace_id(place.run),
                "span_id": trace_context.span_id(*place),
            }
        if record.exc_info:
            line["exception"] = mask(self.formatException(record.exc_info))
        return json.dumps({name: value for name, value in line.items() if value is not None})


def log_as_json() -> None:
    """Make the root logger's handlers write JSON. Backtrail's level defaults to INFO."""
    logging.basicConfig(level=logging.WARNING)
    for handler in logging.getLogger().handlers:
        handler.setFormatter(JsonFormatter())
    ours = logging.getLogger("backtrail")
    ours.setLevel(ours.level or logging.INFO)
