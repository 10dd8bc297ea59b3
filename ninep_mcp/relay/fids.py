"""What the relay remembers of a fid, and what it knows of the tree's names."""

from collections.abc import Generator

from ninep_mcp.ninep import codec

CALL_FILES = (".call", ".call.json")
RESULT_FILES = (".result", ".result.json")

Restoration = Generator[bytes, bytes, bytes]


class Fid:
    def __init__(self, number: int, busy_with: object) -> None:
        self.number, self.name = number, ""
        self.path: tuple[str, ...] = ()
        self.opened_by = b""  # the request that opened it
        self.link = 0  # the connection to the daemon that has it
        self.busy_with: object = busy_with  # what is making or moving it; other requests wait for that
        self.uses = 0  # requests that have reached the daemon, and that no fresh open could carry on from
        self.is_broken = False  # every read and write fails
        self.is_gone = False
        # A read may start a call, or gives part of something that another open might not give the rest of.
        self.is_used_by_reading = False

    def move(self, start: tuple[str, ...], names: list[str]) -> None:
        path = list(start)
        for name in names:
            path[-1:] = [] if name == ".." else [*path[-1:], *[name] * (name != ".")]
        self.path = tuple(path)
        self.name = path[-1].partition("@")[0] if path else ""  # .call is a link to .call@NUMBER
        self.is_used_by_reading = self.name in (*CALL_FILES, *RESULT_FILES, ".new", ".export") or (
            self.name != ".index" and not {".resources", ".skills", ".views"}.isdisjoint(path[:-1])
        )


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


def with_tag(frame: bytes, tag: int) -> bytes:
    return frame[:5] + tag.to_bytes(2, "little") + frame[7:]
