"""A server on whichever is installed: fastmcp, or the official Python SDK 2.x or 1.x. Arguments: [TRANSPORT PORT]."""

import importlib.util
import os
import sys
from typing import Annotated

import anyio
from pydantic import BaseModel

transport, port = (sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else ("stdio", 0)
where = {"host": "127.0.0.1", "port": port} if port else {}
is_sdk2 = False
if importlib.util.find_spec("fastmcp"):
    from fastmcp import Context, FastMCP

    server, where = FastMCP("sdk"), {**where, "show_banner": False}
elif is_sdk2 := importlib.util.find_spec("mcp.server.mcpserver"):
    from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve

    server = MCPServer("sdk")
else:
    from mcp.server.fastmcp import Context, FastMCP

    server, where = FastMCP("sdk", **where), {}

if "STARTS" in os.environ:
    with open(os.environ["STARTS"], "a") as starts:
        starts.write("started\n")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@server.tool()
async def slow(text: str, seconds: float, ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    try:
        await anyio.sleep(seconds)
    except anyio.get_cancelled_exc_class():
        notes.append("cancelled")
        raise
    return text


@server.tool(name="a/b c.é")
def odd_name() -> str:
    return "odd"


@server.tool()
def broken() -> str:
    raise ValueError("it broke")


notes = []


@server.resource("notes://all")
def all_notes() -> str:
    return ",".join(notes)


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


if is_sdk2:

    class Name(BaseModel):
        name: str
        times: int = 2

    def ask_name() -> Elicit[Name]:
        return Elicit("Who are you?", Name)

    @server.tool()
    def hello(who: Annotated[ElicitationResult[Name], Resolve(ask_name)]) -> str:
        return who.data.name * who.data.times if who.action == "accept" else who.action

    @server.tool()
    async def note(text: str, ctx: Context) -> str:
        notes.append(text)
        await ctx.info(f"noted {text}")
        await ctx.notify_resource_updated("notes://all")
        return "noted"

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(odd_name, name="grown")
        await ctx.notify_tools_changed()
        return "grown"


server.run(transport, **where)
