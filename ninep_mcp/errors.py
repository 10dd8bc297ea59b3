"""The one error type, and the exit statuses of a call."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from errno import EINVAL, ENOENT, EPERM

OUR_FAULT = "internal error; see the daemon's log"
RESTARTING = 85  # Linux's ERESTART: a daemon that is being replaced has done nothing, so ask the next one
RESTARTING_MESSAGE = "the daemon is restarting, so nothing was called; try again"
_MAX_MISSPELT = 256  # characters; comparing a longer name is slow, and it is no slip of the hand
_Caught = type[Exception] | tuple[type[Exception], ...]


class ExitStatus(IntEnum):
    DONE = 0
    TOOL_FAILED = 1
    BAD_ARGUMENTS = 2
    NEVER_SENT = 3
    UNKNOWN = 4
    REFUSED = 5


DONE, TOOL_FAILED, BAD_ARGUMENTS, NEVER_SENT, UNKNOWN, REFUSED = ExitStatus


class Error(Exception):
    """An errno, and a message that puts the cause first.

    Only a public message is shown in a view other than the owner's. Any other may hold a command, a URL or a server's
    standard error, so such a view gets a general one in its place.
    """

    retry_after = 0.0  # seconds before another try can succeed, if that is known

    def __init__(self, errno: int, message: str = "", *, public: bool = False) -> None:
        self.errno = errno
        self.message = message or os.strerror(errno)
        self.public = public or not message
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without calling __init__, whose arguments differ between subclasses."""
        return Exception.__new__, (type(self), self.message), {**self.__dict__, "args": self.args}

    def copy(self) -> "Error":
        """Return a copy to raise. Raising a stored error would keep alive every frame that it passes through."""
        return Error(self.errno, self.message, public=self.public).lasting(self.retry_after)

    def lasting(self, seconds: float) -> "Error":
        """Set retry_after, and return this error."""
        self.retry_after = seconds
        return self


class UsageError(Error):
    """A command was given wrong words. Its exit status is 2."""

    def __init__(self, message: str) -> None:
        super().__init__(EINVAL, message)


class Refusal(Error):
    """A rule or the owner has refused a call. rule is where the rule is written, which only the owner is told."""

    def __init__(self, message: str, rule: str, errno: int = EPERM, status: ExitStatus = REFUSED) -> None:
        super().__init__(errno, message, public=True)
        self.status = status
        self.notes: dict[str, object] = {"outcome": "refused", "rule": rule, "reason": message[:1000]}  # for the audit


def status_if_unsent(error: Error) -> ExitStatus:
    """Return the exit status of a call that this error kept from being sent."""
    if isinstance(error, Refusal):
        return error.status
    return BAD_ARGUMENTS if error.errno in (EINVAL, ENOENT) else NEVER_SENT


def from_os(error: OSError, doing: str) -> Error:
    return Error(error.errno or 5, f"{doing}: {error.strerror or error}")


@contextlib.contextmanager
def failing_as(doing: str) -> Iterator[None]:
    """Turn an OSError in the block into an Error, whose message begins with doing."""
    try:
        yield
    except OSError as error:
        raise from_os(error, doing) from None


@contextlib.contextmanager
def rewording(caught: _Caught, errno: int, message: str, *, public: bool = False) -> Iterator[None]:
    """Turn such an exception in the block into an Error with this message."""
    try:
        yield
    except caught:
        raise Error(errno, message, public=public) from None


def require_known(kind: str, name: str, known: Collection[str], advice: str = "") -> None:
    """Raise unless a name is known. kind is what the message calls it, and advice ends it if no name is near."""
    if name not in known:
        raise Error(ENOENT, f"there is no {kind} {name}{suggestion(name, known) or advice}")


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return "; did you mean NAME?" for a misspelt name, or nothing if no known name is near.

    A name is near if it differs by a slip or two, or if one of the two has all the words of the other. Merely sharing
    letters is not enough: create_file is no good guess for delete_file.
    """
    import difflib
    import functools
    import re

    def words_of(name: str) -> list[str]:
        return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).casefold())

    def slips(one: str, other: str) -> int | None:
        """Return how many letters differ, if that is few for their length."""
        longest = max(len(one), len(other))
        allowed = min(1 + longest // 8, longest // 2, 3)
        if abs(len(one) - len(other)) > allowed or len(set(one) ^ set(other)) > 2 * allowed:
            return None
        count = longest - sum(block.size for block in difflib.SequenceMatcher(None, one, other).get_matching_blocks())
        return count if count <= allowed else None

    @functools.cache
    def is_like(word: str, other: str) -> bool:
        return word == other or (len(word) > 2 and (other.startswith(word) or slips(word, other) is not None))

    def distance(name: str) -> float | None:
        theirs = words_of(name[:_MAX_MISSPELT])
        if (count := slips("".join(ours), "".join(theirs))) is not None:
            return count
        fewer, more = sorted((ours, theirs), key=len)
        if fewer and all(any(is_like(word, other) for other in more) for word in fewer):
            return 0.5 + len(set(ours) ^ set(theirs)) + 3 * (len(ours) > len(theirs))
        return None

    ours = words_of(wrong[:_MAX_MISSPELT])
    names = known if 0 < len(wrong) <= _MAX_MISSPELT else ()
    near = min(((far, len(name), name) for name in names if (far := distance(name)) is not None), default=None)
    return f"; did you mean {near[2]}?" if near else ""
