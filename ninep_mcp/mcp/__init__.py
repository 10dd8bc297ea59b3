"""An MCP client. Knows no 9P."""
