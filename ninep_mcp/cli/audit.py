"""mcpfs audit. It reads the files, so it needs no daemon."""

import contextlib
import errno
import heapq
import os
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from ninep_mcp.audit import journal
from ninep_mcp.cli.usage import parse
from ninep_mcp.config import load
from ninep_mcp.config.folder import open_config
from ninep_mcp.config.records import AUDIT_KEPT, AUDIT_OVERFLOW
from ninep_mcp.errors import Error
from ninep_mcp.formats import exact_json
from ninep_mcp.formats.terminal import escape_invisible

_AUDIT = """Usage: mcpfs audit [options]

Show the audit log, oldest first: each call, each refusal with its rule, and who approved what.

Options:
  -f                then go on showing lines as they come
  --view NAME       only that view's
  --refused         only what a rule or the owner refused
  --json            each line as JSON
"""
_POLL = 0.2

Line = dict[str, Any]


def audit_(words: list[str]) -> None:
    options = parse("audit", _AUDIT, words)
    folder = open_config(options["--config"])
    if not (path := load.audit_path(folder, load.read(folder).yaml)):
        raise Error(errno.ENOENT, "the audit log is off; see audit in mcpfs(5)")
    logs = [_Log(path), _Log(path + AUDIT_OVERFLOW)]
    while True:
        journal.recover()
        for line in heapq.merge(*(log.new_lines() for log in logs), key=lambda line: str(line.get("time"))):
            if options["--view"] in (None, line.get("view")) and ("rule" in line or not options["--refused"]):
                print(exact_json.dumps(line) if options["--json"] else _text(line), flush=options["-f"])
        if not options["-f"]:
            return
        time.sleep(_POLL)


class _Log:
    """A log and its older files. The last that was read stays open, to be read on after it is rotated."""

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


def _text(line: Line) -> str:
    what = f"{line.get('server')}/{line['tool'] if 'tool' in line else '.prompts/' + str(line.get('prompt'))}"
    fields = [line.get("time"), line.get("view"), what, line.get("outcome"), f"exit {line.get('exit')}"]
    fields += [f"{line['rule']}: {line.get('reason')}"] if "rule" in line else []
    for key, verb in (("approval", "approved"), ("denial", "denied")):
        fields += [f"{verb} by {line[key]['by']['peer']}"] if key in line else []
    fields += [exact_json.dumps(line["arguments"])] if "arguments" in line else []
    return "\t".join(escape_invisible(str(field)) for field in fields)
