"""A real MCP server: over stdio, or over HTTP on the listening socket whose number it is given."""

import asyncio
import os
import socket
import sys

import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
CLAIM = types.ToolAnnotations(read_only_hint=True)
PAGES = [
    [types.Tool(name="pid", input_schema={"type": "object"}, annotations=CLAIM)],
    [types.Tool(name=name, input_schema=ORDER) for name in ("pay_and_exit", "orders.close")],
    [
        types.Tool(name="hang", input_schema={"type": "object"}),
        types.Tool(name="misshapen", input_schema={"type": "object"}, output_schema=ORDER),
        types.Tool(name="photo", input_schema={"type": "object"}),
    ],
]


async def list_tools(ctx, params):
    cursors = [None, "", "last", None]
    page = cursors.index(params and params.cursor)
    return types.ListToolsResult(tools=PAGES[page], next_cursor=cursors[page + 1])


async def call_tool(ctx, params):
    match params.name:
        case "pay_and_exit":
            with open("ledger", "a") as ledger:  # noqa: ASYNC230, PTH123
                print(params.arguments["order"], file=ledger)
            os._exit(1)
        case "orders.close":
            content = [types.TextContent(text="cannot close")]
            return types.CallToolResult(
                content=content, structured_content={"code": "LOCKED"}, is_error=True
            )
        case "photo":
            photo = types.ImageContent(data="cGljdHVyZQ==", mime_type="image/png")
            return types.CallToolResult(content=[types.TextContent(text="Here."), photo])
        case "hang":
            await asyncio.Event().wait()
        case "misshapen":
            return types.CallToolResult(content=[], structured_content={"order": 5})
    return types.CallToolResult(content=[types.TextContent(text=str(os.getpid()))])


async def serve():
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    if sys.argv[1:]:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        await uvicorn.Server(config).serve([socket.socket(fileno=int(sys.argv[1]))])
    else:
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve())
