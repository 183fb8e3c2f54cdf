"""Short-term memory: when the prompt outgrows its budget, old steps give way to a summary.

Pure, with no model call. The cut is always between steps, so no result loses its call. It goes
well below the budget, so the prompt's start then stays the same for many steps.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from backtrail.events import (
    Compacted,
    Definition,
    Error,
    Json,
    Message,
    Observation,
    Summary,
    Thought,
)
from backtrail.events.errors import make_error
from backtrail.events.values import as_text
from backtrail.projections.prompt.inputs import input_messages
from backtrail.projections.prompt.messages import (
    Block,
    blocks,
    fixed_tokens,
    latest_compaction,
    most_tokens,
    tokens,
)
from backtrail.projections.prompt.results import full_text
from backtrail.projections.run.state import RunState

_LINE_CHARS = 160
_SUMMARY_SHARE = 0.25
_KEPT_SHARE = 0.4


def compact(state: RunState, definition: Definition, now: float) -> Compacted | Error | None:
    """Summarise old steps if the prompt is over its budget. Return None while it fits."""
    budget = definition.prompt_tokens
    if budget is None or most_tokens(state, definition) <= budget:
        return None
    room = budget - fixed_tokens(state, definition)
    history, earlier = list(blocks(state, definition)), latest_compaction(state)
    own = len(state.earlier)  # this run's input is in the fixed part already
    sizes = [(replace(b, input=None) if b.input and b.run == own else b).tokens for b in history]
    # The last block holds what is unread. The one before it stays too, if it can.
    cut, kept, share = len(history) - 1, sizes[-1], 1 - _SUMMARY_SHARE
    while cut > 0 and (kept := kept + sizes[cut - 1]) <= room * share:
        cut, share = cut - 1, _KEPT_SHARE
    summary = _summarise(earlier.summary if earlier else Summary(), history[:cut])
    summary = _fitted(summary, int(room * _SUMMARY_SHARE))
    if cut == 0 and (earlier is None or summary == earlier.summary):
        message = (
            f"The prompt cannot be held to {budget} tokens: the instructions, "
            "tools, input and latest messages alone are larger."
        )
        return make_error("flow", "limit", "PromptLimit", message)
    return Compacted(at=now, runs=history[cut].run, steps=history[cut].steps, summary=summary)


def _summarise(summary: Summary, dropped: list[Block]) -> Summary:
    task, to_do = list(summary.task), summary.to_do
    done, writes, anomalies = list(summary.done), list(summary.writes), list(summary.anomalies)
    calls, values = Counter(summary.calls), dict(summary.key_values)
    for block in dropped:
        task += [_line(message.text, 3) for message in input_messages(block.input)]
        for remark in block.remarks:
            if isinstance(remark, Message):
                task.append(_line(remark.text, 3))
            elif isinstance(remark, Thought) and remark.answer is not None:
                done.append(_line(f"answered: {as_text(remark.answer)}"))
        if not (step := block.step):
            continue
        to_do = _line(step.reply.next_intent or step.reply.goal, 2) or to_do
        facts: list[tuple[str, str]] = []
        for action in step.actions:
            calls[action.tool] += 1
            call = f"{block.run}:{action.call_id} {action.tool} {_line(as_text(action.args), 0.5)}"
            if (result := step.result(action.call_id)) is None:
                continue
            if result.error:
                anomalies.append(
                    _line(f"{call} failed, {result.error.kind}: {result.error.message}", 1.5)
                )
            if not result.error or result.write_outcome == "made":
                line = _line(f"{call} -> {_output(result)}", 1.5)
                (done if action.effect == "read" else writes).append(line)
                facts += _scalars(action.tool, result.output)
        for name, value in (*facts, *((_line(fact), "") for fact in step.reply.facts)):
            values.pop(name, None)  # the newest go last, and are dropped last
            values[name] = value
    return Summary(
        task=tuple(task),
        calls=dict(calls),
        writes=tuple(writes),
        done=tuple(done),
        to_do=to_do,
        key_values=values,
        anomalies=tuple(anomalies),
    )


def _output(result: Observation) -> str:
    return as_text(result.output) if result.error else full_text(result)[0]


def _scalars(tool: str, output: Json) -> Iterator[tuple[str, str]]:
    for name, value in output.items() if isinstance(output, dict) else ():
        if not isinstance(value, dict | list) and len(text := as_text(value)) <= _LINE_CHARS / 2:
            yield _line(f"{tool}.{name}"), text


def _fitted(summary: Summary, budget: int) -> Summary:
    """Keep the newest lines of each part. The first line of the task is the original request."""
    share = budget // 8
    values = [f"{name} = {value}" for name, value in summary.key_values.items()]
    kept_values = list(summary.key_values.items())[len(values) - len(_newest(values, share)) :]
    first = _newest(summary.task[:1], share)
    return summary.model_copy(
        update={
            "task": (*first, *_newest(summary.task[1:], share)),
            "writes": _newest(summary.writes, 2 * share),
            "done": _newest(summary.done, share),
            "key_values": dict(kept_values),
            "anomalies": _newest(summary.anomalies, share),
        }
    )


def _newest(lines: Iterable[str], budget: int) -> tuple[str, ...]:
    kept: list[str] = []
    for line in reversed(list(lines)):
        if (budget := budget - tokens(line) - 1) < 0:
            break
        kept.append(line)
    return tuple(reversed(kept))


def _line(text: str, lengths: float = 1) -> str:
    limit = int(_LINE_CHARS * lengths)
    return " ".join(text[:limit].split()) + "..." * (len(text) > limit)
