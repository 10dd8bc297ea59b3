"""What the relay remembers of a fid, and what it knows of the tree's names."""

import struct
from collections.abc import Generator

from ninep_mcp.ninep import codec

CALL_FILES = (".call", ".call.json")
RESULT_FILES = (".result", ".result.json")
STREAM = ".stream"
_MAX_GAP = 16 << 20
_SIZE = struct.Struct("<Q")
_SIZE_AT = {codec.Rgetattr.number: 56, codec.Rstat.number: 42}
_OFFSET_AT = 11  # in a Tread

Path = tuple[str, ...]
Restoration = Generator[bytes, bytes, bytes]


class Fid:
    def __init__(self, number: int, busy_with: object) -> None:
        self.number, self.name = number, ""
        self.path: Path = ()
        self.opened_by = b""  # the request that opened it
        self.link = 0  # the connection to the daemon that has it
        self.busy_with: object = busy_with  # what is making or moving it; other requests wait for that
        self.uses = 0  # requests that have reached the daemon, and that no fresh open could carry on from
        self.is_broken = False  # every read and write fails
        self.is_gone = False
        # A read may start a call, or gives part of something that another open might not give the rest of.
        self.is_used_by_reading = False

    def move(self, start: Path, names: list[str]) -> None:
        path = list(start)
        for name in names:
            path[-1:] = [] if name == ".." else [*path[-1:], *[name] * (name != ".")]
        self.path = tuple(path)
        self.name = path[-1].partition("@")[0] if path else ""  # .call is a link to .call@NUMBER
        is_content = self.name != ".index" and not {".resources", ".skills", ".views"}.isdisjoint(path[:-1])
        self.is_used_by_reading = is_content or self.name in (*CALL_FILES, *RESULT_FILES, ".new", ".export")


def restore(fid: Fid, attach: bytes) -> Restoration:
    """Give a fid to a new connection: yield each request, and take its reply. Return the reply that failed, if any."""
    walks = (codec.Twalk.encode(0, (fid.number, fid.number, [name])) for name in fid.path)
    for step in [attach, *walks, *([fid.opened_by] if fid.opened_by and not fid.is_broken else [])]:
        reply = yield step
        if reply[4] != step[4] + 1:
            if step is not attach:
                yield codec.Tclunk.encode(0, (fid.number,))
            return reply
    return b""


class Streams:
    """Keep an open .stream growing across daemons.

    A new daemon's stream starts from empty. tail -f would notice that only if it looked before the file had regained
    its size, and else would lose lines. So while the file stays open, the new lines follow on from where the old ones
    ended. What came before reads as spaces, which a reader of JSON skips.
    """

    def __init__(self) -> None:
        self.gaps: dict[Path, int] = {}  # where the present daemon's part of each begins
        self._ends: dict[Path, int] = {}  # as the client last saw them

    def carry_over(self, still_open: set[Path]) -> None:
        self.gaps = {path: end for path, end in self._ends.items() if path in still_open and end <= _MAX_GAP}
        self._ends = dict(self.gaps)

    def read_in_gap(self, path: Path, read: bytes, limit: int) -> bytes:
        """Return the data for a Tread that begins in the gap, and nothing for any other."""
        _, offset, count = codec.Tread.decode(read)
        return b" " * max(0, min(int(count), limit, self.gaps.get(path, 0) - int(offset)))

    def for_daemon(self, path: Path, read: bytes) -> bytes:
        return _shifted(read, _OFFSET_AT, -self.gaps.get(path, 0))[0]

    def for_client(self, path: Path, request: bytes, reply: bytes) -> bytes:
        if reply[4] in _SIZE_AT:
            reply, self._ends[path] = _shifted(reply, _SIZE_AT[reply[4]], self.gaps.get(path, 0))
        elif reply[4] == codec.Rread.number and (data := codec.Rread.decode(reply)[0]):
            self._ends[path] = max(self._ends.get(path, 0), codec.Tread.decode(request)[1] + len(data))
        return reply


def _shifted(frame: bytes, at: int, change: int) -> tuple[bytes, int]:
    value = max(0, _SIZE.unpack_from(frame, at)[0] + change)
    return frame[:at] + _SIZE.pack(value) + frame[at + _SIZE.size :], value


def with_tag(frame: bytes, tag: int) -> bytes:
    return frame[:5] + tag.to_bytes(2, "little") + frame[7:]
