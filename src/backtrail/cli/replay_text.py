"""How the results of replay debugging read in a terminal."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from backtrail.cli.output import printable
from backtrail.cli.running import clipped

if TYPE_CHECKING:
    from backtrail.engine.replay.comparing import Comparison, Side
    from backtrail.engine.replay.pinning import Pinned
    from backtrail.engine.replay.redriving import Redrive
    from backtrail.engine.replay.time_travel import Moment

_DIFF_COLOURS = {"-": "red", "+": "green"}
_CALL_CHARS = 100


def print_with_diffs(text: str) -> None:
    """Print text, with the lines of a diff in colour."""
    for line in printable(text).split("\n"):
        typer.secho(line, fg=_DIFF_COLOURS.get(line.removeprefix("    ")[:1]))


def print_moment(moment: "Moment") -> None:
    """Print the state before a step and its prompt, unclipped, as the model saw it."""
    from backtrail.events.values import as_text

    state, prompt = moment.state, moment.prompt
    print(printable(f"Run {state.id} before step {moment.step}"))
    print(f"So far: {_spent(len(state.steps), sum(state.tokens[:2]), state.cost)}")
    blocks = [("Instructions", prompt.instructions)] if prompt.instructions else []
    for tool in prompt.tools:
        blocks.append((f"Tool {tool.name}", f"{tool.description}\n{as_text(tool.parameters)}"))
    for message in prompt.messages:
        if message.role == "tool":
            blocks.append((f"Result of {message.calls[0].call_id}", message.text))
        else:
            calls = (f"{call.call_id} {call.tool} {as_text(call.args)}" for call in message.calls)
            blocks.append((message.role.capitalize(), "\n".join([message.text, *calls])))
    for label, text in blocks:
        typer.secho(printable(f"\n{label}"), bold=True)
        print("  " + printable(text.strip("\n")).replace("\n", "\n  "))


def print_comparison(comparison: "Comparison") -> None:
    """Print two runs step by step, with their differences."""
    lines = [*_side("A", comparison.a), *_side("B", comparison.b), ""]
    for row in comparison.rows:
        numbers = f"{row.a or '':>3} {row.b or '':>3}"
        if row.a_calls == row.b_calls:
            note = f"  (the {row.differs} differs)" if row.differs else ""
            lines.append(f"  {numbers}  {_short(row.a_calls)}{note}")
        else:
            lines += [f"- {row.a:>3}      {_short(row.a_calls)}"] if row.a else []
            lines += [f"+     {row.b:>3}  {_short(row.b_calls)}"] if row.b else []
    first = comparison.divergence
    lines += ["", f"First divergence. {first}" if first else "The runs are the same."]
    print_with_diffs("\n".join(lines))


def print_pinned(pinned: "Pinned") -> None:
    """Print where a pinned test was written."""
    lines = [f"Wrote {pinned.test_file} and {pinned.fixture}."]
    if pinned.mode:
        lines.append(f"The test is linked to {pinned.mode}.")
    replay = pinned.replay
    if pinned.passes and replay.fault:
        lines.append(
            "It passes already. Either the fault is fixed, or its cause was not in the record."
        )
    elif pinned.passes:
        lines.append("It passes, and fails if the agent comes to behave differently.")
    else:
        lines.append(
            "It is skipped today:" if replay.finding == "unverified" else "It fails today:"
        )
    lines += [] if pinned.passes else [str(replay)]
    print_with_diffs("\n".join([*lines, f"Run it: pytest {shlex.quote(str(pinned.test_file))}"]))


def print_redrives(redrives: Sequence["Redrive"], app: str, done: bool) -> None:
    """Print the plan of each redrive, or its result if it is `done`."""
    from backtrail.events.values import as_text

    lines = []
    for each in redrives:
        if each.plan == "blocked":
            lines.append(f"{each.run}: blocked, because {each.reason}")
        elif each.plan == "exists":
            lines.append(f"{each.run}: already has its redrive, {each.id}: {each.status}")
        else:
            status = f": {each.status}" if each.status else ""
            lines.append(f"{each.run}: from step {each.step}, as {each.id}{status}")
            lines += [f"  not repeated: {w.tool} {clipped(as_text(w.args))}" for w in each.writes]
            lines += [_why_held(tool, each) for tool in each.asks_before]
        if each.status == "failed":
            again = shlex.join([each.id, "--app", app])
            lines.append(f"  to see why: backtrail show {shlex.quote(each.id)}")
            lines.append(f"  to try again, with no write repeated: backtrail redrive {again}")
        for call in each.held:
            lines.append(f"  needs approval: {call.tool} {as_text(call.args)}")
            lines.append(f"    backtrail approve {shlex.join([each.id, call.call_id])}")
    if done:
        counts = Counter(each.status or each.plan for each in redrives)
        lines.append(", ".join(f"{n} {what}" for what, n in counts.items()) or "No run to redrive.")
    else:
        starts = sum(each.plan == "start" for each in redrives)
        lines.append(
            f"{starts} of {len(redrives)} would run again, with real calls and writes. "
            "Nothing has run: add --yes to go ahead."
        )
    print(printable("\n".join(lines)))


def _why_held(tool: str, redrive: "Redrive") -> str:
    if tool not in redrive.unproven:
        return f"  any other call to {tool} needs approval"
    advice = "" if redrive.status else f". If it wrote nothing, add --allow {shlex.quote(tool)}"
    return f"  {tool} declined, but may have written first, so it needs approval{advice}"


def _side(letter: str, side: "Side") -> list[str]:
    from backtrail.events.values import as_text

    tokens = side.usage.input_tokens + side.usage.output_tokens
    agent = f"{side.agent} {side.version}".strip()
    lines = [
        f"{letter}  {side.id} of {agent}: {side.outcome}",
        f"   {_spent(side.steps, tokens, side.cost)}",
    ]
    if side.error or side.output is not None:
        lines.append(f"   {_short(side.error or as_text(side.output))}")
    writes = (
        f"   write{' (a guess)' * w.guessed} at step {w.step}: "
        f"{w.tool} {_short(as_text(w.args))} ({w.outcome})"
        for w in side.writes
    )
    return [*lines, *writes]


def _spent(steps: int, tokens: int, cost: float | None) -> str:
    price = "cost unknown" if cost is None else f"${cost:.4f}"
    return f"{steps} step{'s' * (steps != 1)}, {tokens:,} tokens, {price}"


def _short(text: str) -> str:
    line = " ".join(text[:_CALL_CHARS].split())
    return line + "…" * (len(text) > _CALL_CHARS)
