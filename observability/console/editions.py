"""The tables at one moment, with the answers read from them, so that pages need not catch up.

Invariants:
- An edition's answers are exact for its moment, and a page takes all its figures from one edition.
- `current` holds everything that the log held when it was called.
- `recent` may lag a large log, by a minute at most. It never lags behind a note on a mode, a
  call of `outdate`, an erasure, or an edition that it has given before.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple, NoReturn, TypeVar

from backtrail.engine.engine import Engine
from backtrail.engine.review import JOURNAL, Review
from backtrail.errors import BacktrailError
from backtrail.events import START, Position
from backtrail.projections.analytics.snapshot import Snapshot

logger = logging.getLogger("backtrail.console")

T = TypeVar("T")

MAX_AGE = 60.0
"""Also how long an edition lasts on a quiet log: an approval's age changes with no event."""
LAGS_FROM = 20_000
"""Events. A smaller log is read quickly enough that pages wait for it."""
_UNWATCHED_AGE = 30.0
_WATCHED_SECONDS = 10.0
"""An open page asks more often than this."""
_LOOK_EVERY = 0.5
_REST, _LONGEST_REST = 2, 10.0
"""The background rests this many times as long as it has worked, up to these seconds."""
_KEPT_ANSWERS, _WARMED_ANSWERS = 64, 8


class Question(NamedTuple):
    """A function that takes a `Review` first, such as one of its methods, and its arguments."""

    read: Callable[..., Awaitable[Any]]
    args: tuple[Hashable, ...] = ()
    options: frozenset[tuple[str, Hashable]] = frozenset()


def question(read: Callable[..., Awaitable[Any]], /, *args: Any, **options: Any) -> Question:
    return Question(read, args, frozenset(options.items()))


class Mark(NamedTuple):
    """Where the log stood, and when."""

    commits: int
    at: float
    notes: Position


class Edition:
    def __init__(
        self, review: Review, snapshot: Snapshot, mark: Mark, lease: AsyncExitStack
    ) -> None:
        self.snapshot, self.mark = snapshot, mark
        self.version = f"{mark.commits}-{mark.at:.3f}"
        self._review, self._lease, self._holders = review, lease, 0
        self._answers: dict[Question, asyncio.Future[Any]] = {}
        self.is_warm = False
        self.asked: dict[Question, None] = {}
        """What requests have wanted of it, the latest last."""

    def is_current(self, now: Mark) -> bool:
        return self.mark.commits >= now.commits and now.at - self.mark.at < MAX_AGE

    async def ask(self, read: Callable[..., Awaitable[T]], /, *args: Any, **options: Any) -> T:
        """Everyone who asks the same shares the answer."""
        result: T = await self.answer(asked := question(read, *args, **options))
        keep(self.asked, asked, None, _WARMED_ANSWERS)
        return result

    async def answer(self, asked: Question) -> Any:
        if not (answer := self._answers.get(asked)):
            answer = asyncio.create_task(self._read(self.hold(), asked))
        keep(self._answers, asked, answer, _KEPT_ANSWERS)
        return await asyncio.shield(answer)

    async def _read(self, hold: AsyncExitStack, asked: Question) -> Any:
        async with hold:
            try:
                return await asked.read(self._review, *asked.args, **dict(asked.options))
            except Exception:
                self._answers.pop(asked, None)
                raise

    def hold(self) -> AsyncExitStack:
        """Its files stay on disk until every hold is closed."""
        self._holders += 1
        hold = AsyncExitStack()
        hold.push_async_callback(self._release)
        return hold

    async def _release(self) -> None:
        self._holders -= 1
        if not self._holders:
            await self._lease.aclose()


class _Shelf:
    """Holds the newest edition that was put on it."""

    def __init__(self) -> None:
        self.edition: Edition | None = None
        self._hold = AsyncExitStack()

    async def put(self, edition: Edition) -> None:
        if not self.edition or self.edition.mark <= edition.mark:
            self.edition, self._hold, old = edition, edition.hold(), self._hold
            await old.aclose()

    async def clear(self) -> None:
        self.edition = None
        await self._hold.pop_all().aclose()


