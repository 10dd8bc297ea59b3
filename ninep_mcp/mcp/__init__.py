"""An MCP client. It does not depend on 9P."""
