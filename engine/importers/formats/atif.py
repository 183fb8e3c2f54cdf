"""Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator

from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    brief,
    fingerprint,
    first,
    label,
    moment,
    number,
    objects_in,
    usage_from,
)
from backtrail.engine.importers.formats.format import Format, Origin
from backtrail.engine.importers.messages import text_of
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript
from backtrail.errors import InvalidInput

_COUNTS = "prompt_tokens", "completion_tokens", "cached_tokens"


def _claims(record: Fields, origin: Origin) -> bool:
    return "steps" in record and label(record, "schema_version").startswith("ATIF")


def _read(record: Fields, origin: Origin) -> Iterator[Transcript]:
    agent = as_object(record.get("agent"))
    transcript = Transcript(
        id=label(record, "trajectory_id", "session_id"),
        digest=fingerprint(record),
        agent=label(agent, "name"),
        version=label(agent, "version"),
        fields=record,
        id_may_repeat=True,
    )
    _add_steps(transcript, record, is_nested=False)
    totals = as_object(record.get("final_metrics"))
    usage = usage_from(totals, *(f"total_{name}" for name in _COUNTS))
    transcript.set_totals(usage, number(totals.get("total_cost_usd")))
    last = next(reversed(transcript.calls()), None)
    if last and last.tool == "finish":
        transcript.output = as_object(last.args).get("message")
    yield transcript


def _add_steps(transcript: Transcript, trajectory: Fields, is_nested: bool) -> None:
    model = label(as_object(trajectory.get("agent")), "model_name")
    nested = objects_in(trajectory.get("subagent_trajectories"))
    subagents = {label(each, "trajectory_id"): each for each in nested}
    for step in objects_in(trajectory.get("steps")):
        at, text = moment(step.get("timestamp")), text_of(step.get("message"))
        results = objects_in(as_object(step.get("observation")).get("results"))
        if step.get("source") not in ("user", "agent", "system"):
            found = brief(step.get("source"))
            raise InvalidInput(f"a step's source is {found}; expected user, agent or system")
        if step.get("source") == "user" and not is_nested:
            transcript.turns.append(Said("user", text, at))
        elif step.get("source") != "agent":
            transcript.turns.append(Said("system", text, at))
        elif not step.get("is_copied_context"):  # an earlier trajectory holds that one
            metrics = as_object(step.get("metrics"))
            reply = Reply(text, label(step, "reasoning_content"), at=at)
            reply.model = label(step, "model_name") or model
            reply.usage, reply.cost = usage_from(metrics, *_COUNTS), number(metrics.get("cost_usd"))
            transcript.turns.append(reply)
            for made in objects_in(step.get("tool_calls")):
                names = label(made, "tool_call_id"), label(made, "function_name")
                transcript.ask(reply, Call(*names, made.get("arguments")))
            _add_results(transcript, reply, results)
        for result in results:
            for link in objects_in(result.get("subagent_trajectory_ref")):
                if subagent := subagents.pop(label(link, "trajectory_id"), None):
                    _add_steps(transcript, subagent, is_nested=True)
    transcript.notes += ["sub-agents that no step names were left out"] * len(subagents)


def _add_results(transcript: Transcript, reply: Reply, results: list[Fields]) -> None:
    for result in results:
        text = text_of(result.get("content"))
        flag = first(as_object(result.get("extra")), "is_error", "tool_result_is_error")
        if reply.calls:
            failed = flag if isinstance(flag, bool) else None
            transcript.answer(label(result, "source_call_id"), "", Result(text, failed))
        elif text:
            transcript.turns.append(Said("system", text))


FORMAT = Format("Harbor ATIF", _claims, _read)
