"""What a tool's input schema means to a person at a shell: its help, and words as typed arguments."""
