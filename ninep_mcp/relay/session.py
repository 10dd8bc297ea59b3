"""One client's 9P session, carried over one connection to the daemon after another. There is no I/O here.

Frames pass through with their own tags and fids. The relay notes each fid's path and open, and on a new connection
restores a fid when it is first needed. Requests that had no answer are then simply tried again.

One rule keeps that from repeating a call. A write, or a read of a file that calls, uses its fid; and a fid that has
been used is broken once the connection is lost, so that every read and write of it fails.
"""

import errno
import struct
import time
from collections.abc import Callable

from ninep_mcp.errors import Error
from ninep_mcp.ninep import codec
from ninep_mcp.relay.fids import CALL_FILES, RESULT_FILES, STREAM, Fid, Path, Restoration, Streams, restore, with_tag

MAX_FIDS = 1 << 17
_MODE_AT = 11  # in a Topen or a Tlopen
_NUMBER = struct.Struct("<I").unpack_from
_READ, _WRITE, _WALK, _FLUSH = codec.Tread.number, codec.Twrite.number, codec.Twalk.number, codec.Tflush.number
_ATTACH, _OPENS = codec.Tattach.number, (codec.Topen.number, codec.Tlopen.number)
_CLUNKS = codec.Tclunk.number, codec.Tremove.number
_REFUSED = {
    codec.Tauth.number: Error(errno.ENOENT, "authentication not required"),
    codec.Tswitch.number: Error(errno.EOPNOTSUPP, "a relay carries only 9P; use the view's own address"),
}
_UNKNOWN = Error(errno.EIO, "the daemon went away while this file was in use; the outcome is unknown")
_NO_FID = Error(errno.EBADF, "fid unknown or out of range")

Frame = bytes | memoryview


class ProtocolError(Exception):
    """One side has sent something after which the session cannot go on."""


class _Request:
    __slots__ = ("arrived", "end", "fid", "frame", "is_use", "link", "made", "names", "tag", "type")

    def __init__(self, frame: bytes) -> None:
        self.frame, self.type, self.tag = frame, frame[4], frame[5] | frame[6] << 8
        self.fid: Fid | None = None
        self.made: Fid | None = None  # the fid that it makes or moves
        self.names: list[str] = []
        self.link = 0  # the last connection that it was sent on
        self.end = 0  # where it ends, among the bytes of that connection
        self.is_use = False
        self.arrived = time.monotonic()


