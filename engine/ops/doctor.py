"""Checks of a deployment. Each finding that needs attention names its fix."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, suppress

from backtrail.engine.engine import Engine
from backtrail.engine.nats.account import account_usage
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.audit.affected_runs import affected_runs
from backtrail.engine.nats.audit.audit import HOW_TO_GO_ON
from backtrail.engine.nats.audit.sequences import when
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import stream_info
from backtrail.engine.ops.account_checks import check_limits, check_permissions
from backtrail.engine.ops.findings import Finding, Problem, problems_or_ok
from backtrail.engine.ops.permissions import Needs, missing_permissions
from backtrail.engine.ops.relay_check import check_relay
from backtrail.engine.ops.stream_checks import check_feed, check_streams
from backtrail.engine.retention.locking import unfinished_plan
from backtrail.engine.server import Server
from backtrail.engine.workers.relay import RELAY
from backtrail.engine.workers.stranded import Stuck, find_stuck
from backtrail.errors import BacktrailError, DamagedLog, InvalidInput, ServerError
from backtrail.projections.analytics.catchup import caught_up
from backtrail.projections.analytics.store import Store

ANSWER_SECONDS = 30.0
"""A server with a large store takes a while to start."""
_RUNS_NAMED = 5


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
    requester, names = log.requester, log.names
    found = requester.client.connected_server_version
    where = "embedded" if server.embedded else f"at {server.endpoint.address}"
    where += f", JetStream domain {server.domain}" if server.domain else ""
    version = f"nats-server {found.major}.{found.minor}.{found.patch}, {where}."
    namespace = f"{names.namespace or 'The default'}, with subjects under {names.root}.>"
    namespace += f" in {names.partitions} partition{'s' * (names.partitions > 1)}."
    findings = [
        Finding(check="server", status="ok", detail=version),
        Finding(check="namespace", status="ok", detail=namespace),
    ]
    if not server.embedded:
        findings.append(permitted := await check_permissions(requester))
        if permitted.status == "problem":  # the other checks would be denied too
            return findings
    usage, infos = await account_usage(requester, log.replicas), await _stream_infos(requester)
    out_of_reach = [problem async for problem in _archives(log)]
    findings += [
        *check_limits(requester, usage, infos),
        await _loss(log),
        _sync(server),
        *check_streams(names, infos, usage, log.replicas),
        *problems_or_ok("archives", "All is in reach.", out_of_reach),
        await _relay(requester),
    ]
    for info in infos:
        is_feed = info["config"]["name"] == names.feed_stream
        if is_feed and await _may_ask(requester, f"CONSUMER.LIST.{names.feed_stream}"):
            findings += await check_feed(requester, info)
    try:
        return findings + ([] if out_of_reach else await _runs_and_projections(engine, log))
    except DamagedLog as error:
        fix = "Put back a complete copy of the store, or restore a backup into a new home."
        return [*findings, Finding(check="runs", status="problem", detail=str(error), fix=fix)]


async def _may_ask(requester: Requester, operation: str) -> bool:
    needs = Needs([f"{requester.api_prefix}.{operation}"], [])
    return not await missing_permissions(requester, needs)


async def _stream_infos(requester: Requester) -> list[Reply]:
    """Return the state of the namespace's streams, with the feed's and triggers' if permitted."""
    names, optional = requester.names, [requester.names.feed_stream]
    if await _may_ask(requester, "STREAM.NAMES"):
        listed = (await requester.api("STREAM.NAMES"))["streams"]
        optional += [name for name in listed if name.startswith(names.trigger_streams)]
    visible = [name for name in optional if await _may_ask(requester, f"STREAM.INFO.{name}")]
    infos = await asyncio.gather(*(stream_info(requester, s) for s in (*names.streams, *visible)))
    return list(filter(None, infos))


async def _relay(requester: Requester) -> Finding:
    if await _may_ask(requester, f"CONSUMER.INFO.{requester.names.log_streams[0]}.{RELAY}"):
        return await check_relay(requester)
    detail, fix = "This user may not look at it.", "Run `backtrail doctor` as a worker's user."
    return Finding(check="relay", status="unknown", detail=detail, fix=fix)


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


async def _archives(log: JetStreamLog) -> AsyncIterator[Problem]:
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
