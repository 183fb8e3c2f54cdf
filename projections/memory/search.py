"""Exact search by cosine similarity. An approximate index could not count what is similar."""

import sqlite3
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from threading import Lock
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from backtrail.per_process import per_process
from backtrail.projections.memory.embedding import Embedder
from backtrail.projections.memory.results import KnownFix, PastDecision, Recollection, Tally
from backtrail.projections.memory.store import Store

Vectors: TypeAlias = NDArray[np.float32]

_BATCH = 256
_SCOPES_CACHED = 64


def embed(embedder: Embedder, texts: Sequence[str]) -> Vectors:
    """Return a vector of unit length for each text."""
    vectors = np.array(list(embedder.embed(texts)), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors


def embed_some(store: Store, embedder: Embedder, scope: str, since: float) -> bool:
    """Embed one batch of the scope's new triggers. Returns whether more may be left."""
    if texts := store.unembedded(scope, since, _BATCH):
        alike_in_length = sorted(texts, key=lambda trigger: len(texts[trigger]))  # less padding
        vectors = embed(embedder, [texts[trigger] for trigger in alike_in_length])
        store.add_vectors(scope, dict(zip(alike_in_length, map(bytes, vectors), strict=True)))
    return len(texts) == _BATCH


class _ScopeVectors:
    """One scope's vectors in this process, in blocks that at least halve in size."""

    def __init__(self) -> None:
        self.last = 0
        self.blocks: list[tuple[NDArray[np.int64], Vectors]] = []

    def extend(self, rows: Sequence[tuple[int, int, bytes]]) -> None:
        if not rows:
            return
        self.last = rows[-1][0]
        ids = np.array([trigger for _, trigger, _ in rows])
        vectors = np.frombuffer(b"".join(row[2] for row in rows), np.float32).reshape(len(ids), -1)
        while self.blocks and len(self.blocks[-1][0]) < 2 * len(ids):
            old_ids, old_vectors = self.blocks.pop()
            ids, vectors = np.concatenate([old_ids, ids]), np.concatenate([old_vectors, vectors])
        self.blocks.append((ids, vectors))


class Index:
    """Keeps the vectors of recently used scopes in this process, and searches them."""

    def __init__(self) -> None:
        self._scopes: OrderedDict[tuple[Store, str], _ScopeVectors] = OrderedDict()
        self._lock = per_process(Lock)

    def near(self, store: Store, scope: str, query: Vectors, floor: float) -> dict[int, float]:
        """The similarity of each of the scope's triggers that reaches `floor`."""
        with self._lock():
            for key in [key for key in self._scopes if key[0] != store]:
                del self._scopes[key]  # erased
            cached = self._scopes.setdefault((store, scope), _ScopeVectors())
            self._scopes.move_to_end((store, scope))
            if len(self._scopes) > _SCOPES_CACHED:
                self._scopes.popitem(last=False)
            cached.extend(store.vectors(scope, cached.last))
            blocks = list(cached.blocks)
        found: dict[int, float] = {}
        for ids, vectors in blocks:
            scores = _similarity(vectors, query)
            close = scores >= floor
            found.update(zip(ids[close].tolist(), scores[close].tolist(), strict=True))
        return found


def closest_fixes(
    fixes: Sequence[tuple[KnownFix, Vectors]], query: Vectors, floor: float, limit: int
) -> list[KnownFix]:
    """Return the fixes most similar to the query. Of a fix's vectors, the best one counts."""
    scored = [(float(_similarity(vectors, query).max()), fix) for fix, vectors in fixes]
    best = sorted(scored, key=lambda each: (-each[0], each[1].mode))[:limit]
    return [fix.model_copy(update={"similarity": score}) for score, fix in best if score >= floor]


def recollect(
    store: Store, near: dict[int, float], since: float, limit: int, knowledge: list[KnownFix]
) -> Recollection:
    """Count the decisions of the `near` triggers, and list the closest ones."""
    with store.connection() as db:
        counts = db.execute(
            "SELECT action, count(*), sum(succeeded IS 1), sum(succeeded IS 0) "
            "FROM json_each(?) CROSS JOIN decisions ON trigger = value WHERE at >= ? "
            "GROUP BY action ORDER BY 2 DESC, action",
            (to_json(list(near)).decode(), since),
        ).fetchall()
        decisions = list(islice(_closest_decisions(db, near, since, limit), limit))
    return Recollection(
        similar=Tally.of(*(sum(row[column] for row in counts) for column in (1, 2, 3))),
        by_action={action: Tally.of(*numbers) for action, *numbers in counts},
        decisions=decisions,
        knowledge=knowledge,
    )


def _closest_decisions(
    db: sqlite3.Connection, near: dict[int, float], since: float, limit: int
) -> Iterator[PastDecision]:
    ranked = sorted(near, key=near.__getitem__, reverse=True)
    for similarity, triggers in groupby(ranked, near.__getitem__):
        found = db.execute(
            "SELECT text AS trigger, action, args, reason, result, succeeded, run_id, run_outcome, "
            "date(at, 'unixepoch') AS date "
            "FROM json_each(?) CROSS JOIN decisions ON trigger = value "
            "JOIN triggers ON triggers.id = trigger WHERE at >= ? "
            "ORDER BY at DESC, run_id, number LIMIT ?",
            (to_json(list(triggers)).decode(), since, limit),
        )
        names = [column[0] for column in found.description]
        for row in found.fetchall():
            yield PastDecision(**dict(zip(names, row, strict=True)), similarity=similarity)


def _similarity(vectors: Vectors, query: Vectors) -> NDArray[np.float64]:
    # einsum stays on one thread, where BLAS would compete with the embedding model for cores.
    scores: NDArray[np.float64] = np.einsum("ij,j->i", vectors, query).astype(np.float64)
    return scores.round(3)
