"""Joins signatures into modes."""

from collections.abc import Iterable
from typing import NamedTuple

from backtrail.projections.clustering.signatures import Signature


class Cluster(NamedTuple):
    signature_ids: tuple[str, ...]
    tool: str
    kind: str
    title: str
    why: str


def cluster(signatures: Iterable[Signature]) -> list[Cluster]:
    return [
        Cluster((s.id,), s.tool, s.kind, s.template[:100], "These failures share one signature.")
        for s in sorted(set(signatures))
    ]