class Editions:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._clock = engine, engine.services.clock
        self._latest, self._shown = _Shelf(), _Shelf()
        self._opening = asyncio.Lock()
        self._notes, self._is_small = START, False
        self._least_commits, self._watched_at = 0, 0.0

    async def outdate(self) -> None:
        """From now on, no page lacks anything that the log holds."""
        self._least_commits = sum(await self._engine.log.ends())

    @asynccontextmanager
    async def current(self) -> AsyncIterator[Edition]:
        now = await self._mark()
        async with AsyncExitStack() as stack:
            async with self._opening:
                await self._drop_withdrawn()
                edition = self._latest.edition
                if not (edition and edition.is_current(now)):
                    edition = await self._open()
                await stack.enter_async_context(edition.hold())
                await self._latest.put(edition)
            yield edition

    @asynccontextmanager
    async def recent(self) -> AsyncIterator[tuple[Edition, float]]:
        """With how many seconds old it is, which is 0 if it lacks nothing."""
        now = await self._mark()
        self._watched_at = now.at
        await self._drop_withdrawn()
        if (edition := self._shown.edition) and self._may_show(edition, now):
            async with edition.hold():
                yield edition, 0 if edition.is_current(now) else now.at - edition.mark.at
        else:
            async with self.current() as edition:
                await self._shown.put(edition)
                yield edition, 0

    async def keep_warm(self, standing: Iterable[Question]) -> NoReturn:
        """Replace the edition that pages show, once the next has the answers that they want."""
        resting_until = 0.0
        while True:
            try:
                await self._drop_withdrawn()
                if (began := monotonic()) > resting_until and self._is_due(await self._mark()):
                    await self._renew(standing)
                    resting_until = monotonic() + min(_REST * (monotonic() - began), _LONGEST_REST)
            except Exception as error:
                logger.warning("The tables could not be brought up to date: %s", error)
                resting_until = monotonic() + _UNWATCHED_AGE
            await asyncio.sleep(_LOOK_EVERY)

    async def close(self) -> None:
        await self._latest.clear()
        await self._shown.clear()

    def _may_show(self, edition: Edition, now: Mark) -> bool:
        then = edition.mark
        if self._is_small:
            return edition.is_current(now)
        return then.commits == now.commits or (
            then.commits >= self._least_commits
            and then.notes == now.notes
            and now.at - then.at < MAX_AGE
        )

    def _is_due(self, now: Mark) -> bool:
        if self._is_small:
            return False
        if not (shown := self._shown.edition) or not shown.is_warm:
            return True
        if now.at - self._watched_at < _WATCHED_SECONDS:
            return not shown.is_current(now)
        return shown.mark.commits != now.commits and now.at - shown.mark.at > _UNWATCHED_AGE

    async def _renew(self, standing: Iterable[Question]) -> None:
        shown = self._shown.edition
        async with self.current() as edition:
            wanted = (*standing, *(shown.asked if shown else ()))
            for asked in () if self._is_small else wanted:
                with suppress(BacktrailError):  # the page that asks will say why
                    await edition.answer(asked)
            edition.is_warm = True
            await self._shown.put(edition)

    async def _open(self) -> Edition:
        mark, lease = await self._mark(), AsyncExitStack()
        snapshot = await lease.enter_async_context(Review(self._engine).snapshot())
        self._is_small = snapshot.events < LAGS_FROM
        return Edition(Review(self._engine, as_of=snapshot), snapshot, mark, lease)

    async def _mark(self) -> Mark:
        at, log = self._clock(), self._engine.log
        ends = await log.ends()
        self._notes = (await log.read(JOURNAL, self._notes)).end
        return Mark(sum(ends), at, self._notes)

    async def _drop_withdrawn(self) -> None:
        """Forgetting a run erases the tables, and waits for their readers to let go."""
        for shelf in (self._latest, self._shown):
            if shelf.edition and shelf.edition.snapshot.is_withdrawn():
                await shelf.clear()


def keep(cache: dict[Any, T], key: Hashable, value: T, most: int) -> None:
    """Beyond `most`, the entry that was kept longest ago goes."""
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]
