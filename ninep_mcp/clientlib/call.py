"""Make one call, and get its own outcome. The commands, Python and exported folders all call through this.

It takes six round trips on one open of .new: walk, open, read the number, write the arguments, read the reply, clunk.
The open keeps the call in the daemon until it is closed, and the loss of the connection cancels the call.
A call that reuses the open of the one before takes three.
"""

import contextlib
import errno
import re
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping

from ninep_mcp.errors import DONE, NEVER_SENT, RESTARTING, TOOL_FAILED, UNKNOWN, Error, ExitStatus, status_if_unsent
from ninep_mcp.ninep.client import Client, File, Lost
from ninep_mcp.ninep.codec import ORDWR, OREAD, SHORT_READ

_MAY_PASS = errno.ENOTCONN, errno.EAGAIN, errno.ECONNRESET, errno.ETIMEDOUT, RESTARTING
_FIRST_PAUSE, _MAX_PAUSE, _MAX_ASKED = 0.5, 30.0, 3600.0


class Cancelled(KeyboardInterrupt):
    """The caller wants its call cancelled, and waits to be told how far it got.

    Raise it from a signal's handler, or from the client's before_reply.
    """


class Reply(namedtuple("Reply", "status error output json attachments", defaults=[(), (), {}])):
    """The content is read only as it is taken. Take the output before the JSON, and while the Call is open."""

    status: ExitStatus
    error: Error | None
    output: Iterable[bytes]  # what mcpfs call prints: the result as text, or whole if the words had --json
    json: Iterable[bytes]
    attachments: Mapping[str, Iterator[bytes]]  # by a name such as 1.png

    def text(self) -> str:
        """Take the output as text."""
        return b"".join(self.output).decode(errors="replace")


