"""The simulator's results carry over only as far as the two logs behave alike."""

import asyncio
from random import Random

import pytest

from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.log.protocol import PARTITIONS, Conflict, Wake, digest, partition_of
from backtrail.errors import DamagedLog
from backtrail.events import START, Journal, Position
from backtrail.events.commit import decode_commit
from support.log_notes import fill, notes, texts
from support.names import locate


@pytest.fixture(params=["memory", "jetstream"])
async def log(request, open_log):
    return MemoryLog() if request.param == "memory" else await open_log()


async def lose(log, journal, seq):
    if isinstance(log, MemoryLog):
        log._seqs[journal].remove(seq)
    else:
        await log.requester.api(f"STREAM.MSG.DELETE.{locate(journal)[0]}", {"seq": seq})


async def scanned(log, partition, after, until):
    batches = log.scan(partition, after, until)
    return [(seq, decode_commit(data)) async for batch in batches for seq, data in batch]


async def test_an_unknown_journal_is_empty(log, journal):
    assert await log.read(journal) == ([], START)


async def test_a_read_gives_what_follows_a_position(log, journal):
    first = await log.append(journal, START, notes("a", "b"))
    second = await log.append(journal, first, notes("c"), Wake("agent", 5.0))
    assert (first.events, second.events) == (2, 3)
    assert await texts(log, journal) == ["a", "b", "c"]
    assert await texts(log, journal, first) == ["c"]
    assert (await log.read(journal, first)).end == second
    assert await log.read(journal, second) == ([], second)


@pytest.mark.parametrize("stale", [0, 1, 2])
async def test_a_stale_writer_stores_nothing(log, journal, stale):
    ends = await fill(log, journal, 3)
    with pytest.raises(Conflict):
        await log.append(journal, ends[stale], notes("x", "y"))
    assert await texts(log, journal) == ["0", "1", "2"]


async def test_the_same_events_from_a_second_append_are_a_conflict(log, journal):
    await log.append(journal, START, notes("same"))
    with pytest.raises(Conflict):
        await log.append(journal, START, notes("same"))


async def test_one_of_many_racing_writers_wins(log, journal):
    racers = (log.append(journal, START, notes(str(number))) for number in range(20))
    results = await asyncio.gather(*racers, return_exceptions=True)
    [winner] = [n for n, result in enumerate(results) if not isinstance(result, Conflict)]
    assert isinstance(results[winner], Position)
    assert await texts(log, journal) == [str(winner)]


async def test_any_name_and_space_is_a_journal_of_its_own(log, journal):
    names = [journal.name + odd for odd in ("", ".*", ".>", " \r\n", "\0", "é😀", "x" * 5000)]
    journals = [Journal(name, space) for name in names for space in ("run", "key")]
    for each in journals:
        await log.append(each, START, notes(repr(each)))
    assert [await texts(log, each) for each in journals] == [[repr(each)] for each in journals]


async def test_commits_around_and_over_the_payload_limit_come_back_whole(log, journal, server):
    limit, end = server.config["max_payload"], START
    written = ["x" * size for size in (*range(limit - 800, limit + 100, 50), 30 * limit, 1)]
    for text in written:
        end = await log.append(journal, end, notes(text), Wake("agent", 1e9 / 7))
    assert await texts(log, journal) == written
    with pytest.raises(Conflict):
        await log.append(journal, START, notes("y" * 2 * limit))
    assert await log.read(journal, end) == ([], end)


async def test_a_long_journal_reads_from_any_position(log, journal):
    ends = await fill(log, journal, 4200)  # more than one batch of a consumer
    for start in (0, 1, 4100, *range(4170, 4180), 4199):
        events, end = await log.read(journal, ends[start])
        assert [event.text for event in events] == [str(n) for n in range(start, 4200)]
        assert end == ends[-1]


@pytest.mark.parametrize(("length", "lost"), [(5, 1), (5, 3), (60, 1), (60, 30), (60, 59)])
async def test_a_gap_is_reported(log, journal, length, lost):
    ends = await fill(log, journal, length)
    await lose(log, journal, ends[lost].seq)
    with pytest.raises(DamagedLog, match=f"has a gap.* commit {ends[lost].seq}, which is missing"):
        await log.read(journal)
    assert await texts(log, journal, ends[lost]) == [str(n) for n in range(lost, length)]


async def test_a_scan_gives_whole_commits_within_its_bounds(log, journal, server):
    partition, end = partition_of(digest(journal.name)), START
    before = await log.ends()
    written = ["a", "b" * 3 * server.config["max_payload"], "c", "d"]
    for text in written:
        end = await log.append(journal, end, notes(text))
    start = before[partition]
    assert await log.ends() == [*before[:partition], start + 4, *before[partition + 1 :]]
    assert len(before) == PARTITIONS
    for first, last in (0, 4), (1, 2), (1, 3), (3, 9), (4, 4), (4, 9):
        found = await scanned(log, partition, start + first, start + last)
        assert [(seq - start, c.name, c.offset, c.events[0].text) for seq, c in found] == [
            (n + 1, journal.name, n, written[n]) for n in range(first, min(last, 4))
        ]


async def test_the_identity_is_stable_and_the_logs_own(log):
    assert await log.identity() == await log.identity() != await MemoryLog().identity()


@pytest.mark.parametrize("seed", range(3))
async def test_random_operations_give_the_same_results(open_log, journal, seed):
    async def play(log):
        random, results = Random(seed), []
        known = {Journal(f"{journal.name} {n}"): [START] for n in range(12)}
        for number in range(200):
            each = random.choice(list(known))
            after = random.choice(known[each][-2:])
            if random.random() < 0.3:
                results.append(await texts(log, each, after))
                continue
            try:
                known[each].append(await log.append(each, after, notes(*str(number))))
                results.append(known[each][-1].events)
            except Conflict:
                results.append("conflict")
        return results

    expected = await play(MemoryLog())
    assert "conflict" in expected
    assert await play(await open_log()) == expected
