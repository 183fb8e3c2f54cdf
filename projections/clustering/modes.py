"""Joins signatures into modes.

Every rule links signatures, and a mode is whatever is linked. No rule looks at order or counts,
and none takes a link away, so new signatures can join two modes but never split one.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, TypeAlias

from backtrail.projections.clustering.patterns import variants
from backtrail.projections.clustering.signatures import Signature
from backtrail.projections.clustering.titles import kind_of, reason_for, title_of, tools_of
from backtrail.projections.clustering.wording import Wording, wording_of

_TOOLS_OF_A_SHARED_SERVICE = 3

_Pool: TypeAlias = dict[Wording, list[Signature]]
"""Signatures that may share a mode, by their wording."""


class Cluster(NamedTuple):
    signature_ids: tuple[str, ...]
    tool: str
    """The tool's name, or a short list where several tools share the mode."""
    kind: str
    title: str
    why: str


class _Links:
    """Disjoint sets of signature ids."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def root(self, signature: Signature) -> str:
        parents, node = self._parents, signature.id
        while (parent := parents.get(node)) is not None:
            parents[node] = parents.get(parent, parent)
            node = parent
        return node

    def join(self, signatures: Iterable[Signature]) -> None:
        first, *others = {self.root(signature) for signature in signatures}
        self._parents.update(dict.fromkeys(others, first))

    def joined(self, signatures: Iterable[Signature]) -> bool:
        roots = map(self.root, signatures)
        first = next(roots)
        return all(root == first for root in roots)


def cluster(signatures: Iterable[Signature]) -> list[Cluster]:
    """The modes that these signatures form, in order of their first id."""
    distinct = sorted(set(signatures))
    links = _Links()
    for pool in _pools(distinct):
        _link(pool, links)
    modes: dict[str, list[Signature]] = defaultdict(list)
    for signature in distinct:
        modes[links.root(signature)].append(signature)
    return [
        Cluster(tuple(s.id for s in m), tools_of(m), kind_of(m), title_of(m), reason_for(m))
        for m in modes.values()
    ]


def _pools(signatures: list[Signature]) -> list[_Pool]:
    wording = cache(wording_of)
    # A tool's pool holds all its signatures, so a kind that was guessed two ways splits nothing.
    bound = {(s.marks, s.tool) for s in signatures if s.reach != "any"}
    pools: dict[tuple[str, ...], _Pool] = defaultdict(lambda: defaultdict(list))
    services: dict[tuple[str, Wording], list[Signature]] = defaultdict(list)
    for signature in signatures:
        said = wording(signature.template, signature.marks)
        if (signature.marks, signature.tool) in bound:
            pools[signature.marks, signature.tool][said].append(signature)
        if signature.reach == "any":
            pools[signature.marks,][said].append(signature)
        elif signature.reach == "service":
            services[signature.marks, said].append(signature)
    shared = [
        {said: group}
        for (_, said), group in services.items()
        if len({signature.tool for signature in group}) >= _TOOLS_OF_A_SHARED_SERVICE
    ]
    return [*pools.values(), *shared]


def _link(pool: _Pool, links: _Links) -> None:
    for same_words in pool.values():
        links.join(same_words)
    for group in variants(list(pool), lambda group: links.joined(pool[w][0] for w in group)):
        links.join(pool[wording][0] for wording in group)
