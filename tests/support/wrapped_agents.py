"""One support agent, written with each framework as that framework's docs would write it."""

from functools import cache

from openai import AsyncOpenAI

TOOLS = {"lookup": {"effect": "read"}}
TURNS = [
    [("lookup", {"order_id": "1"}), ("lookup", {"order_id": "2"})],
    [("pay", {"order_id": "1", "amount": 40})],
    "Done: {results}",
]


class Shop:
    """The dependencies. A generator cannot be pickled or copied."""

    def __init__(self):
        self.payments, self.faults, self.unpicklable = [], {}, (_ for _ in ())

    def lookup(self, order_id):
        if fault := self.faults.get("lookup"):
            raise fault
        return f"order {order_id}"

    def pay(self, order_id, amount):
        self.payments.append((order_id, amount))
        if fault := self.faults.get("pay"):
            raise fault
        return f"paid {amount}"


@cache
def client(url):
    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0)


def pydantic_model(url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client(url)))


def langchain_model(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="gpt-4o", base_url=url, api_key="none", max_retries=0)


def sdk_model(url):
    from agents import OpenAIChatCompletionsModel, set_trace_processors

    set_trace_processors([])
    return OpenAIChatCompletionsModel("gpt-4o", client(url))


def with_pydantic_ai(url, **options):
    from pydantic_ai import Agent, RunContext

    from backtrail.integrations.pydantic_ai import durable

    agent = Agent(pydantic_model(url), deps_type=Shop, system_prompt="Be brief.")

    @agent.tool
    def lookup(ctx: RunContext[Shop], order_id: str) -> str:
        return ctx.deps.lookup(order_id)

    @agent.tool(requires_approval=True)
    async def pay(ctx: RunContext[Shop], order_id: str, amount: int) -> str:
        return ctx.deps.pay(order_id, amount)

    return durable(agent, "support", **{"tools": TOOLS, **options})


def _langchain_tools():
    from langchain.tools import ToolRuntime, tool

    @tool
    def lookup(order_id: str, runtime: ToolRuntime[Shop]) -> str:
        """Look an order up."""
        return runtime.context.lookup(order_id)

    @tool
    async def pay(order_id: str, amount: int, runtime: ToolRuntime[Shop]) -> str:
        """Pay money back."""
        return runtime.context.pay(order_id, amount)

    return [lookup, pay]


def with_create_agent(url, **options):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    from backtrail.integrations.langgraph import durable

    agent = create_agent(
        langchain_model(url),
        _langchain_tools(),
        system_prompt="Be brief.",
        middleware=[HumanInTheLoopMiddleware({"pay": True})],
    )
    return durable(agent, "support", **{"tools": TOOLS, **options})


def with_custom_graph(url, tools=TOOLS, **options):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from backtrail.integrations.langgraph import durable

    own = _langchain_tools()
    model = langchain_model(url).bind_tools(own)

    def chatbot(state: MessagesState):
        return {"messages": [model.invoke([("system", "Be brief."), *state["messages"]])]}

    builder = StateGraph(MessagesState)
    builder.add_node(chatbot).add_node("tools", ToolNode(own))
    builder.add_edge(START, "chatbot").add_edge("tools", "chatbot")
    builder.add_conditional_edges("chatbot", tools_condition)
    tools = tools | {"pay": {"approve": True, **tools.get("pay", {})}}
    return durable(builder.compile(), "support", tools=tools, **options)


def with_openai_agents(url, **options):
    from agents import Agent, RunContextWrapper, function_tool

    from backtrail.integrations.openai_agents import durable

    @function_tool(failure_error_function=None)
    def lookup(ctx: RunContextWrapper[Shop], order_id: str) -> str:
        return ctx.context.lookup(order_id)

    @function_tool(needs_approval=True)
    async def pay(ctx: RunContextWrapper[Shop], order_id: str, amount: int) -> str:
        return ctx.context.pay(order_id, amount)

    agent = Agent("support", instructions="Be brief.", model=sdk_model(url), tools=[lookup, pay])
    return durable(agent, **{"tools": TOOLS, **options})


FRAMEWORKS = {
    "pydantic_ai": with_pydantic_ai,
    "create_agent": with_create_agent,
    "custom_graph": with_custom_graph,
    "openai_agents": with_openai_agents,
}
