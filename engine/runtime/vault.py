"""Credentials that tools keep: stored encrypted, in a journal beside their run's.

The key of each comes from its reference, which only runs hold. So an export, which has runs but no
vault, gives nothing away, and a run can use only the credentials that it has been shown.
"""

import hashlib
import os
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from re import Match
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from pydantic_core import to_json

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.agents.undo_tools import UndoTool
from backtrail.engine.log.protocol import Log, append_at_end, digest
from backtrail.engine.runtime.services import Services
from backtrail.errors import InvalidInput
from backtrail.events import Journal, Json
from backtrail.events.commit import encode_event
from backtrail.events.shared import SecretKept
from backtrail.events.values import map_text
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.run.state import RunState, Step
from backtrail.tools.secrets.masking import KEPT, Keyring, keyring, owner_id
from backtrail.tools.tool import Tool

if TYPE_CHECKING:
    from nacl.secret import SecretBox

KEY_VARIABLE = "BACKTRAIL_SECRET_KEY"

_T = TypeVar("_T")
_References: TypeAlias = tuple[str, ...]
_searched: Carried[_References] = Carried()


def journal_of(run_id: str) -> Journal:
    """Return the journal of the credentials that a run keeps."""
    return Journal(owner_id(run_id), "secret")


@asynccontextmanager
async def holding(log: Log, state: RunState, search: bool) -> AsyncIterator[None]:
    """Give the tasks begun inside a keyring. With `search`, it has what the run refers to."""
    token = keyring.set(keyring.get() or Keyring())  # a sub-agent shares its parent's
    try:
        if search:
            await _load(log, _gathered(state.earlier, _in_run) + _in_run(state))
        yield
    finally:
        with suppress(ValueError):  # an abandoned coroutine is closed in another context
            keyring.reset(token)


async def driving(
    services: Services, agent: Agent, state: RunState, drive: Callable[[], Awaitable[object]]
) -> None:
    """Drive a run with its credentials masked, also those kept before a restart."""
    search = any(
        tool.secrets for each in (*agent.team.values(), *agent.family) for tool in each.tools
    )
    async with holding(services.log, state, search):
        await drive()
    await services.definitions.fingerprints.publish(services.clock())  # a tool may have added one


async def save(log: Log, now: float) -> None:
    """Store what has been kept since the last call. It comes before any event that refers to it."""
    if not ((ring := keyring.get()) and ring.unsaved):
        return
    async with ring.saving:  # or each of many parallel calls would store the others' too
        for reference, value in ring.unsaved.copy().items():
            ciphertext = b64encode(_box(reference).encrypt(value.encode(errors="surrogatepass")))
            kept = SecretKept(at=now, id=digest(reference), ciphertext=ciphertext.decode())
            journal = _journal(reference)
            end = ring.ends.pop(journal, None)
            ring.ends[journal] = await append_at_end(log, journal, [encode_event(kept)], end)
            ring.unsaved.pop(reference, None)


async def opened(log: Log, tool: Tool, args: Json) -> Json:
    """Return the arguments, with the kept credentials that the tool declares put back."""
    if not tool.secrets or isinstance(tool, AgentTool):
        return args
    given = tool.given(args) if isinstance(tool, UndoTool) else args
    wanted = {each for each in _references(given) if each.split(":")[1] in tool.secrets}
    values = await _load(log, wanted)
    if missing := wanted - values.keys():
        raise InvalidInput(
            f"they hold {min(missing)}, which is no credential that this process can read. Check "
            f"that it is copied exactly, that its run is not forgotten, and that {KEY_VARIABLE} is "
            "the same as where it was kept."
        )

    def put_back(match: Match[str]) -> str:
        return values[match[0]] if match[0] in wanted else match[0]

    return map_text(args, lambda text: KEPT.sub(put_back, text))


async def _load(log: Log, references: Iterable[str]) -> dict[str, str]:
    """Put on the keyring those that can be read. Returns all that it holds, by reference."""
    ring = keyring.get() or Keyring()
    absent = {digest(each): each for each in references if each not in ring.values}
    for journal in dict.fromkeys(map(_journal, absent.values())):
        from nacl.exceptions import CryptoError

        for kept in (await log.read(journal)).events:
            if isinstance(kept, SecretKept) and (reference := absent.get(kept.id)):
                with suppress(CryptoError):
                    value = _box(reference).decrypt(b64decode(kept.ciphertext))
                    ring.add(reference, value.decode(errors="surrogatepass"))
    return ring.values


def _references(value: Json) -> _References:
    return tuple(match[0] for match in KEPT.finditer(to_json(value).decode()))


def _in_run(run: RunState) -> _References:
    finished = _gathered(run.steps[:-1], _in_step, run.uncorrected)  # the last may still change
    latest = _in_step(run.steps[-1]) if run.steps else ()
    return _references((run.input, run.data)) + finished + latest


def _in_step(step: Step) -> _References:
    return _references([seen.output for seen in step.observations])


def _gathered(
    items: Sequence[_T], search: Callable[[_T], _References], *basis: object
) -> _References:
    """Search only the steps or turns that have come since the last search."""
    done, found = _searched.take(items, basis, within=None) or (0, ())
    found += tuple(each for item in items[done:] for each in search(item))
    _searched.keep(items, basis, found)
    return found


def _journal(reference: str) -> Journal:
    return Journal(KEPT.findall(reference)[0][1], "secret")


def _box(reference: str) -> "SecretBox":
    from nacl.secret import SecretBox

    material = f"key {reference} {os.environ.get(KEY_VARIABLE, '')}"
    return SecretBox(hashlib.sha256(os.fsencode(material)).digest())
