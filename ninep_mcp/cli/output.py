"""Print messages, data and tables."""

import re
import sys
from collections.abc import Iterable, Sequence

from ninep_mcp.formats.terminal import escape_chunks, escape_controls


def complain(message: str) -> None:
    """Print a message as one line on standard error."""
    print("mcpfs:", escape_controls(re.sub(r"\s*\n\s*", " ", message.strip())), file=sys.stderr)


def emit(chunks: Iterable[bytes]) -> None:
    """Write to standard output, unchanged. On a terminal, control characters are escaped."""
    if sys.stdout.isatty():
        chunks = escape_chunks(chunks)
    sys.stdout.flush()
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def table(rows: Iterable[Sequence[str]]) -> None:
    rows = [[escape_controls(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    emit(f"{line}\n".encode() for line in lines)


def as_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2))


def json_or_table(is_json: bool, value: object, rows: Iterable[Sequence[str]]) -> None:
    return as_json(value) if is_json else table(rows)
