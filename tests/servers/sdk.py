"""A server on the official Python SDK."""

import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("sdk")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@server.tool()
async def slow(text: str, seconds: float) -> str:
    await anyio.sleep(seconds)
    return text


@server.tool(name="a/b c.é")
def odd_name() -> str:
    return "odd"


@server.tool()
def broken() -> str:
    raise ValueError("it broke")


server.run()
