"""SWE-agent's .traj files. `trajectory` has the steps, and `history` what the model was sent."""

import re
from collections.abc import Iterator

from backtrail.engine.importers.chats import RUN_ID_KEYS
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    label,
    number,
    objects_in,
    parsed,
    usage_from,
    values_at,
)
from backtrail.engine.importers.formats.format import Format, Origin
from backtrail.engine.importers.messages import add_message, text_of
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript

_ISSUE = ("ISSUE:\n", "\nINSTRUCTIONS:"), ("<pr_description>", "</pr_description>")
_INSTANCE = re.compile(r"[\w.-]+__[\w.-]+-\d+(?=\.traj)")


def issue_in(prompt: str) -> str:
    """Return the issue that a SWE-bench prompt quotes, or else the whole prompt."""
    for opening, closing in _ISSUE:
        if issue := prompt.partition(opening)[2].rpartition(closing)[0].strip():
            return issue.removeprefix("Consider the following PR description:\n")
    return prompt


def _claims(record: Fields, origin: Origin) -> bool:
    steps = record.get("trajectory")
    if not (isinstance(steps, list) and isinstance(record.get("info"), dict)):
        return False
    are_steps = all(as_object(step).keys() >= {"action", "observation"} for step in steps)
    return are_steps and ("history" in record or "environment" in record)


def _read(record: Fields, origin: Origin) -> Iterator[Transcript]:
    info, config = record["info"], as_object(parsed(record.get("replay_config")))
    problem, named = as_object(config.get("problem_statement")), _INSTANCE.match(origin.path.name)
    transcript = Transcript(
        id=label(record, *RUN_ID_KEYS),
        digest=fingerprint(record),
        agent="swe-agent",
        version=label(info, "swe_agent_version"),
        task=label(problem, "id") or (named[0] if named else ""),
        output=info.get("submission") or None,
        fields=record,
        metadata={"exit_status": label(info, "exit_status")},
    )
    history = [m for m in objects_in(record.get("history")) if not m.get("is_demo")]
    prompt = next((text_of(m.get("content")) for m in history if m.get("role") == "user"), "")
    transcript.input = label(problem, "text") or issue_in(prompt) or None
    for message in history:
        if message.get("role") == "assistant":
            break
        transcript.turns.append(Said("system", text_of(message.get("content"))))
    native = {label(message, "action").strip(): message for message in history}
    model = next(values_at(config, "agent.model.name"), "")
    for step in objects_in(record["trajectory"]):
        transcript.turns.append(reply := Reply(label(step, "thought"), model=str(model)))
        if action := label(step, "action").strip():
            call = _call(action, native.get(action, {}))
            call.result = Result(
                step.get("observation"), seconds=number(step.get("execution_time"))
            )
            transcript.ask(reply, call)
    stats = as_object(info.get("model_stats"))
    usage = usage_from(stats, "tokens_sent", "tokens_received")
    transcript.set_totals(usage, number(stats.get("instance_cost")) or None)
    if "exit_" in (status := label(info, "exit_status")):  # such as `submitted (exit_cost)`
        transcript.error = stated_error(f"The agent stopped with {status}.", "flow")
    yield transcript


def _call(action: str, message: Fields) -> Call:
    """A command in text is named by its first word, which may be one of the agent's own tools."""
    written = Reply()
    add_message(
        Transcript(), {"role": "assistant", "tool_calls": message.get("tool_calls")}, written
    )
    return written.calls[0] if written.calls else Call("", action.split()[0], {"command": action})


FORMAT = Format("SWE-agent", _claims, _read)
