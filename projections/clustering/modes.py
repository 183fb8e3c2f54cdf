"""Joins signatures into modes.

Every rule links signatures, and a mode is whatever is linked. No rule looks at order or counts,
and none takes a link away, so new signatures can join two modes but never split one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from backtrail.projections.clustering.patterns import BREAK, Words, variants
from backtrail.projections.clustering.signatures import Signature
from backtrail.projections.clustering.templates import CLAUSE_END
from backtrail.projections.clustering.vocabulary import Gist, Role, role, words

_TOOLS_OF_A_SHARED_SERVICE = 3
_LONGEST_WORDING = 32


class Cluster(NamedTuple):
    signature_ids: tuple[str, ...]
    tool: str
    kind: str
    title: str
    why: str


class _Links:
    def __init__(self) -> None:
        self._parents: dict[object, object] = {}

    def root(self, item):
        parents = self._parents
        while (parent := parents.get(item, item)) != item:
            parents[item] = parents.get(parent, parent)
            item = parent
        return item

    def join(self, items):
        first, *rest = map(self.root, items)
        for root in rest:
            if root != first:
                self._parents[root] = first

    def joined(self, items):
        first = self.root(items[0])
        return all(self.root(item) == first for item in items)


def cluster(signatures: Iterable[Signature]) -> list[Cluster]:
    links = _Links()
    unique = sorted(set(signatures))
    pools = defaultdict(lambda: defaultdict(list))
    shared = defaultdict(list)
    for s in unique:
        wording = _wording(s)
        pools[s.marks, "" if s.reach == "any" else s.tool][wording].append(s.id)
        if s.reach == "service":
            shared[s.marks, wording].append(s)
    for group in shared.values():
        if len({s.tool for s in group}) >= _TOOLS_OF_A_SHARED_SERVICE:
            links.join([s.id for s in group])
    for pool in pools.values():
        for ids in pool.values():
            links.join(ids)
        for group in variants(list(pool), lambda g: links.joined([pool[w][0] for w in g])):
            links.join([pool[w][0] for w in group])
    modes = defaultdict(list)
    for s in unique:
        modes[links.root(s.id)].append(s)
    return [
        Cluster(tuple(s.id for s in m), m[0].tool, m[0].kind, m[0].template, "")
        for m in modes.values()
    ]


def _wording(signature: Signature) -> Words:
    marks = signature.marks.split()
    clauses = [
        [word for word in words(clause) if word not in marks]
        for clause in CLAUSE_END.split(signature.template)[::2]
    ]
    clauses = [clause for clause in clauses if clause]
    for index, clause in enumerate(clauses):
        said = Gist(clause)
        if said.complete and (said.subjects >= 2 or all(len(c) == 1 for c in clauses[:index])):
            clauses = clauses[index:]
            break
    whole = Gist(word for clause in clauses for word in clause)
    wording = []
    for clause in clauses:
        said = Gist(clause)
        drop = (
            whole.states_cause
            and whole.subjects >= 1
            and (len(clause) > 1 or whole.complete or clause is not clauses[-1])
        ) or said.subjects >= 2
        kept = [
            w.lower()
            for w in clause
            if not (drop and role(w) is Role.NAME) and w.lower() not in ("a", "an", "the")
        ]
        if kept:
            wording += [*kept, BREAK]
    return tuple(wording[:-1][:_LONGEST_WORDING])
