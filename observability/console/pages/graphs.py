"""Lays a workflow out in columns, with how far a run has come. Pure."""

from collections import Counter
from typing import NamedTuple

from backtrail.engine.workflows.graph import Graph
from backtrail.projections.run.state import RunState

NODE_WIDTH, NODE_HEIGHT = 132, 28
_COLUMN, _ROW = NODE_WIDTH + 44, NODE_HEIGHT + 12


class _Node(NamedTuple):
    name: str
    x: int
    y: int
    status: str
    step: int | None
    """The run's step in which it was called."""


class _Edge(NamedTuple):
    path: str
    strength: str


class Drawing(NamedTuple):
    """The positions of a workflow's nodes and edges, for an SVG."""

    nodes: list[_Node]
    edges: list[_Edge]
    width: int
    height: int
    node_size: tuple[int, int] = NODE_WIDTH, NODE_HEIGHT


def draw(graph: Graph, run: RunState) -> Drawing:
    """Lay out a workflow, with each node in a column after those that it depends on."""
    reached: dict[str, tuple[str, int | None]] = {}
    for turn in run.steps:
        for action in turn.actions:
            seen = turn.result(action.call_id)
            status = "waiting" if seen is None else "failed" if seen.error else "done"
            reached[action.provider_id] = status, turn.number
    nodes: dict[str, _Node] = {}
    edges, filled = [], Counter[int]()
    for step in graph.order:
        links = [link for link in step.links if link.source in nodes]
        x = max((nodes[link.source].x + _COLUMN for link in links), default=0)
        y, progress = filled[x] * _ROW, reached.get(step.name, ("not run", None))
        filled[x] += 1
        nodes[step.name] = node = _Node(step.name, x, y, *progress)
        edges += [_Edge(_curve(nodes[link.source], node), link.strength) for link in links]
    height = (max(filled.values()) - 1) * _ROW + NODE_HEIGHT
    return Drawing(list(nodes.values()), edges, max(filled) + NODE_WIDTH, height)


def _curve(source: _Node, target: _Node) -> str:
    left, right = source.x + NODE_WIDTH, target.x
    start, end = source.y + NODE_HEIGHT // 2, target.y + NODE_HEIGHT // 2
    if right - left > _COLUMN:  # it passes other nodes, so it keeps to the gap below their row
        gap = start + _ROW // 2
        return (
            f"M{left} {start}C{left + 22} {start} {left + 14} {gap} {left + 44} {gap}H{right - 44}"
            f"C{right - 14} {gap} {right - 22} {end} {right} {end}"
        )
    return f"M{left} {start}C{left + 22} {start} {right - 22} {end} {right} {end}"