class Session:
    def __init__(self, reply: Callable[[Frame], object], drop: Callable[[], None], unread: dict[Path, object]) -> None:
        """unread has the tools whose .result the relay's clients have yet to read, each with the daemon that has it."""
        self.version, self.msize = "", codec.FIRST_MSIZE
        self.kept = 0  # bytes of requests that have no answer yet
        self.held: dict[int, _Request] = {}  # those of them that the daemon does not have, oldest first
        self._reply, self._drop_client, self._unread = reply, drop, unread
        self._requests: dict[int, _Request] = {}
        self._fids: dict[int, Fid] = {}
        self._restorations: dict[int, tuple[Fid, Restoration]] = {}  # by tag
        self._streams = Streams()
        self._send: Callable[[bytes], int] | None = None
        self._link, self._attach_name = 1, ""
        self._daemon: object = None

    def connected(self, send: Callable[[bytes], int], attach_name: str, daemon: object) -> None:
        """send queues a frame, and returns how many bytes it has taken so far. daemon differs for each new one."""
        if self._daemon not in (None, daemon):
            self._streams.carry_over(self._open_paths())
        self._send, self._attach_name, self._daemon = send, attach_name, daemon
        self._release()

    def lost(self, written: int) -> None:
        """The connection has ended, and only so many of its bytes had left."""
        link, self._link, self._send = self._link, self._link + 1, None
        for request in self._requests.values():
            if request.fid and request.is_use and request.link == link and request.end > written:
                request.fid.uses -= 1
            request.is_use = False
        for fid in self._fids.values():
            fid.is_broken |= fid.uses > 0
        for fid, _ in self._restorations.values():
            fid.busy_with = None
        self._restorations.clear()
        self.held = dict(self._requests)
        for request in list(self.held.values()):
            if request.type == _FLUSH:
                self._finish_flush(request)
            elif request.type in _CLUNKS and request.link == link:
                self._answer_clunk(request)
        self._release()

    def fail_held(self, error: Error, *, before: float) -> None:
        """Give up on the held requests that arrived before then."""
        for request in [each for each in self.held.values() if each.arrived <= before]:
            self._fail(request, error)
        self._release()

    def from_client(self, frame: bytes) -> None:
        request = _Request(frame)
        if request.tag in self._requests:
            raise ProtocolError
        self._requests[request.tag] = request
        self.kept += len(frame)
        try:
            self._bind(request)
        except Error as error:
            self._fail(request, error)
            return
        if not self._advance(request):
            self.held[request.tag] = request
        elif self.held and request.type == _FLUSH:
            self._release()

    def from_daemon(self, frame: Frame) -> None:
        tag, kind = frame[5] | frame[6] << 8, frame[4]
        if tag in self._restorations:
            self._restore(tag, bytes(frame))
        elif (request := self._requests.get(tag)) is None or tag in self.held:
            raise ProtocolError
        elif kind == codec.Rrestart.number:
            if request.fid and request.is_use:
                request.fid.uses -= 1
            request.is_use, self.held[tag] = False, request
            return
        elif request.type == _FLUSH:
            self._finish_flush(request)
        else:
            self._finish(request, self._note(request, frame) if kind == request.type + 1 else frame)
        if self.held:
            self._release()

    def _bind(self, request: _Request) -> None:
        """Find a request's fid, and add the one that it makes. Raises Error."""
        if not self.version:
            raise Error(errno.EPROTO, "Tversion must come first")
        if request.type == _FLUSH:
            codec.Tflush.decode(request.frame)
            return
        if request.type in _REFUSED or len(request.frame) < codec.READ_HEADER:
            raise _REFUSED.get(request.type, Error(errno.EOPNOTSUPP)).copy()
        (number,) = _NUMBER(request.frame, 7)
        if request.type != _ATTACH:
            request.fid = self._fids.get(number)
            if request.fid is None:
                raise _NO_FID.copy()
            if request.type == _READ:
                codec.Tread.decode(request.frame)
            if request.type != _WALK:
                return
            _, number, request.names = codec.Twalk.decode(request.frame)
            if number == request.fid.number:
                request.made = request.fid
                return
        if number in self._fids or number == codec.NOFID:
            raise Error(errno.EBADF, "fid already in use")
        if len(self._fids) >= MAX_FIDS:
            raise Error(errno.EAGAIN, f"past the relay's limit on fids ({MAX_FIDS})")
        request.made = self._fids[number] = Fid(number, request)

    def _advance(self, request: _Request) -> bool:
        """Send a request or answer it, and return True; or return False if it has to wait."""
        fid, kind, frame = request.fid, request.type, request.frame
        if kind == _FLUSH:
            old = self._requests.get(*codec.Tflush.decode(frame))
            if old is None or old is request or old.tag in self.held:
                self._finish_flush(request)
                return True
        elif fid is not None:
            if fid.busy_with not in (None, request):
                return False
            if fid.is_gone or (fid.is_broken and kind in (_READ, _WRITE, *_OPENS)):
                self._fail(request, _NO_FID if fid.is_gone else _UNKNOWN)
                return True
            if kind in _CLUNKS and fid.link != self._link:
                self._forget(fid)
                self._answer_clunk(request)
                return True
        if self._send is None or request.link == self._link or request.tag in self._restorations:
            return False  # with the same link, it has had Rrestart
        if fid is None:
            frame = with_tag(self._attach(request.made), request.tag) if request.made else frame
        elif fid.link != self._link:
            self._begin_restoring(fid, self._send)
            return False
        elif kind == _READ and fid.name == STREAM:
            if gap := self._streams.read_in_gap(fid.path, frame, self.msize - codec.READ_HEADER):
                self._finish(request, codec.Rread.encode(request.tag, (gap,)))
                return True
            frame = self._streams.for_daemon(fid.path, frame)
        elif kind == _WRITE or (kind == _READ and fid.is_used_by_reading):
            request.is_use = True
            fid.uses += 1
            if kind == _WRITE:
                self._expect_result(fid)
        elif kind in _CLUNKS:
            self._forget(fid)
        elif request.made is fid:
            fid.busy_with = request
        self.held.pop(request.tag, None)
        request.link, request.end = self._link, self._send(frame)
        return True

    def _note(self, request: _Request, reply: Frame) -> Frame:
        """Learn from a reply that is no error, and return it as the client should have it."""
        fid, made = request.fid, request.made
        if made is not None:
            if fid is None or len(codec.Rwalk.decode(reply)[0]) == len(request.names):
                made.move(fid.path if fid else (), request.names)
                made.link, made.busy_with = self._link, None
        elif fid is None:
            pass
        elif request.type in _OPENS:
            fid.opened_by = request.frame
        elif request.type == _WRITE:
            self._expect_result(fid)  # again, as someone may have read the one before meanwhile
        elif fid.name == STREAM:
            return self._streams.for_client(fid.path, request.frame, bytes(reply))
        elif self._unread and fid.name in RESULT_FILES and request.type == _READ and fid.path[:-1] in self._unread:
            if len(reply) > codec.READ_HEADER:
                self._unread.pop(fid.path[:-1], None)
            elif self._unread.get(fid.path[:-1], self._daemon) != self._daemon:
                return self._error(request, Error(errno.EIO, "the result has gone with the daemon that had it"))
        return reply

    def _expect_result(self, fid: Fid) -> None:
        if fid.name in CALL_FILES and fid.opened_by and fid.opened_by[_MODE_AT] & 3 == codec.OWRITE:
            self._unread[fid.path[:-1]] = self._daemon

    def _release(self) -> None:
        """Try each held request again. One that ends may free another that came before it."""
        count = -1
        while count != len(self.held):
            count = len(self.held)
            for request in list(self.held.values()):
                if request.tag in self.held:
                    self._advance(request)

    def _attach(self, fid: Fid) -> bytes:
        """Return an attach with the relay's own token, whatever name the client gave."""
        fields = fid.number, codec.NOFID, codec.RELAY, self._attach_name
        is_linux = self.version == codec.LINUX
        return codec.Tlattach.encode(0, (*fields, codec.NOFID)) if is_linux else codec.Tattach.encode(0, fields)

    def _begin_restoring(self, fid: Fid, send: Callable[[bytes], int]) -> None:
        free = (it for it in reversed(range(codec.NOTAG)) if it not in self._requests and it not in self._restorations)
        if (tag := next(free, None)) is None:
            raise ProtocolError
        fid.busy_with = steps = restore(fid, self._attach(fid))
        self._restorations[tag] = fid, steps
        send(with_tag(next(steps), tag))

    def _restore(self, tag: int, reply: bytes) -> None:
        """Take the next step of a restoration. If it fails, so do the requests that wait for it."""
        fid, steps = self._restorations[tag]
        assert self._send is not None
        try:
            self._send(with_tag(steps.send(reply), tag))
        except StopIteration as end:
            del self._restorations[tag]
            fid.busy_with, fid.link = None, 0 if end.value else self._link
            for request in list(self.held.values()) if end.value else ():
                if request.fid is fid and request.type not in _CLUNKS:
                    self._give_up(request, with_tag(end.value, request.tag))

    def _answer_clunk(self, request: _Request) -> None:
        """Answer a clunk that the daemon will not. Closing argv is what starts its call, so that cannot succeed."""
        assert request.fid is not None
        if request.type == codec.Tremove.number:
            self._fail(request, Error(errno.EACCES))
        elif request.fid.name == "argv" and request.fid.uses:
            self._fail(request, _UNKNOWN)
        else:
            self._finish(request, codec.Rclunk.encode(request.tag))

    def _finish_flush(self, flush: _Request) -> None:
        old = self._requests.get(*codec.Tflush.decode(flush.frame))
        if old is not None and old.arrived <= flush.arrived and old is not flush and old.type != _FLUSH:
            (self._give_up if old.tag in self.held else self._finish)(old, b"")
        self._finish(flush, codec.Rflush.encode(flush.tag))

    def _error(self, request: _Request, error: Error) -> bytes:
        return codec.error_reply(self.version, self.msize, request.tag, error)

    def _fail(self, request: _Request, error: Error) -> None:
        if error is _UNKNOWN and self.version == codec.NATIVE:
            self._drop_client()  # our own clients take an error for the daemon's word that nothing has started
        self._give_up(request, self._error(request, error))

    def _give_up(self, request: _Request, reply: bytes) -> None:
        """End a request without the daemon. After a write that is left out, the rest could pass for other arguments."""
        if request.type == _WRITE and request.fid is not None:
            request.fid.is_broken = True
        self._finish(request, reply)

    def _finish(self, request: _Request, reply: Frame) -> None:
        del self._requests[request.tag]
        self.held.pop(request.tag, None)
        self.kept -= len(request.frame)
        if (made := request.made) is not None and made.busy_with is request:  # it was not made, or has not moved
            made.busy_with = None
            if made is not request.fid:
                self._forget(made)
        if reply:
            self._reply(reply)

    def _forget(self, fid: Fid) -> None:
        fid.is_gone = True
        del self._fids[fid.number]
        if fid.path in self._streams.gaps and fid.path not in self._open_paths():
            del self._streams.gaps[fid.path]

    def _open_paths(self) -> set[Path]:
        return {fid.path for fid in self._fids.values() if fid.opened_by}
