"""Keeps the list of evals and their verdicts in the log, and compares two of them."""

from secrets import token_hex

from backtrail.engine.evals.results import EvalResult, between
from backtrail.engine.evals.statistics import PairedTest
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Log, append_at_end
from backtrail.engine.replay.results import Result
from backtrail.errors import InvalidInput
from backtrail.events import Journal
from backtrail.events.evals import CaseVerdict, EvalEnded, EvalGraded, EvalStarted, GradedCase

_INDEX = Journal("evals", "review")


class PastVariant(Result):
    """One variant of a recorded eval."""

    ref: str
    """Names it in a comparison: `EVAL:2` is the second variant, and `EVAL` the first."""
    name: str
    counts: dict[CaseVerdict, int]


class PastEval(Result):
    """An eval as the log lists it."""

    id: str
    key: str
    started_at: float
    agents: tuple[str, ...]
    trials: int
    ok: bool | None
    """None until it is finished."""
    cost: float | None
    variants: list[PastVariant]


class CasePair(Result):
    """One original run in two evals."""

    run: str
    a: GradedCase | None
    b: GradedCase | None

    @property
    def differs(self) -> bool:
        """Whether both evals have the case, and give it different verdicts."""
        return bool(self.a and self.b and self.a.verdict != self.b.verdict)


class EvalComparison(Result):
    """Two evals or variants side by side. The cases that differ come first."""

    a: str
    b: str
    cases: list[CasePair]
    test: PairedTest | None


class History:
    """Reads and writes the record of evals."""

    def __init__(self, log: Log) -> None:
        self._log = log

    async def evals(self) -> list[PastEval]:
        """Return every eval, the latest first."""
        events = (await self._log.read(_INDEX)).events
        ends = {event.id: event for event in events if isinstance(event, EvalEnded)}
        starts = {event.id: event for event in events if isinstance(event, EvalStarted)}
        return [_past(start, ends.get(start.id)) for start in reversed(starts.values())]

    async def find(self, key: str, name: str | None) -> tuple[str, bool]:
        """Return the id for an eval with this key, and whether it has been begun before."""
        evals = await self.evals()
        if name is None:
            unfinished = next((each for each in evals if each.key == key and each.ok is None), None)
            return (unfinished.id, True) if unfinished else (f"eval-{token_hex(3)}", False)
        named = next((each for each in evals if each.id == name), None)
        if named and named.key != key:
            raise InvalidInput(
                f"The eval {name} was begun with another agent or other options. Use another id."
            )
        return name, named is not None

    async def begin(self, start: EvalStarted) -> None:
        """Record that an eval has begun."""
        await append_at_end(self._log, _INDEX, [encode(start)[1]])

    async def end(self, result: EvalResult, now: float) -> None:
        """Record a finished eval's verdicts, without the text that explains them."""
        fields = set(GradedCase.model_fields)
        cases = tuple(
            tuple(GradedCase(**case.model_dump(include=fields)) for case in variant.cases)
            for variant in result.variants
        )
        graded = EvalGraded(at=now, variants=cases)
        await append_at_end(self._log, _journal(result.id), [encode(graded)[1]])
        counts = tuple(variant.counts for variant in result.variants)
        ended = EvalEnded(at=now, id=result.id, ok=result.ok, counts=counts, cost=result.cost)
        await append_at_end(self._log, _INDEX, [encode(ended)[1]])

    async def cases(self, ref: str) -> list[GradedCase]:
        """Return the cases of `EVAL`, or of its Nth variant for `EVAL:N`."""
        name, _, number = ref.partition(":")
        events = (await self._log.read(_journal(name))).events if name.isascii() else []
        variants = events[-1].variants if events and isinstance(events[-1], EvalGraded) else ()
        numbered = {str(place): cases for place, cases in enumerate(variants, 1)}
        if (cases := numbered.get(number or "1")) is None:
            raise InvalidInput(f"There is no finished eval or variant {ref!r:.80}.").advising(
                "`backtrail evals` lists them."
            )
        return list(cases)

    async def compare(self, a: str, b: str) -> EvalComparison:
        """Compare two evals case by case."""
        before, after = await self.cases(a), await self.cases(b)
        left, right = ({case.run: case for case in side} for side in (before, after))
        pairs = [CasePair(run=run, a=left.get(run), b=right.get(run)) for run in left | right]
        pairs.sort(key=lambda pair: not pair.differs)
        return EvalComparison(a=a, b=b, cases=pairs, test=between(before, after))


def _journal(eval_id: str) -> Journal:
    return Journal(f"eval {eval_id}", "review")


def _past(start: EvalStarted, end: EvalEnded | None) -> PastEval:
    variants = [
        PastVariant(
            ref=f"{start.id}:{place + 1}" if len(start.variants) > 1 else start.id,
            name=name,
            counts=end.counts[place] if end else {},
        )
        for place, name in enumerate(start.variants)
    ]
    return PastEval(
        id=start.id,
        key=start.key,
        started_at=start.at,
        agents=start.agents,
        trials=start.trials,
        ok=end.ok if end else None,
        cost=end.cost if end else None,
        variants=variants,
    )
