"""Serve one slot: pass its words to the daemon as a call, a read or a search, and give back the outcome."""

import contextlib
import errno
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from ninep_mcp.clientlib.call import Call, Cancelled, failure
from ninep_mcp.clientlib.connector import ViewConnector
from ninep_mcp.clientlib.paths import search
from ninep_mcp.clientlib.pool import Pool
from ninep_mcp.errors import BAD_ARGUMENTS, DONE, NEVER_SENT, TOOL_FAILED, UNKNOWN, Error, from_os, status_if_unsent
from ninep_mcp.export.folder import CALLS, ExportFolder, File
from ninep_mcp.export.slots import Slot
from ninep_mcp.formats import names
from ninep_mcp.formats.terminal import escape_chunks, escape_controls
from ninep_mcp.ninep.client import Client
from ninep_mcp.schema import argv

_MAX_KEPT_CALLS, _MAX_KEPT_BYTES = 1000, 1 << 30  # of attachments
_BLOCK = 4096  # what the smallest file takes on disk
_READ_SIZE = 1 << 16  # the most that a caller who does not read its output makes us hold
_PATIENCE, _TRIES = 2.0, 15  # seconds for the daemon to answer before a caller's signal is acted on, and how often
_SILENT = "the mcpfs daemon does not answer; a signal may have stopped it"

_Outcome = tuple[int, str, Iterable[bytes]]  # the exit status, the error, and the output
_NO_SUCH_TOOL: _Outcome = BAD_ARGUMENTS, "there is no such tool any more", ()


class _Call(Call):
    def cancel(self) -> None:
        """Give up soon on a silent daemon. When it goes on, the loss of the connection cancels the call."""
        if _is_silent(self.client):
            self.client.close()
            raise Error(errno.ETIMEDOUT, _SILENT)
        super().cancel()


class Calls:
    def __init__(self, connector: ViewConnector, folder: ExportFolder) -> None:
        self.programs: frozenset[str] = frozenset()  # the paths of the programs. A caller may name no other
        self._connector, self._pool, self._folder = connector, Pool(self._dial), folder
        self._serving = threading.local()  # has the thread's slot
        self._kept: deque[tuple[list[str], int]] = deque()  # the directories of attachments, each with its size
        self._keeping = threading.Lock()

    def serve(self, slot: Slot) -> None:
        self._serving.slot = slot
        way = {".read": self._read, ".search": self._search}.get(slot.tool.rpartition("/")[2], self._call)
        with contextlib.ExitStack() as stack:
            try:
                status, error, output = way(slot, stack) if slot.tool in self.programs else _NO_SUCH_TOOL
            except Cancelled:
                status, error, output = NEVER_SENT, "cancelled before it was sent", ()
            error = f"{escape_controls(error) if '2' in slot.terminals else error}\n" if error else ""
            with contextlib.suppress(Error):  # with no last line, the caller knows that its output is cut short
                output = escape_chunks(output) if "1" in slot.terminals else output
                slot.finish(status, error.encode(errors="replace"), output)

    def _dial(self) -> Client:
        """Connect once the daemon answers, since the caller is not heard while a connection is being made."""
        for _ in range(_TRIES):
            if not _is_silent(self._connector):
                return self._connector.connect()
            try:
                self._serving.slot.check()
            except Cancelled:
                break
        raise Error(errno.ENOTCONN, _SILENT)

    def _connect(self, slot: Slot, stack: contextlib.ExitStack) -> Client:
        """Return a connection whose waits end as soon as the caller cancels or dies."""
        client = stack.enter_context(self._pool.connection())
        client.iounit, client.before_reply = _READ_SIZE, lambda: slot.wait(client.fileno())
        return client

    def _call(self, slot: Slot, stack: contextlib.ExitStack) -> _Outcome:
        """The words go on to the daemon as they come, so that its limits on the view hold for them."""
        call = None
        try:
            for piece, is_last in slot.words():
                call = call or stack.enter_context(_Call(self._connect(slot, stack), slot.tool.split("/")[:-1]))
                if not is_last:
                    call.write_ahead(piece)
            assert call is not None
            reply = call.run("argv", piece, partial(call.tell_if_waiting, lambda notice: slot.announce("waiting")))
            try:
                self._keep_attachments(call.path, reply.attachments)
            except OSError as error:
                problem = from_os(error, "the call has ended, but its attachments cannot be written")
                return reply.status or UNKNOWN, problem.message, reply.output
        except (Error, Cancelled) as fault:
            reply = failure(fault, call)
        return reply.status, str(reply.error or ""), reply.output

    def _read(self, slot: Slot, stack: contextlib.ExitStack) -> _Outcome:
        try:
            piece, is_last = next(slot.words())
            words = argv.unpack(piece)[0] if is_last else []
            if len(words) != 1 or words[0] in ("", "--help"):
                raise Error(errno.EINVAL, "usage: SERVER/.read URI")
            client = self._connect(slot, stack)
            file = client.open([*slot.tool.split("/")[:-1], ".resources", ".uri", names.encode_uri(words[0])])
            client.before_reply = None
            return DONE, "", stack.enter_context(file).chunks()
        except Error as error:
            status = {errno.EINVAL: BAD_ARGUMENTS, errno.ENOTCONN: NEVER_SENT}.get(error.errno, TOOL_FAILED)
            return status, error.message, ()

    def _search(self, slot: Slot, stack: contextlib.ExitStack) -> _Outcome:
        try:
            piece, is_last = next(slot.words())
            if not is_last:
                raise Error(errno.EINVAL, "the query is too long")
            return search(self._connect(slot, stack), piece)
        except Error as error:
            return status_if_unsent(error), error.message, ()

    def _keep_attachments(self, path: list[str], attachments: Mapping[str, Iterator[bytes]]) -> None:
        """Write them where the result's text says that they are, and remove the oldest that are past the limits."""

        def counted(content: Iterator[bytes]) -> Iterator[bytes]:
            for chunk in content:
                sizes.append(len(chunk))
                yield chunk

        if not attachments:
            return
        sizes = [_BLOCK * (len(attachments) + 1)]
        files = {name: File(counted(content)) for name, content in attachments.items()}
        self._folder.add(path[:-2], {CALLS: {str(int(path[-1])): {**files}}})
        with self._keeping:
            (kept := self._kept).append((path, sum(sizes)))
            while len(kept) > _MAX_KEPT_CALLS or (len(kept) > 1 and sum(size for _, size in kept) > _MAX_KEPT_BYTES):
                self._folder.remove(kept.popleft()[0])


def _is_silent(place: Client | ViewConnector) -> bool:
    try:
        Client(place.address, place.token, _PATIENCE).close()
    except (OSError, Error) as error:
        return error.errno == errno.ETIMEDOUT
    return False
