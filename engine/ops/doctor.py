"""Checks of a deployment. Each finding that needs attention names its fix."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Literal

from backtrail.engine.engine import Engine
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.audit.affected_runs import affected_runs
from backtrail.engine.nats.audit.audit import HOW_TO_GO_ON
from backtrail.engine.nats.audit.sequences import when
from backtrail.engine.nats.requests import Reply
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import NANOSECONDS, consumer_info
from backtrail.engine.retention.locking import unfinished_plan
from backtrail.engine.server import Server
from backtrail.engine.workers.relay import RELAY
from backtrail.engine.workers.stranded import Stuck, find_stuck
from backtrail.errors import BacktrailError, DamagedLog, InvalidInput, ServerError
from backtrail.events.base import Record
from backtrail.projections.analytics.catchup import caught_up
from backtrail.projections.analytics.store import Store

ANSWER_SECONDS = 30.0
"""A server with a large store takes a while to start."""
_RUNS_NAMED = 5
_NEARLY_FULL = 0.9


class Finding(Record):
    """The result of one check, with the fix if it needs one."""

    check: str
    status: Literal["ok", "unknown", "problem"]
    """`unknown`: it cannot be seen from here."""
    detail: str
    fix: str = ""
    runs: tuple[str, ...] = ()


async def diagnose() -> list[Finding]:
    """Examine the server that the environment names. Failing to reach it is a finding too."""
    try:
        async with AsyncExitStack() as stack:
            async with asyncio.timeout(ANSWER_SECONDS):
                engine = await stack.enter_async_context(Engine(telemetry=False, create=False))
            return await examine(engine)
    except ServerError as error:
        detail, fix = str(error), "Correct that, and run `backtrail doctor` again."
    except TimeoutError:
        detail = f"JetStream did not answer within {ANSWER_SECONDS:g} s."
        fix = "Start enough nodes for a majority, and look in their logs for a full disk."
    return [Finding(check="server", status="problem", detail=detail, fix=fix)]


async def acknowledge_loss(engine: Engine, *, by: str = "", reason: str = "") -> list[str]:
    """Let writes go on although commits are gone. Returns what was lost, which may be nothing."""
    return await _on_nats(engine)[0].audit.acknowledge(by, reason)


def _on_nats(engine: Engine) -> tuple[JetStreamLog, Server]:
    log, server = engine.log, engine.backend.server
    if not (server and isinstance(log, JetStreamLog)):
        raise InvalidInput("Only an engine on NATS can be examined.")
    return log, server


async def examine(engine: Engine) -> list[Finding]:
    """Run every check on an open engine, and return the findings."""
    log, server = _on_nats(engine)
    names = log.names
    lasting = [*names.log_streams, names.blob_stream]
    streams = [*lasting, *(queue.stream for queue in names.queues)]
    infos = await asyncio.gather(*(log.requester.api(f"STREAM.INFO.{name}") for name in streams))
    found = log.requester.client.connected_server_version
    where = "embedded" if server.embedded else f"at {server.endpoint.address}"
    where += f", JetStream domain {server.domain}" if server.domain else ""
    namespace = f"{names.namespace or 'The default'}, with subjects under {names.root}.>"
    version = f"nats-server {found.major}.{found.minor}.{found.patch}, {where}."
    out_of_reach = [problem async for problem in _archives(log)]
    stored = f"{sum(info['state']['bytes'] for info in infos) / 2**20:,.1f} MiB stored."
    fewest = min(info["config"]["num_replicas"] for info in infos)
    copies = "One copy of each stream." if fewest == 1 else f"{fewest} copies of each stream."
    findings = [
        Finding(check="server", status="ok", detail=version),
        Finding(check="namespace", status="ok", detail=namespace),
        await _loss(log),
        _sync(server),
        *_or_ok("compression", "No stream is compressed.", _compression(infos)),
        *_or_ok("replicas", copies, _replicas(infos, log.replicas)),
        *_or_ok("retention", "No setting drops events.", _retention(infos, lasting)),
        *_or_ok("space", stored, _space(infos, await log.requester.api("INFO"))),
        *_or_ok("archives", "All is in reach.", out_of_reach),
        await _relay(log),
    ]
    try:
        return findings + ([] if out_of_reach else await _runs_and_projections(engine, log))
    except DamagedLog as error:
        fix = "Put back a complete copy of the store, or restore a backup into a new home."
        return [*findings, Finding(check="runs", status="problem", detail=str(error), fix=fix)]


async def _loss(log: JetStreamLog) -> Finding:
    if not (losses := await log.audit.unacknowledged()):
        detail = "No acknowledged commit is missing."
        if ack := log.audit.absences.acknowledged:
            detail = (
                f"No new loss since {ack.by!r} acknowledged one at {when(ack.at)}: {ack.reason}"
            )
        return Finding(check="loss", status="ok", detail=detail)
    runs: list[str] = []
    with suppress(BacktrailError):  # the archives may be out of reach
        runs = await affected_runs(log, log.names, list(log.audit.absences.pending.values()))
    detail = " ".join(losses)
    if runs:
        detail += f" Runs that may be affected: {_named(runs)}."
    detail += " A run that is wholly gone may have left no trace. No write starts meanwhile."
    return Finding(
        check="loss", status="problem", detail=detail, fix=HOW_TO_GO_ON, runs=tuple(runs)
    )


def _named(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _RUNS_NAMED:,} more" if len(ids) > _RUNS_NAMED else ""
    return ", ".join(f"{run_id!r:.80}" for run_id in ids[:_RUNS_NAMED]) + more


def _or_ok(check: str, fine: str, problems: Iterable[tuple[str, str]]) -> list[Finding]:
    found = [Finding(check=check, status="problem", detail=why, fix=fix) for why, fix in problems]
    return found or [Finding(check=check, status="ok", detail=fine)]


async def _archives(log: JetStreamLog) -> AsyncIterator[tuple[str, str]]:
    if plan := await unfinished_plan(log):
        yield (
            f"Run {plan.runs[0]!r} is only partly forgotten.",
            "Run `backtrail forget` on it again.",
        )
    if isinstance(log, ArchivedLog):
        await log.catalog.refresh()
        for archive in log.catalog.archives:
            try:
                log.file(archive.file).about()
            except BacktrailError as error:
                yield str(error), "Every process needs the same archive folder."


def _sync(server: Server) -> Finding:
    if not server.embedded:
        return Finding(
            check="sync",
            status="unknown",
            detail="A client cannot see whether the server syncs each write. By default it does "
            "so every two minutes, and a power cut could lose the record of a side effect.",
            fix="Make sure that each server has `jetstream { sync_interval: always }`.",
        )
    from backtrail.engine.server import embedded, keeper  # POSIX only

    path = server.home / embedded.FOLDER / keeper.CONFIG
    if json.loads(path.read_bytes())["jetstream"].get("sync_interval") == "always":
        return Finding(check="sync", status="ok", detail="Every write is synced to disk.")
    return Finding(
        check="sync",
        status="problem",
        detail=f"{path} has been edited, and does not sync every write.",
        fix="Stop everything that uses this home. The next start writes the file anew.",
    )


def _having(infos: list[Reply], setting: str, *harmless: object) -> str:
    """Name the streams whose setting has none of the harmless values."""
    configs = (info["config"] for info in infos)
    return ", ".join(c["name"] for c in configs if c.get(setting) not in (None, *harmless))


def _compression(infos: list[Reply]) -> Iterator[tuple[str, str]]:
    if names := _having(infos, "compression", "none"):
        yield (
            f"Compressed, so erasing one message would destroy its neighbours: {names}.",
            "Run `nats stream edit STREAM --compression none`. Older blocks stay compressed.",
        )


def _replicas(infos: list[Reply], wanted: int) -> Iterator[tuple[str, str]]:
    if names := _having(infos, "num_replicas", *range(wanted, 6)):
        yield (
            f"Fewer than {wanted} replicas, so losing a node can lose events: {names}.",
            f"Run `nats stream edit STREAM --replicas {wanted}` for each, "
            "or set BACKTRAIL_REPLICAS to the number that you want.",
        )
    peers = (peer for info in infos for peer in info.get("cluster", {}).get("replicas", ()))
    # A follower of a busy stream is always a little behind, so `current` alone says little.
    away = {p["name"] for p in peers if p.get("offline") or p["active"] > 5 * NANOSECONDS}
    if away:
        yield (
            f"Not keeping up with the leaders: {', '.join(sorted(away))}.",
            "Start those nodes, or check their disks and routes.",
        )


def _retention(infos: list[Reply], lasting_streams: list[str]) -> Iterator[tuple[str, str]]:
    edit = "Run `nats stream edit STREAM %s`."
    remake = "Back it up, and restore it with %s."
    lasting = [info for info in infos if info["config"]["name"] in lasting_streams]
    limited = [info for info in infos if _used(info)]
    for names, harm, fix in (
        (_having(infos, "max_age", 0), "`max_age` drops old messages", edit % "--max-age 0"),
        (
            _having(infos, "max_msgs_per_subject", 0, -1),
            "`max_msgs_per_subject` cuts runs short",
            edit % "--max-msgs-per-subject=-1",
        ),
        (
            _having(limited, "discard", "new"),
            "At its size limit, `discard: old` drops the oldest messages",
            edit % "--discard new",
        ),
        (_having(infos, "storage", "file"), "Kept in memory only", remake % "`storage: file`"),
        (
            _having(lasting, "retention", "limits"),
            "Events are dropped once read",
            remake % "`retention: limits`",
        ),
    ):
        if names:
            yield f"{harm}: {names}.", fix


def _used(info: Reply) -> list[float]:
    """Return the share that is used of each of the stream's size limits."""
    config, state = info["config"], info["state"]
    pairs = (state["bytes"], config["max_bytes"]), (state["messages"], config["max_msgs"])
    return [used / limit for used, limit in pairs if limit > 0]


