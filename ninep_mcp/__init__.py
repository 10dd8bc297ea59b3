"""MCP servers as a 9P file tree."""

__version__ = "0.3.0"
