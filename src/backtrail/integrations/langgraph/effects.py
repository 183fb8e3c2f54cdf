"""Tells the nodes that only compute or ask a model from those that may write."""

import re
from collections.abc import Callable, Iterable
from operator import itemgetter
from types import FunctionType, MethodType
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import BaseLLMOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    Runnable,
    RunnableAssign,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.vectorstores import VectorStore
from langgraph.pregel import Pregel

from backtrail.integrations import harmless
from backtrail.integrations.langgraph.private import functions_of
from backtrail.integrations.langgraph.rebinding import rebound
from backtrail.integrations.langgraph.tasks import TaskBody

_LIBRARY = (
    *(f"langchain.{name}" for name in ("agents", "chat_models")),
    *(f"langchain_core.{name}" for name in ("messages", "output_parsers", "prompts", "utils")),
    *(f"langgraph.{name}" for name in ("config", "errors", "graph.message", "prebuilt", "types")),
    "langchain_core.runnables.config",
    "langgraph.runtime",
)
_NO_MODELS = (
    *(f"langgraph.{name}" for name in ("config", "errors", "func", "graph.message", "types")),
    *("langchain_core.messages", "langchain_core.runnables.config", "langgraph_supervisor"),
)
_ROUTERS = "langchain.agents", "langgraph.prebuilt", "langgraph_swarm"
_RANDOM, _CLOCKS = ("random", "uuid"), ("datetime", "time")
_DATA = BaseMessage, Document
_READS = (
    BaseLanguageModel,
    BaseLLMOutputParser,
    BasePromptTemplate,
    BaseRetriever,
    Embeddings,
    *_DATA,
)


def is_harmless(node: Runnable[Any, Any]) -> bool:
    """Return whether a node is known to change nothing outside the graph's state."""
    return _parts(node) is not None and harmless.is_harmless(node, _LIBRARY, _parts)


def only_runs(code: object, is_allowed: Callable[[object], bool]) -> bool:
    """Return whether code does nothing but compute, and run allowed objects that it names itself.

    One that a helper function names does not count, since no stand-in can reach it.
    """

    def allowed() -> None:
        pass

    def parts(value: Any) -> Iterable[object] | None:
        return () if value is allowed else _plain_parts(value)

    marked = rebound(code, lambda value: allowed if is_allowed(value) else value)
    return harmless.is_harmless(marked, _NO_MODELS, parts, without=_RANDOM)


def only_computes(edge: Runnable[Any, Any]) -> bool:
    """Return whether a conditional edge changes nothing, and decides by the state alone."""
    library = *_NO_MODELS, *_ROUTERS
    return harmless.is_harmless(edge, library, _plain_parts, without=(*_RANDOM, *_CLOCKS))


def _plain_parts(value: object) -> Iterable[object] | None:
    return () if _is_a(value, _DATA) else functions_of(value)


def _is_a(value: object, kinds: tuple[type, ...]) -> bool:
    """Whether it is an instance of one of these classes, or is such a class."""
    return issubclass(value if isinstance(value, type) else type(value), kinds)


def _parts(value: Any) -> Iterable[object] | None:
    """Return what an object runs. A tool, a store or any other is unknown."""
    if _is_a(value, _READS):
        return ()
    if value is init_chat_model or type(value).__module__ == init_chat_model.__module__:
        return ()
    if isinstance(value, itemgetter) or _is_a_providers(value):
        return ()
    if isinstance(value, MethodType) and isinstance(value.__self__, VectorStore):
        return () if re.search("search|as_retriever", value.__name__) else None
    parts: list[Any] | None = _steps(value)
    if parts is None or any(isinstance(p, Runnable) and _parts(p) is None for p in parts):
        return None
    return parts


def _is_a_providers(value: Any) -> bool:
    """Whether it belongs to a chat model, as the parser that `with_structured_output` adds."""
    module = (value if isinstance(value, FunctionType) else type(value)).__module__
    return bool(re.match(r"langchain_\w+\.chat_models", module or ""))


def _steps(value: Any) -> list[Any] | None:
    match value:
        case RunnableBindingBase():
            return [value.bound]
        case RunnableSequence():
            return list(value.steps)
        case RunnableParallel():
            return list(value.steps__.values())
        case RunnableWithFallbacks():
            return list(value.runnables)
        case RunnableAssign():
            return [value.mapper]
        case DynamicRunnable():
            return [value.default]
        case RunnableLambda() | RunnablePassthrough():
            return [getattr(value, "func", None), getattr(value, "afunc", None)]
        case TaskBody():
            return [value.function]
        case Pregel():
            return [node.bound for name, node in value.nodes.items() if name != "__start__"]
    return functions_of(value)
