"""Escape a server's text, so that it cannot control a terminal."""

import re

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"  # compiled only if it is used


def escape_controls(text: str) -> str:
    """Replace control characters, except tab and newline, with backslash escapes."""
    return re.sub(_CONTROL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
