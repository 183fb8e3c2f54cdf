"""mini-swe-agent's trajectories. Its one tool is bash, called natively or in a code fence."""

import re
from collections.abc import Iterator

from backtrail.engine.importers.chats import described
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    first,
    label,
    moment,
    number,
    objects_in,
    parsed,
    usage_of,
    values_at,
)
from backtrail.engine.importers.formats.format import Format, Origin
from backtrail.engine.importers.formats.swe_agent import issue_in
from backtrail.engine.importers.messages import add_message, text_of
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript

_FENCES = (
    ("```mswea_bash_command", "\n```"),
    ("<mswea_bash_command>", "</mswea_bash_command>"),
    ("```bash", "\n```"),
)
_RETURNED = re.compile(r"<returncode>(-?\d{1,9})</returncode>\s*")
_SUBMITS = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "MINI_SWE_AGENT_FINAL_OUTPUT"
_AFTER_THE_TASK = "\n\nYou can execute bash commands"


def is_trajectory(messages: list[Fields]) -> bool:
    """Tell whether a bare list of messages is this agent's, by how its prompt says to submit."""
    if len(messages) < 2 or messages[0].get("role") != "system":
        return False
    prompt = "".join(text_of(message.get("content")) for message in messages[:2])
    return any(word in prompt for word in (*_SUBMITS, "mswea_bash_command"))


def read_trajectory(record: Fields) -> Transcript:
    """Return the transcript of a record with `messages`, and perhaps `info`."""
    info = as_object(record.get("info"))
    transcript = described(record)
    transcript.agent = transcript.agent or "mini-swe-agent"
    transcript.version = label(info, "mini_version") or transcript.version
    transcript.output = info.get("submission") or None
    messages = objects_in(record.get("messages"))
    is_native = any(message.get("tool_calls") or "output" in message for message in messages)
    model = str(next(values_at(info, "config.model.model_name"), ""))
    waiting: list[Call] = []
    for message in messages:
        role, extra = message.get("role"), as_object(message.get("extra"))
        at = moment(extra.get("timestamp") or message.get("timestamp"))
        if role == "assistant" or message.get("object") == "response":
            transcript.turns.append(reply := Reply(model=model, at=at))
            _fill(transcript, reply, message, is_native)
            waiting = reply.calls.copy()
            continue
        text = text_of(first(message, "content", "output"))
        if waiting and (role != "user" or not is_native):
            call = waiting.pop(0)
            is_submission = any(word in str(call.args) for word in _SUBMITS)
            call.result = _result(text, extra, at)
            if is_submission and not call.result.failed:
                transcript.output = transcript.output or text
        elif role == "user" and transcript.input is None:
            task = text.removeprefix("Please solve this issue: ").partition(_AFTER_THE_TASK)[0]
            transcript.input = issue_in(task)
            transcript.turns.append(Said("system", text, at))
        elif role != "exit":
            transcript.turns.append(Said("system", text, at))
    cost = number(next(values_at(info, "model_stats.instance_cost"), None))
    transcript.set_totals(None, cost or None)
    if (status := label(info, "exit_status")) not in ("", "Submitted"):
        transcript.error = stated_error(f"The agent stopped with {status}.", "flow", status)
    return transcript


def _fill(transcript: Transcript, reply: Reply, message: Fields, is_native: bool) -> None:
    extra = as_object(message.get("extra"))
    said = message | {"role": "assistant"}
    if "output" in message:  # a whole response of the Responses API
        items = objects_in(message["output"])
        said["content"] = [p for item in items for p in objects_in(item.get("content")) or [item]]
    add_message(transcript, said, reply)
    reply.usage = usage_of(as_object(extra.get("response")).get("usage")) or reply.usage
    reply.cost = number(extra.get("cost"))
    for opening, closing in () if is_native else _FENCES:
        _, *blocks = reply.text.split(opening)
        if len(blocks) == 1:  # with more, the agent runs none
            command = blocks[0].partition(closing)[0].strip()
            transcript.ask(reply, Call("", "bash", {"command": command}))
        if blocks:
            break


def _result(text: str, extra: Fields, at: float | None) -> Result:
    body, found = as_object(parsed(text)), _RETURNED.search(text[:2000])
    code = int(found[1]) if found else first(body | extra, "returncode")
    if found and found.start() == 0:
        text = text[found.end() :].removeprefix("<output>\n").removesuffix("</output>")
    text = (
        label(extra, "exception_info")
        or (label(body, "output") if code is not None else "")
        or text
    )
    if code is None:
        return Result(text, "timed out and has been killed" in text, at=at)
    return Result(f"Exit code {code}\n{text}".strip() if code else text, bool(code), at=at)


def _claims(record: Fields, origin: Origin) -> bool:
    if "messages" not in record:
        return False
    is_named = label(record, "trajectory_format").startswith("mini-swe-agent")
    return is_named or is_trajectory(objects_in(record["messages"])[:2])


def _read(record: Fields, origin: Origin) -> Iterator[Transcript]:
    yield read_trajectory(record)


FORMAT = Format("mini-swe-agent", _claims, _read)
