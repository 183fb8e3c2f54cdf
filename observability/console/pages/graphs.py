"""Lays a workflow out in columns, with how far a run has come. Pure."""

from collections import Counter, defaultdict
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len

from backtrail.engine.workflows.graph import Graph
from backtrail.observability.console.names import labels
from backtrail.projections.run.state import RunState

_HEIGHT, _ROW, _GAP = 28, 40, 44
_LEAST_WIDTH, _PADDING, _CELL_WIDTH = 132, 32, 7.5
_LABEL_CELLS = 24


class _Node(NamedTuple):
    name: str
    label: str
    x: int
    y: int
    width: int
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
    node_height: int = _HEIGHT


def draw(graph: Graph, run: RunState) -> Drawing:
    """Lay out a workflow, with each node in a column after those that it depends on."""
    reached, label = _reached(run), labels((step.name for step in graph.order), _LABEL_CELLS)
    column: dict[str, int] = {}
    widths: dict[int, int] = defaultdict(lambda: _LEAST_WIDTH)
    for step in graph.order:
        at = column[step.name] = 1 + max([-1, *(column.get(k.source, -1) for k in step.links)])
        widths[at] = max(widths[at], _PADDING + round(_CELL_WIDTH * cell_len(label[step.name])))
    lefts = [0, *accumulate(width + _GAP for width in widths.values())]
    nodes: dict[str, _Node] = {}
    edges, filled = [], Counter[int]()
    for step in graph.order:
        links = [link for link in step.links if link.source in nodes]
        x, width = lefts[column[step.name]], widths[column[step.name]]
        y, progress = filled[x] * _ROW, reached.get(step.name, ("not run", None))
        filled[x] += 1
        nodes[step.name] = node = _Node(step.name, label[step.name], x, y, width, *progress)
        edges += [_Edge(_curve(nodes[link.source], node), link.strength) for link in links]
    height = (max(filled.values()) - 1) * _ROW + _HEIGHT
    return Drawing(list(nodes.values()), edges, lefts[-1] - _GAP, height)


def _reached(run: RunState) -> dict[str, tuple[str, int | None]]:
    """Return the status of each node that was called, and the run's step in which it was."""
    undone = {
        action.undoes
        for action in (run.undo.actions if run.undo else ())
        if run.undo and (seen := run.undo.result(action.call_id)) and not seen.error
    }
    reached: dict[str, tuple[str, int | None]] = {}
    for turn in run.steps:
        for action in turn.actions:
            seen = turn.result(action.call_id)
            status = "waiting" if seen is None else "failed" if seen.error else "done"
            reached[action.provider_id] = (
                "undone" if action.call_id in undone else status,
                turn.number,
            )
    return reached


def _curve(source: _Node, target: _Node) -> str:
    left, right = source.x + source.width, target.x
    start, end = source.y + _HEIGHT // 2, target.y + _HEIGHT // 2
    if right - left > _GAP:  # it passes other nodes, so it keeps to the gap below their row
        gap = start + _ROW // 2
        return (
            f"M{left} {start}C{left + 22} {start} {left + 14} {gap} {left + 44} {gap}H{right - 44}"
            f"C{right - 14} {gap} {right - 22} {end} {right} {end}"
        )
    return f"M{left} {start}C{left + 22} {start} {right - 22} {end} {right} {end}"
