"""9P2000 and 9P2000.L: the codec, a server and a small client. Knows no MCP."""
