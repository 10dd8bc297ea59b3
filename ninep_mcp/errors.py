"""The one error type: an errno, and a message that puts the cause first."""

import os

DONE, TOOL_FAILED, BAD_ARGUMENTS, NEVER_SENT, UNKNOWN = range(5)  # the exit statuses of a call
OUR_FAULT = "internal error; see the daemon's log"


class Error(Exception):
    def __init__(self, errno: int, message: str = "") -> None:
        self.errno = errno
        self.message = message or os.strerror(errno)
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can cross from a worker process, whatever a subclass's __init__ takes."""
        return Exception.__new__, (type(self), self.message), {**self.__dict__, "args": self.args}

    def again(self) -> "Error":
        """A copy to raise. A stored error that is itself raised keeps every frame it passes through."""
        return Error(self.errno, self.message)


def from_os(error: OSError, doing: str) -> Error:
    return Error(error.errno or 5, f"{doing}: {error.strerror or error}")


def suggestion(wrong: str, known: list[str]) -> str:
    """The tail of a message about a misspelt name; empty if no known name is near."""
    import difflib

    near = difflib.get_close_matches(wrong, known, n=1)
    return f"; did you mean {near[0]}?" if near else ""
