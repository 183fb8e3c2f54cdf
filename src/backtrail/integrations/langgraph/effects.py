"""Tells the nodes that only compute or ask a model from those that may write."""

import re
from collections.abc import Iterable
from operator import itemgetter
from types import FunctionType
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
from langgraph.pregel import Pregel

from backtrail.integrations import harmless
from backtrail.integrations.langgraph.private import functions_of

_LIBRARY = (
    *(f"langchain.{name}" for name in ("agents", "chat_models")),
    *(f"langchain_core.{name}" for name in ("messages", "output_parsers", "prompts", "utils")),
    *(f"langgraph.{name}" for name in ("config", "errors", "graph.message", "prebuilt", "types")),
    "langchain_core.runnables.config",
    "langgraph.runtime",
)
_NO_MODELS = "langchain_core.messages", "langgraph.graph.message", "langgraph.types"
_READS = (
    BaseLanguageModel,
    BaseLLMOutputParser,
    BaseMessage,
    BasePromptTemplate,
    BaseRetriever,
    Document,
    Embeddings,
)


def is_harmless(node: Runnable[Any, Any]) -> bool:
    """Return whether a node is known to change nothing outside the graph's state."""
    return _parts(node) is not None and harmless.is_harmless(node, _LIBRARY, _parts)


def only_runs(node: Runnable[Any, Any], graphs: type) -> bool:
    """Return whether a node does nothing but compute, and run graphs of this type."""

    def parts(value: object) -> Iterable[object] | None:
        return () if isinstance(value, graphs) else functions_of(value)

    return harmless.is_harmless(node, _NO_MODELS, parts)


def _parts(value: Any) -> Iterable[object] | None:
    """Return what an object runs. A tool, a store or any other is unknown."""
    if isinstance(value, _READS) or (isinstance(value, type) and issubclass(value, _READS)):
        return ()
    if value is init_chat_model or type(value).__module__ == init_chat_model.__module__:
        return ()
    if isinstance(value, itemgetter) or _is_a_providers(value):
        return ()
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
        case Pregel():
            return [node.bound for name, node in value.nodes.items() if name != "__start__"]
    return functions_of(value)
