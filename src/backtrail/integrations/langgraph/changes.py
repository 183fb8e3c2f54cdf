"""Gives a graph's model requests the instructions and the model that a fork or an eval tries.

A node holds its model itself. The one place where LangChain lets others answer for it is the cache.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.utils.function_calling import convert_to_openai_tool

from backtrail.integrations.langgraph.private import request_being_looked_up
from backtrail.integrations.langgraph.watching import current_node, running, watcher

_PROVIDERS = {"openai-chat": "openai", "google": "google_genai"}


def find_model(name: str) -> BaseChatModel:
    """Return LangChain's model for one of Backtrail's names."""
    provider, colon, model = name.partition(":")
    found: BaseChatModel = init_chat_model(_PROVIDERS.get(provider, provider) + colon + model)
    return found


@contextmanager
def changed_requests() -> Iterator[None]:
    """Set the cache while any run needs it. Other code's requests go on to the earlier cache."""
    cache = get_llm_cache()
    cache = cache if isinstance(cache, _Detour) else _Detour(cache)
    cache.users += 1
    set_llm_cache(cache)
    try:
        yield
    finally:
        cache.users -= 1
        if not cache.users and get_llm_cache() is cache:
            set_llm_cache(cache.earlier)


class _Detour(BaseCache):
    def __init__(self, earlier: BaseCache | None) -> None:
        self.earlier, self.users = earlier, 0

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        if request := _changed():
            model, messages = request
            return [ChatGeneration(message=_unwatched().run(model.invoke, messages))]
        return self.earlier.lookup(prompt, llm_string) if self.earlier else None

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        if request := _changed():
            model, messages = request
            asking = asyncio.create_task(model.ainvoke(messages), context=_unwatched())
            return [ChatGeneration(message=await asking)]
        return await self.earlier.alookup(prompt, llm_string) if self.earlier else None

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        if self.earlier:
            self.earlier.update(prompt, llm_string, return_val)

    def clear(self, **options: Any) -> None:
        if self.earlier:
            self.earlier.clear(**options)


def _unwatched() -> Context:
    """The graph's callbacks see the node's own request, and must not see this one as well."""
    context = copy_context()
    context.run(var_child_runnable_config.set, None)
    context.run(watcher.set, None)
    return context


def _changed() -> tuple[Runnable[Any, Any], list[BaseMessage]] | None:
    """Return the request to make in place of the one that is being looked up, if any."""
    node, run = current_node.get(), running.get(None)
    if not (node and run and run.is_changed and (request := request_being_looked_up())):
        return None
    node.detours += 1
    model, messages, options = request
    if run.agent.new_instructions is not None and node.is_lead:
        kept = messages[1:] if messages and isinstance(messages[0], SystemMessage) else messages
        messages = [SystemMessage(run.agent.new_instructions), *kept]
    uncached = (run.agent.new_model or model).model_copy(update={"cache": False})
    if type(uncached) is type(model):
        return uncached.bind(**options), messages
    kept_options = {key: options[key] for key in ("stop", "response_format") if options.get(key)}
    if not options.get("tools"):
        return uncached.bind(**kept_options), messages
    tools = [convert_to_openai_tool(each) for each in options["tools"]]
    choice = _tool_choice(options.get("tool_choice"))
    return uncached.bind_tools(tools, tool_choice=choice, **kept_options), messages


def _tool_choice(choice: Any) -> str | None:
    """Return one provider's `tool_choice` in the words that every LangChain model takes."""
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name") or choice.get("type")
    return "any" if choice == "required" else choice