def _space(infos: list[Reply], account: Reply) -> Iterator[tuple[str, str]]:
    full = [i["config"]["name"] for i in infos if max(_used(i), default=0) >= _NEARLY_FULL]
    if full:
        yield (
            f"At {_NEARLY_FULL:.0%} or more of a size limit: {', '.join(full)}.",
            "Run `nats stream edit STREAM --max-bytes=-1 --max-msgs=-1`, or raise the limit.",
        )
    quota = account["limits"]["max_storage"]
    if quota > 0 and account["storage"] >= _NEARLY_FULL * quota:
        yield (
            f"The account uses {account['storage']:,} bytes of its {quota:,}.",
            "Raise the account's `max_file`. At the limit, work pauses.",
        )


async def _relay(log: JetStreamLog) -> Finding:
    infos = await asyncio.gather(
        *(consumer_info(log.requester, name, RELAY) for name in log.names.log_streams)
    )
    behind = sum(info.get("num_pending", 0) for info in infos)
    detail = f"The workers' relay has {behind:,} commits to read."
    return Finding(check="relay", status="ok", detail=detail if any(infos) else "No worker yet.")


async def _runs_and_projections(engine: Engine, log: JetStreamLog) -> list[Finding]:
    folder = engine.home / "analytics"
    manifest = Store(folder).read()
    is_ours = manifest and manifest.source.startswith(await log.identity())
    read = sum(cursor.seq for cursor in manifest.cursors) if manifest and is_ours else 0
    lag = max(sum(await log.ends()) - read, 0)
    async with caught_up(log, folder) as snapshot:
        stuck = await find_stuck(engine.services, log, snapshot)
        unreadable = snapshot.manifest.unreadable
    detail, fix = f"The analytics cache was {lag:,} commits behind, and has caught up.", ""
    if unreadable:
        detail += f" It could not read {unreadable:,} commits."
        fix = "Upgrade Backtrail if a newer one wrote them, then `backtrail rebuild`."
    cache = Finding(check="projections", status="problem" if fix else "ok", detail=detail, fix=fix)
    runs = list(_stuck_runs(stuck)) or [Finding(check="runs", status="ok", detail="None stranded.")]
    return [*runs, cache]


def _stuck_runs(stuck: list[Stuck]) -> Iterator[Finding]:
    for cause, agent in sorted({(run.cause, run.agent) for run in stuck}):
        ids = tuple(run.id for run in stuck if (run.cause, run.agent) == (cause, agent))
        named = _named(ids)
        detail, fix = {
            "stranded": (
                f"Stranded runs of {agent!r}, whose process died: {named}.",
                "Run `backtrail resume RUN` to call a worker to each, "
                "or `backtrail run APP --id RUN`.",
            ),
            "unserved": (
                f"Runs that could go on, but {agent!r} has no worker: {named}.",
                "Start one with `backtrail worker APP`, or use `backtrail run APP --id RUN`.",
            ),
            "damaged": (
                f"Runs of {agent!r} that cannot be loaded: {named}.",
                "`backtrail show RUN` says what is missing. Restore the log from a backup.",
            ),
        }[cause]
        yield Finding(check="runs", status="problem", detail=detail, fix=fix, runs=ids)
