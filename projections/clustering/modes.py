"""Joins signatures into modes.

Every rule links signatures, and a mode is whatever is linked. No rule looks at order or counts,
and none takes a link away, so new signatures can join two modes but never split one.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from backtrail.projections.clustering.patterns import differ, variants
from backtrail.projections.clustering.providers import ProviderCause, provider_cause
from backtrail.projections.clustering.signatures import Signature
from backtrail.projections.clustering.titles import kind_of, reason_for, title_of, tools_of
from backtrail.projections.clustering.wording import Wording, wording_of

_TOOLS_OF_A_SHARED_SERVICE = 3
_ID = attrgetter("id")

_Pool: TypeAlias = dict[Wording, list[Signature]]
"""Signatures that may share a mode, by their wording."""


class Cluster(NamedTuple):
    """The signatures that form one failure mode, and its description."""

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

    def root(self, node: str) -> str:
        parents = self._parents
        while (parent := parents.get(node)) is not None:
            parents[node] = parents.get(parent, parent)
            node = parent
        return node

    def join(self, ids: Iterable[str]) -> None:
        first, *others = set(map(self.root, ids))
        self._parents.update(dict.fromkeys(others, first))

    def joined(self, ids: Iterable[str]) -> bool:
        return not differ(map(self.root, ids))


def cluster(signatures: Iterable[Signature]) -> list[Cluster]:
    """Group signatures into modes, which are returned in order of their first id."""
    distinct = sorted({signature.id: signature for signature in signatures}.values(), key=_ID)
    links = _Links()
    for pool in _pools(distinct):
        _link(pool, links)
    causes: dict[ProviderCause, list[str]] = defaultdict(list)
    for signature in distinct:
        if cause := provider_cause(signature):
            causes[cause].append(signature.id)
    for same_cause in causes.values():
        links.join(same_cause)
    modes: dict[str, list[Signature]] = defaultdict(list)
    for signature in distinct:
        modes[links.root(signature.id)].append(signature)
    return [
        Cluster(tuple(map(_ID, m)), tools_of(m), kind_of(m), title_of(m), reason_for(m))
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
        if len(same_words) > 1:
            links.join(map(_ID, same_words))
    if len(pool) > 1:
        wordings = {same_words[0].id: wording for wording, same_words in pool.items()}
        for group in variants(wordings, links.joined):
            links.join(group)
