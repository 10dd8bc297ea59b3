"""The framing of a call's argv file: words that each end in a NUL.

The daemon never reads a file that a word names, so a caller sends those along: a first word --frame=N,K says that
N words follow, and then K pairs of a name and its content. It also shows whether all of them arrived.
"""

import errno
import os
import re
from collections.abc import Iterator, Sequence

from ninep_mcp.errors import Error

_FRAME = rb"--frame=([0-9]{1,9}),([0-9]{1,9})"
MAX_WORDS = 65536


def script(path: str) -> str:
    """Return a shell script, with the functions that frame its words put in. They are in argv.sh, beside this file."""
    with open(path) as file, open(os.path.join(os.path.dirname(__file__), "argv.sh")) as shared:
        return file.read().replace("# argv.sh goes here\n", shared.read())


def stand_alone(words: Sequence[str]) -> list[bool]:
    """Return, for each word, whether it is certainly not the value of a --key before it."""
    before = ["", *words][: len(words)]
    return [not word.startswith("--") or "=" in word or word in ("--json", "--help") for word in before]


def files_named(words: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield each file that the words may name ("-" is stdin), and whether that is certain without the schema."""
    for word, sure in zip(words, stand_alone(words), strict=True):
        name, _, value = word.partition("=")
        if word == "-" and sure:
            yield "-", True
        elif name.endswith("@") and "=" in word:
            yield value, sure


def pack(words: Sequence[bytes], files: dict[bytes, bytes]) -> bytes:
    frame = b"--frame=%d,%d" % (len(words), len(files))
    return b"\0".join([frame, *words, *(part for pair in files.items() for part in pair), b""])


def unpack(data: bytes) -> tuple[list[str], dict[str, bytes]]:
    if data.count(b"\0") > MAX_WORDS:
        raise Error(errno.EINVAL, f"more than {MAX_WORDS} words, or a file with NUL bytes")
    parts = [] if data == b"\0" else data.removesuffix(b"\0").split(b"\0")
    count = len(parts)
    if frame := re.fullmatch(_FRAME, parts[0] if parts else b""):
        count, parts = int(frame[1]), parts[1:]
        if len(parts) > count + 2 * int(frame[2]):
            raise Error(errno.EINVAL, "a file given as an argument has NUL bytes, so it is not UTF-8 text")
        if len(parts) < count + 2 * int(frame[2]) or not data.endswith(b"\0"):
            raise Error(errno.EINVAL, "the arguments did not all arrive, so nothing was called")
    words = [part.decode(errors="surrogateescape") for part in parts[:count]]
    names = [part.decode(errors="surrogateescape") for part in parts[count::2]]
    return words, dict(zip(names, parts[count + 1 :: 2], strict=True))
