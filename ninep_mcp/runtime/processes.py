"""Start helper programs and threads, and set up a process's signals and limits."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable

TYPE_CHECKING = False  # mcpfs call loads this module, so a function imports for itself what that does not need
if TYPE_CHECKING:
    from subprocess import Popen
    from threading import Thread
    from typing import Any, NoReturn

ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def python_command(module: str, *words: str) -> list[str]:
    """Return the command that runs a module in this Python. With -P, no file in the current folder replaces ours."""
    return [sys.executable, "-P", "-m", module, *words]


def start_detached(command: list[str], **options: "Any") -> "Popen[bytes]":
    """Start a program in a session of its own. The options are Popen's, but a stream that is left out is /dev/null."""
    from subprocess import DEVNULL, Popen

    options = {"stdin": DEVNULL, "stdout": DEVNULL, "stderr": DEVNULL, **options}
    return Popen(command, start_new_session=True, **options)


def in_thread(work: Callable[..., object], *arguments: object) -> "Thread":
    """Start a thread that does not keep the process from ending."""
    from threading import Thread

    (thread := Thread(target=work, args=arguments, daemon=True)).start()
    return thread


def die_by(number: int) -> "NoReturn":
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.kill(os.getpid(), number)
    os._exit(128 + number)


def on_endings(handler: Callable[..., object] = signal.default_int_handler, *, unless_ignored: bool = False) -> None:
    """Handle the signals that ask a command to end. By default each raises KeyboardInterrupt."""
    for number in ENDINGS:
        if not (unless_ignored and signal.getsignal(number) == signal.SIG_IGN):
            signal.signal(number, handler)


def allow_descriptors(count: int) -> None:
    """Raise the limit on open files to count, or as near as is allowed. It is never lowered."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count if hard == resource.RLIM_INFINITY else min(hard, count)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
