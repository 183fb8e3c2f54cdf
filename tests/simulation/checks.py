"""The promises, as checks on a finished history. Each yields what it finds broken."""

from collections import Counter, defaultdict
from itertools import pairwise

from backtrail.engine.flows.record import notes_of
from backtrail.events import (
    Action,
    Approved,
    CancelRequested,
    Claimed,
    Intent,
    LateResult,
    Message,
    Observation,
    Paused,
    Rejected,
    Resolved,
    Resumed,
    RunEnded,
    Stopping,
    Suspended,
    Thought,
    Verdict,
)
from backtrail.events.people import Decision
from simulation.people import CARELESS
from simulation.workload import has_key, needs_approval


def live_state_equals_the_log(run, ledger):
    for state in run.returned:
        if state.events >= len(run.states) or state != run.states[state.events]:
            yield f"the state held after {state.events} events is not what the log gives"


def intent_comes_first(run, ledger):
    intents = {
        (e.call_id, e.attempt, e.tool, run.stored[n].author): n for n, e in run.events(Intent)
    }
    for process, request, on_disk in run.started:
        position = intents.get((request.call_id, request.attempt, request.tool, process), on_disk)
        if request.effect != "read" and position >= on_disk:
            yield f"{process} started {request[:4]} with no Intent of its own on disk"


def an_intent_is_used_once(run, ledger):
    starts = Counter(request[:3] for _, request, _ in run.started if request.effect != "read")
    yield from (f"{attempt} started {n} times" for attempt, n in starts.items() if n > 1)


def no_effect_twice(run, ledger):
    effects = Counter(request.call_id for request in _undenied(run, ledger))
    yield from (f"{call_id} took effect {n} times" for call_id, n in effects.items() if n > 1)


def outcomes_are_not_guessed(run, ledger):
    made = {request.call_id for request in _undenied(run, ledger)}
    writes = {a.call_id for _, a in run.events(Action) if a.effect != "read" and not a.child}
    for _, seen in run.events(Observation):
        if not (seen.final and seen.call_id in writes):
            continue
        says_made = seen.error is None or seen.happened
        if seen.call_id in made and not (says_made or seen.call_id in _declined(run)):
            yield f"{seen.call_id} took effect, but its result says {seen.error.message!r}"
        in_ledger = any(request[:2] == (run.id, seen.call_id) for request in ledger)
        if says_made and not in_ledger and seen.source not in ("person", "key"):
            yield f"{seen.call_id} took no effect, but its result says that it did"


def only_the_holder_acts(run, ledger):
    holder = None
    for event, author, commit in run.stored[1:]:
        if isinstance(event, Claimed):
            holder = author
        elif isinstance(event, Decision | LateResult) or getattr(event, "topic", "") == "child":
            continue
        elif author != holder and not (holder is None and isinstance(commit[0], CancelRequested)):
            yield f"{author} appended {event.type} while {holder} held the run"
        if isinstance(event, Suspended | RunEnded):
            holder = None


def one_final_observation(run, ledger):
    finals = Counter(seen.call_id for _, seen in run.events(Observation) if seen.final)
    for _, action in run.events(Action):
        if finals[action.call_id] > 1 or (not finals[action.call_id] and run.states[-1].ended):
            yield f"{action.call_id} has {finals[action.call_id]} final Observations"


def nothing_gated_runs_unapproved(run, ledger):
    tools = {action.call_id: action.tool for _, action in run.events(Action)}
    approved = {event.call_id: n for n, event in run.events(Approved)}
    rejected = {event.call_id for _, event in run.events(Rejected)}
    for _, request, on_disk in run.started:
        # A read can start before its Action is stored, so its own name is all there is to go by.
        tool = request.tool if request.effect == "read" else tools.get(request.call_id, "")
        allowed = approved.get(request.call_id, on_disk) < on_disk
        if needs_approval(tool, request.order) and (request.call_id in rejected or not allowed):
            yield f"{request[:4]} ran without approval"


def writes_keep_their_order(run, ledger):
    for n, intent in run.events(Intent):
        step, action = run.states[n].find(intent.call_id)
        ids = [action.call_id for action in step.actions]
        for earlier in step.actions[: ids.index(intent.call_id)]:
            if action.child and (earlier.child or intent.attempt > 1):
                continue  # sub-agents run together
            seen = step.result(earlier.call_id)
            if earlier.effect != "read" and not (seen and (seen.happened or not seen.error)):
                yield f"{intent.call_id} started though {earlier.call_id} had not succeeded"


