"""Inspect's logs. Each epoch of each sample is a run."""

from collections.abc import Iterator

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    label,
    moment,
    number,
    objects_in,
    tokens,
)
from backtrail.engine.importers.formats.format import Format, NoRun, Origin
from backtrail.engine.importers.messages import add_message, text_of
from backtrail.engine.importers.payloads import question_in
from backtrail.engine.importers.scores import Score
from backtrail.engine.importers.transcript import Reply, Result, Transcript
from backtrail.events import Json, Usage
from backtrail.events.values import map_text

_GRADES = {"C": True, "I": False, "P": False, "N": False}  # partly right, and no answer
_ATTACHED = "attachment://"


def _claims(record: Fields, origin: Origin) -> bool:
    if "epoch" in record:
        return "target" in record and "messages" in record and "eval" in origin.wrapper
    return "samples" in record and "task" in as_object(record.get("eval"))


def _read(record: Fields, origin: Origin) -> Iterator[Transcript]:
    if "epoch" in record:
        yield _sample(record, as_object(origin.wrapper["eval"]))
    elif not (samples := objects_in(record["samples"])):
        raise NoRun("Inspect logs hold no samples")
    else:
        yield from (_sample(sample, record["eval"]) for sample in samples)


def _sample(sample: Fields, spec: Fields) -> Transcript:
    events = objects_in(sample.get("events"))
    name, task = label(sample, "id"), label(spec, "task")
    began = sample.get("started_at") or (events and events[0].get("timestamp"))
    transcript = Transcript(
        id=f"{label(spec, 'task_id', 'run_id')}-{name}-{label(sample, 'epoch')}",
        digest=fingerprint([sample.get("uuid"), sample.get("messages")]),
        agent=task,
        task=f"{task}/{name}",
        input=question_in(sample.get("input")),
        started_at=moment(began or spec.get("created")),
        fields=sample,
        metadata={"epoch": sample.get("epoch"), "eval_model": label(spec, "model")},
        scores=list(_scores(as_object(sample.get("scores")))),
        id_may_repeat=True,  # a retried eval keeps its task's id
    )
    if transcript.started_at and (seconds := number(sample.get("total_time"))):
        transcript.ended_at = moment(transcript.started_at + seconds)
    _add_messages(transcript, sample, events)
    for reply in transcript.replies():
        reply.model = reply.model or label(spec, "model")
    used = list(map(as_object, as_object(sample.get("model_usage")).values()))
    costs = [number(each.get("total_cost")) for each in used]
    cost = sum(filter(None, costs)) if costs and None not in costs else None
    transcript.set_totals(_usage(used), cost)
    if error := as_object(sample.get("error")):
        transcript.error = stated_error(error.get("message"), "flow")
    elif limit := as_object(sample.get("limit")):
        stopped = stated_error(f"The sample reached its {label(limit, 'type')} limit.", "flow")
        transcript.error = stopped.model_copy(update={"kind": "limit"})
    return transcript


def _add_messages(transcript: Transcript, sample: Fields, events: list[Fields]) -> None:
    attached = as_object(sample.get("attachments"))
    requests = {
        label(as_object(choice.get("message")), "id"): event
        for event in events
        if event.get("event") == "model"
        for choice in objects_in(as_object(event.get("output")).get("choices"))
    }
    ended = {label(e, "id"): e.get("completed") for e in events if e.get("event") == "tool"}

    def whole(text: str) -> str:
        return label(attached, text.removeprefix(_ATTACHED)) if text.startswith(_ATTACHED) else text

    for message in objects_in(sample.get("messages")):
        if attached:
            message = message | {"content": map_text(message.get("content"), whole)}
        if message.get("role") == "tool":
            call, error = label(message, "tool_call_id"), as_object(message.get("error"))
            output = label(error, "message") or text_of(message.get("content"))
            result = Result(output, bool(error), label(error, "type"), moment(ended.get(call)))
            transcript.answer(call, label(message, "function"), result)
        elif (reply := add_message(transcript, message)) and message.get("id"):
            _describe(reply, requests.get(label(message, "id"), {}))


def _describe(reply: Reply, request: Fields) -> None:
    reply.at = moment(request.get("completed") or request.get("timestamp"))
    reply.seconds = number(request.get("working_time"))
    if used := as_object(as_object(request.get("output")).get("usage")):
        reply.usage = _usage([used])


def _usage(used: list[Fields]) -> Usage | None:
    """Versions differ on whether the input includes cached tokens, but the total always does."""
    if not used:
        return None
    total, written, cached = (
        tokens(*(each.get(name) for each in used))
        for name in ("total_tokens", "output_tokens", "input_tokens_cache_read")
    )
    return Usage(input_tokens=max(total - written, 0), output_tokens=written, cached_tokens=cached)


def _scores(scores: Fields) -> Iterator[Score]:
    for scorer, score in scores.items():
        value: Json = as_object(score).get("value")
        parts = {f"{scorer}.{key}": each for key, each in as_object(value).items()}
        for name, each in (parts or {scorer: value}).items():
            passed = each if isinstance(each, bool) else _GRADES.get(str(each))
            yield Score(name, each, label(as_object(score), "explanation"), passed)


FORMAT = Format("Inspect", _claims, _read)
