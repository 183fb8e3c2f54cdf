"""A graph as a Mermaid flowchart."""

import re

from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.steps import Step
from backtrail.engine.workflows.values import INPUT, Failed, Link, Value

_SHAPES = {"tool": '["{}"]', "function": '("{}")', "agent": '[["{}"]]'}


def flowchart(graph: Graph) -> str:
    """Return the Mermaid source that draws a graph."""
    # Names appear only in labels, so that none can be taken for a keyword or an arrow.
    ids = {name: f"s{number}" for number, name in enumerate(graph.steps, 1)}
    nodes = [ids[name] + _SHAPES[s.sort].format(_label(s)) for name, s in graph.steps.items()]
    edges = [
        f"{ids[link.source]} {_arrow(link)} {ids[name]}"
        for name, step in graph.steps.items()
        for link in step.links
        if link.source != INPUT
    ]
    return "\n    ".join(["flowchart TD", *nodes, *edges])


def _label(step: Step) -> str:
    lines = [step.name]
    if step.sort == "tool" and step.tool.name != step.name:
        lines.append(step.tool.name)
    if isinstance(step.when, Value) and not isinstance(step.when, Failed):
        lines.append(f"if {step.when}")
    return "<br>".join(map(_text, lines))


def _arrow(link: Link) -> str:
    if link.strength == "error":
        return f'-. "{_text(", ".join(link.kinds) or "any error")}" .->'
    return "-->" if link.strength == "strong" else "-.->"


def _text(text: str) -> str:
    return re.sub(r"[^\w ,]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"#{ord(found[0])};", text)
