"""A small MCP server, for mcpfs demo."""