class Call(contextlib.AbstractContextManager["Call"]):
    """If anything here raises Error or Cancelled, failure() says what became of the call."""

    def __init__(self, client: Client, tool: list[str], *, in_background: bool = False, reuses: bool = False) -> None:
        """tool is the path of a tool or a prompt. Raises NoSuchName if it is not there.

        A call in the background is made by start(), and any other by run(). One that reuses leaves its open for the
        next call on the connection; the daemon then need not keep it once it has given the reply.
        """
        self.client, self.tool = client, tool
        self.path: list[str] = []  # of the call's directory
        self.may_have_run = False
        self._mode = OREAD if in_background else ORDWR
        self._reuses, self._is_reusable = reuses, False
        self._file = (reuses and self._take_kept()) or client.across_restart(lambda: client.walk([*tool, ".new"]))
        self._has_own_client = self._has_asked = False
        self._unread = b""  # of the reply

    def __exit__(self, *exception: object) -> None:
        self.client.before_reply = None
        if self._is_reusable:
            self.client.kept = self.tool, self._file.fid
        else:
            self._file.close()
        if self._has_own_client:
            self.client.close()

    def reserve(self) -> list[str]:
        """Return the path of the call's directory. Open its progress or trace before run(), to miss nothing."""
        if not self.path:
            self._set_number(self.client.across_restart(self._read_number))
        return self.path

    def write_ahead(self, part: bytes) -> None:
        """Pass on the next part of the arguments, which must fit one message. Only run() starts the call."""
        self.reserve()
        self._file.write(b"more\n" + part)

    def set_timeout(self, duration: str) -> None:
        self.client.write([*self.reserve(), "ctl"], f"timeout {''.join(duration.split())}".encode(errors="replace"))

    def run(self, form: str, arguments: bytes, follow: Callable[[], object], *, takes_questions: bool = False) -> Reply:
        """Send the call, run follow, and wait for the end. form is "args" for one JSON object, or "argv" for words.

        Any exception but Error cancels the call. Cancelled is passed on only if nothing had been sent.
        """
        self.reserve()
        header = f"{form} {len(arguments)}{' ask' * takes_questions}{' again' * self._reuses}\n"
        try:
            self._send(header.encode() + arguments)
            follow()
            return self._read_reply()
        except Cancelled:
            if not self.may_have_run:
                raise
            self.cancel()
            return self._read_directory()
        except BaseException as fault:
            if self.may_have_run and not isinstance(fault, Error):
                with contextlib.suppress(Error):
                    self.cancel()
            raise
        finally:
            self.client.before_reply = None

    def start(self, words: bytes) -> Reply | None:
        """Send a call that outlives the connection. Return its reply if it has been refused already.

        Any other reply is left unread, since the daemon keeps it for longer then.
        """
        self.client.write([*self.reserve(), "ctl"], b"decline")
        self.may_have_run = True
        with contextlib.suppress(Error):  # its files say what became of it; if the connection is lost, they raise
            self.client.write([*self.path, "argv"], words)
        is_refused = int(self.status().get("exit", DONE)) not in (DONE, TOOL_FAILED, UNKNOWN)
        return self._read_directory() if is_refused else None

    def tell_if_waiting(self, tell: Callable[[str], object]) -> None:
        """For follow: wait until the call ends, or until it waits for approval, and then tell a line on that."""
        # The call must go on even if that line cannot be had or shown.
        with contextlib.suppress(Error, OSError), self.client.open([*self.path, "notice"]) as file:
            if line := file.chunk():
                tell(line.decode().strip())

    def status(self) -> dict[str, str]:
        return dict(line.split(": ", 1) for line in self._read("status").decode(errors="replace").split("\n")[:-1])

    def cancel(self) -> None:
        """Cancel the call after an interruption, which may have left the connection in the middle of a request.

        The call goes on by a new connection, which can still tell whether it had been sent, or had even ended.
        """
        with self.client:
            try:
                self.client = self.client.another_connection()
            except OSError as error:
                raise Lost(f"cannot reach the daemon: {error.strerror}") from None
            self._has_own_client, self._is_reusable = True, False
            self._file = self.client.open([*self.path, "wait"])  # this keeps the call, as the old open did
            self.client.write([*self.path, "ctl"], b"cancel")

    def _send(self, request: bytes) -> None:
        self.may_have_run = True
        try:
            self._file.write(request)
        except Error:
            self.may_have_run = not self.client.is_usable  # or it is the daemon's refusal
            raise

    def _read_reply(self) -> Reply:
        header, _, self._unread = (first := self._file.chunk()).partition(b"\n")
        status, number, *sizes = map(int, header.split())
        is_whole = len(self._unread) == sum(sizes) and len(first) <= SHORT_READ
        self._is_reusable = self._reuses and not status and is_whole
        message, names, output, json = map(self._next_part, sizes)
        error = _error(status, number, b"".join(message))
        attachments = self._attachments(b"".join(names).decode().split())
        if error and (status, number) == (NEVER_SENT, errno.EAGAIN) and not self._reuses:
            with contextlib.suppress(Error):  # the outcome is known, whatever becomes of this read
                error.retry_after = float(self.status().get("retry_after", 0))
        return Reply(ExitStatus(status), error, output, json, attachments)

    def _read_directory(self) -> Reply:
        """Wait for the end, and get the reply from the call's own files."""
        status, fields = ExitStatus(int(self._read("wait") or NEVER_SENT)), self.status()
        if error := _error(status, getattr(errno, fields.get("errno", ""), errno.EIO), self._read("error")):
            error.retry_after = float(fields.get("retry_after", 0))
        attachments = self._attachments(entry.name for entry in self.client.entries(self.path))
        return Reply(status, error, self._chunks("out"), self._chunks("json"), attachments)

    def _attachments(self, names: Iterable[str]) -> dict[str, Iterator[bytes]]:
        return {name: self._chunks(name) for name in names if re.fullmatch(r"[0-9]+\.[^\W_]+", name)}

    def _take_kept(self) -> File | None:
        """Reserve this call on the open that the last one left, if that was of the same tool and still works."""
        if self.client.kept is None:
            return None
        (tool, fid), self.client.kept = self.client.kept, None
        file = File(self.client, fid)
        if tool == self.tool:
            with contextlib.suppress(Error):  # nothing has been sent, and a new open will say what is wrong
                self._set_number(file.chunk())
                return file
        file.close()
        return None

    def _set_number(self, line: bytes) -> None:
        self.path = [*self.tool, ".calls", line.decode().strip()]

    def _read_number(self) -> bytes:
        if self._has_asked:  # of a daemon that has since been replaced
            self._file = self.client.walk([*self.tool, ".new"])
        self._has_asked = True
        self._file.open(self._mode)
        return self._file.chunk()

    def _read(self, name: str) -> bytes:
        return self.client.read([*self.path, name])

    def _chunks(self, name: str) -> Iterator[bytes]:
        with self.client.open([*self.path, name]) as file:
            yield from file.chunks()

    def _next_part(self, size: int) -> Iterator[bytes]:
        while size:
            data = self._unread or self._file.chunk()
            if not data:
                raise Lost("the daemon's reply ended early")
            part, self._unread = data[:size], data[size:]
            size -= len(part)
            yield part


def _error(status: int, number: int, message: bytes) -> Error | None:
    return Error(number, message.decode().removesuffix("\n")) if status else None


def failure(fault: Error | Cancelled, call: Call | None) -> Reply:
    """Return the reply for a fault in making a call, or in getting its outcome."""
    may_have_run = call is not None and call.may_have_run
    if isinstance(fault, Cancelled):
        fault = Error(errno.ECANCELED, "cancelled" if may_have_run else "cancelled before it was sent")
    if may_have_run:
        return Reply(UNKNOWN, Error(fault.errno, f"{fault}; the outcome is unknown"))
    return Reply(status_if_unsent(fault), fault.copy())


def repeating(attempt: Callable[[], Reply], retries: int, sleep: Callable[[float], object]) -> Reply:
    """Try a call again while it was never sent and the cause may pass. Return the last attempt's reply."""
    last = attempt()
    for repeats in range(retries):
        if last.status != NEVER_SENT or last.error is None or last.error.errno not in _MAY_PASS:
            break
        sleep(max(min(_FIRST_PAUSE * 2.0 ** min(repeats, 10), _MAX_PAUSE), min(_asked(last.error), _MAX_ASKED)))
        last = attempt()
    return last


def _asked(error: Error) -> float:
    """An error from before there was a call, as in connecting, comes by 9P with no fields, so its words say when."""
    said = re.search(r"; (?:retry after|try again in) ([0-9]+) s\b", error.message)
    return error.retry_after or (float(said[1]) if said else 0)
