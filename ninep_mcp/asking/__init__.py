"""Ask the owner, at a terminal, about the calls that wait for approval."""
