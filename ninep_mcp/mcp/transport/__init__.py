"""The ways to reach an MCP server: stdio, Streamable HTTP and HTTP+SSE."""
