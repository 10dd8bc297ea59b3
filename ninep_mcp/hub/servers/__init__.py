"""The MCP servers: their connections, lists, resources, logs and credentials."""
