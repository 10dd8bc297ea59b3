"""Read a log and its older files, also while it grows and is rotated."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from ninep_mcp.config.records import AUDIT_KEPT
from ninep_mcp.formats import exact_json

Line = dict[str, Any]


class Reader:
    """The last file that was read stays open, to be read on after it is rotated."""

    def __init__(self, path: str) -> None:
        self._paths = [*(f"{path}.{age}" for age in range(AUDIT_KEPT, 0, -1)), path]
        self._last: BinaryIO | None = None

    def new_lines(self) -> Iterator[Line]:
        with contextlib.ExitStack() as stack:
            files: list[BinaryIO] = []
            for path in filter(os.path.isfile, self._paths):
                with contextlib.suppress(FileNotFoundError):
                    files.append(stack.enter_context(open(path, "rb")))
            if last := self._last:
                same = [at for at, file in enumerate(files) if os.path.sameopenfile(file.fileno(), last.fileno())]
                files = [stack.enter_context(last), *files[same[-1] + 1 if same else 0 :]]
            for file in files:
                yield from _lines(file)
            if files:
                self._last = open(os.dup(files[-1].fileno()), "rb")  # noqa: SIM115
                self._last.seek(min(files[-1].tell(), os.fstat(files[-1].fileno()).st_size))


def _lines(file: BinaryIO) -> Iterator[Line]:
    """Give the whole lines. One that a full disk cut short is passed over."""
    for text in file:
        if not text.endswith(b"\n"):
            file.seek(-len(text), os.SEEK_CUR)
            return
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(line := exact_json.loads(text), dict):
                yield line