def people_are_obeyed(run, ledger):
    paused = cancelled = ended = False
    for (event, _, _), state in zip(run.stored, run.states, strict=False):
        call = isinstance(event, Intent) and state.calls[event.call_id]
        if call and not call.has_child and (paused or (cancelled and not call.action.undoes)):
            yield f"{event.call_id} started after a pause or a cancellation"
        if ended and not isinstance(event, LateResult | Verdict):
            yield f"{event.type} follows the end"
        if isinstance(event, RunEnded) and cancelled != (event.status == "cancelled"):
            yield f"it ended as {event.status}"
        paused = isinstance(event, Paused) or (paused and not isinstance(event, Resumed | Stopping))
        cancelled |= isinstance(event, CancelRequested)
        ended |= isinstance(event, RunEnded)
    if run.states[-1].status == "completed" and run.prompts and not run.states[-1].compacted:
        sent = sum(message.call_id is None for _, message in run.events(Message))
        if not any(_times_greeted(prompt) == sent for _, prompt in run.prompts):
            yield f"it completed, but no prompt held its {sent} messages"


def a_stopped_run_stays_stopped(run, ledger):
    for n, seen in run.events(Observation):
        stopped = seen.error and seen.error.type == "Stopped" and seen.source == "engine"
        if stopped and any(later > n for later, _ in run.events(Thought)):
            yield f"the model was called after {seen.call_id} had been stopped"


def prompts_are_valid(run, ledger):
    for state, prompt in run.prompts:
        due = []
        for message in prompt.messages:
            answers = message.calls[0] if message.role == "tool" else None
            if answers != (due.pop(0) if due else None):
                yield f"a call is not followed by its result, in step {len(state.steps)}"
            due += message.calls if message.role == "assistant" else ()
        if due or any(len(step.observations) != len(step.actions) for step in state.steps):
            yield f"the model was called with a result missing, in step {len(state.steps)}"
    for n, action in run.events(Action):
        if any(call.action.step != action.step for call in run.states[n].calls.values()):
            yield f"step {action.step} began with an earlier call open"


def just_what_was_made_is_undone(run, ledger):
    """Newest first. A late write that a person had wrongly denied may be missed."""
    state = run.states[-1]
    undoable = [action.call_id for _, action in run.events(Action) if action.undoable]
    made = {request.call_id for request in ledger if request.run_id == run.id}
    undone = [action.undoes for _, action in run.events(Action) if action.undoes]
    # What a person sends in place of an error counts as the write's result.
    answered = {message.call_id for _, message in run.events(Message)}
    if undone != [c for c in reversed(undoable) if c in undone and c in made | answered]:
        yield f"it undid {undone}, having made {sorted(made)}"
    if state.status in ("failed", "cancelled"):
        for request in _undenied(run, ledger):
            known = request.call_id in undoable and request.call_id not in _declined(run)
            if known and f"undo-{request.call_id}" not in made:
                yield f"it ended as {state.status} with {request.call_id} not undone"
    elif state.status == "completed" and undone:
        yield f"it completed, but undid {undone}"


def a_flow_keeps_its_way(run, ledger):
    """Its code never changes here, so it must take the recorded way at each resume."""
    for _, thought in run.events(Thought):
        error = thought.error
        if error and error.layer == "flow" and error.kind not in ("limit", "business_rule"):
            yield f"the flow failed with {error.type}: {error.message}"
    keys = Counter(
        note["key"] for _, t in run.events(Thought) if not t.error for note in notes_of(t)
    )
    yield from (f"{key} is recorded {n} times" for key, n in keys.items() if n > 1)


RUN_CHECKS = (
    only_the_holder_acts,
    intent_comes_first,
    an_intent_is_used_once,
    no_effect_twice,
    outcomes_are_not_guessed,
    one_final_observation,
    nothing_gated_runs_unapproved,
    writes_keep_their_order,
    people_are_obeyed,
    a_stopped_run_stays_stopped,
    prompts_are_valid,
    a_flow_keeps_its_way,
    just_what_was_made_is_undone,
    live_state_equals_the_log,
)


