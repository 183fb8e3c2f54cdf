"""Which runs a loss may have touched, as far as the commits that are left can tell."""

from collections.abc import Collection
from contextlib import suppress

from backtrail.engine.log.protocol import Log
from backtrail.engine.nats.audit.absences import Lost
from backtrail.engine.nats.audit.sequences import unpack
from backtrail.engine.nats.names import Names
from backtrail.errors import DamagedLog
from backtrail.events import KeyReserved
from backtrail.events.commit import decode_commit, decode_header


async def affected_runs(log: Log, names: Names, losses: Collection[Lost]) -> list[str]:
    """List runs with a gap, runs that only a key still names, and runs whose end may be missing."""
    found, owners, present = set[str](), set[str](), set[str]()
    for partition, end in enumerate(await log.ends()):
        lost = (unpack(loss.seqs) for loss in losses if loss.stream == names.log_streams[partition])
        last_lost = max((seqs.bit_length() - 1 for seqs in lost), default=0)
        newest, ended = dict[str, int](), set[str]()
        async for batch in log.scan(partition, 0, end):
            for seq, data in batch:
                with suppress(DamagedLog):
                    if (head := decode_header(data)).space == "key":
                        events = decode_commit(data).events
                        owners.update(e.run_id for e in events if isinstance(e, KeyReserved))
                    elif head.space == "run":
                        if head.prev != newest.get(head.name, 0):
                            found.add(head.name)
                        newest[head.name] = seq
                        if b'{"type":"run.ended"' in data:
                            ended.add(head.name)
        found.update(run for run, seq in newest.items() if seq < last_lost and run not in ended)
        present.update(newest)
    return sorted(found | (owners - present))
