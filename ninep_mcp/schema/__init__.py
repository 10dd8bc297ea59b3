"""Use a tool's input schema at a shell: make its help, and turn words into typed arguments."""