def one_effect_per_key(runs, ledger):
    calls = defaultdict(list)
    for run in runs:
        actions = {action.call_id: action for _, action in run.events(Action)}
        undone = {action.undoes for action in actions.values()} | _declined(run)
        for request in _undenied(run, ledger):
            action = actions.get(request.call_id)
            if action and action.call_id not in undone and has_key(action.tool):
                calls[action.tool, request.order // 2].append(request[:3])
    yield from (f"the key {key} was used by {made}" for key, made in calls.items() if len(made) > 1)


def a_declined_key_needs_approval(runs):
    """The next call with the key starts only once a person has been asked about that one."""
    attempts = defaultdict(list)
    for run in runs:
        for n, intent in run.events(Intent):
            call = run.states[n].calls[intent.call_id]
            if call.action.key is not None and intent.attempt == 1:
                attempts[call.action.tool, call.action.key].append((intent.at, run, call))
    for key, made in attempts.items():
        made.sort(key=lambda each: each[0])
        for (_, run, first), (_, _, second) in pairwise(made):
            asked = any(seen.then and seen.then.do == "approve" for seen in second.observed)
            if first.action.call_id in _declined(run) and not asked:
                yield f"the key {key} was declined, and then used with no approval"


def children_are_accounted_for(history):
    for run in history.runs.values():
        parent = run.states[-1]
        states = (other.states[-1] for other in history.runs.values())
        children = [state for state in states if state.parent and state.parent.run_id == run.id]
        if not parent.ended:
            continue
        for child in children:
            if not (child.ended and child.ended_at <= parent.ended_at):
                yield f"{run.id} ended before {child.id}"
        own = sum(reply.usage.input_tokens for _, reply in run.events(Thought) if reply.usage)
        if parent.tokens[0] != (used := own + sum(child.tokens[0] for child in children)):
            yield f"{run.id} counts {parent.tokens[0]} tokens, but {used} were used"


def waits_only_for_people(state):
    """For a run that no worker will look at again unless somebody decides something."""
    if state.status != "waiting" or state.worker or state.wake_at:
        yield f"it is {state.status}, and no wake-up is due"
    waits = {wait.call_id: wait for wait in state.waiting}
    behind_write = False
    for call_id, call in state.calls.items():
        wait, writes = waits.pop(call_id, None), call.action.effect != "read"
        if wait:
            stuck = wait.until or wait.reason != call.phase
        else:
            stuck = call.phase != "ready" or not (state.paused or (writes and behind_write))
        halting = state.cancel and not state.stopping
        if stuck or call.answer or (halting and call.phase != "in_doubt"):
            yield f"{call_id} is {call.phase} and could go on, but no wake-up is due"
        behind_write |= writes
    if any(wait.reason != "paused" or not state.paused for wait in waits.values()):
        yield f"it waits for {list(waits.values())}, which is over"


def known_results_reach_the_log(history):
    """Even from a stale worker or a timed-out thread: it is how a wrong denial comes to light."""
    for process, request in history.confirmed:
        if request.effect == "write" and process not in history.cut_off:
            run = history.runs[request.run_id]
            results = (result for _, result in run.events(Observation) + run.events(LateResult))
            if not any((r.call_id, r.attempt, r.error) == (*request[1:3], None) for r in results):
                yield f"{process} knew that {request[:3]} took effect, but the log does not say so"


def violations(history, ledger):
    runs = history.runs.values()
    for run in runs:
        for check in RUN_CHECKS:
            yield from (f"{check.__name__}: {run.id}: {found}" for found in check(run, ledger))
    yield from (f"one_effect_per_key: {found}" for found in one_effect_per_key(runs, ledger))
    yield from (f"a_declined_key_needs_approval: {f}" for f in a_declined_key_needs_approval(runs))
    yield from (f"children_are_accounted_for: {f}" for f in children_are_accounted_for(history))
    yield from (f"known_results_reach_the_log: {f}" for f in known_results_reach_the_log(history))


def _undenied(run, ledger):
    """The run's effects, less those that the log shows a person to have wrongly denied."""
    denied = {
        (event.call_id, attempt)
        for n, event in run.events(Resolved)
        if not event.happened and event.by == CARELESS
        for attempt in _attempts_in_doubt(run.states[n].calls[event.call_id])
    }
    return [
        request for request in ledger if request.run_id == run.id and request[1:3] not in denied
    ]


def _declined(run):
    """The calls that a tool which is not atomic ended by its own ToolError. Nobody knows more."""
    loose = {request[1:3] for _, request, _ in run.started if not request.atomic}
    results = (result for _, result in run.events(Observation) + run.events(LateResult))
    errors = (r for r in results if r.error and r.error.layer == "tool")
    last = {r.call_id: r for r in errors if (r.call_id, r.attempt) in loose}
    return {
        call_id
        for call_id, result in last.items()
        if result.error.kind == "business_rule" and result.happened is None
    }


def _attempts_in_doubt(call):
    """An idempotent call is repeated unasked, so a person's word covers all its attempts."""
    return range(1 if call.action.effect == "idempotent" else call.attempt, call.attempt + 1)


def _times_greeted(prompt):
    return sum(m.role == "user" and m.text in ("Hello?", "Yes.") for m in prompt.messages)
