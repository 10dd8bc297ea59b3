"""A view of the hub, shown as one MCP server. It runs in the daemon; mcpfs bridge only relays to it."""
