"""The mcpfs command: the only place that prints or exits."""
