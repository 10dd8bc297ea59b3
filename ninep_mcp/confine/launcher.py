"""Confine a command, and stay as its parent: pass signals on to it, and end as it does.

The command has a user and a mount namespace of its own. On any failure nothing runs.
"""

import contextlib
import errno
import fcntl
import os
import resource
import shutil
import signal
import sys
import termios
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ninep_mcp.config import registry
from ninep_mcp.confine import hidden, kernel, mark
from ninep_mcp.confine.cover import Covers
from ninep_mcp.errors import Error
from ninep_mcp.runtime.processes import ENDINGS, die_by

PASSED_ON = {*ENDINGS, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
AWAITED = {*PASSED_ON, signal.SIGCHLD}  # these must be blocked before a child is started that supervise() is given
_FROM_KERNEL = 0x80  # the si_code of a terminal's signal
_RENEWAL = 0.25  # seconds
# Process 1, whose end would kill all the others: it reaps orphans until its input ends and no other is left.
_INIT = "cat; while kill -0 -1; do sleep 1; done"
_REFUSED = "cannot confine it, so nothing was run: "
_CURE = (
    "allow user namespaces (on Ubuntu, install bubblewrap and give it an AppArmor profile with userns; "
    "in Docker, use seccomp=unconfined and systempaths=unconfined)"
)


class CannotConfine(Error):
    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(errno.EPERM, f"{_REFUSED}{cause}; {cure}", public=True)


class Plan(NamedTuple):
    commands: Sequence[Sequence[str]]  # the first that exists is run
    env: Mapping[str, str]
    cwd: str
    config: str  # the folder
    own_processes: bool = False  # any user can read a process's arguments, so this is for when a server's have a secret
    mark: int = 0  # see mark.py; by default one that no view admits
    shown: Sequence[str] = ()  # its own export and socket
    notes: Mapping[str, str] = {}
    secrets: Iterable[str] = ()
    files: Sequence[str] = ()  # that may have those
    sandbox: Mapping[str, Any] | None = None  # a server's read, write and network
    job_paths: Sequence[str] = ()  # a server's folders in that of a job, which could replace one by a link
    terminal: Sequence[str] = ()  # if it has one of its own: the ways to the owner's, which are hidden


def run(plan: Plan, signals: Iterable[int], on_start: Callable[[], object]) -> NoReturn:
    """Become the command's parent. AWAITED must be blocked; signals is the mask that the command is to have.

    Raises CannotConfine; or OSError, with the file's name, if the command or its folder cannot be used.
    """
    command = next((it for it in plan.commands if _find(it[0], plan)), plan.commands[-1])
    own_processes = plan.own_processes or plan.sandbox is not None
    os.stat(plan.cwd)
    for path in (path for path in plan.job_paths if os.path.realpath(path) != path):
        raise CannotConfine(f"{path} is a link, which the job could have made", "put a folder there")
    with _explained("no user namespace can be made", _CURE):
        mark.set_own(plan.mark or mark.new())
        hidden.make_folders()
        kernel.enter_user_namespace()
        is_offline = plan.sandbox is not None and not plan.sandbox["network"]
        kernel.unshare(kernel.NEW_MOUNTS | kernel.NEW_PIDS * own_processes | kernel.NEW_NETWORK * is_offline)
        kernel.propagate(to_inner=False)
    with _explained("a mount failed", "see that its folders exist, and that Linux is 5.12 or later"):
        covers = Covers(plan.config, plan.secrets, plan.files, is_agent=bool(plan.mark))
        covers.apply(plan.shown, plan.notes, plan.terminal)
        if folder := covers.covers(os.path.realpath(plan.cwd)):
            links = registry.folder()
            cure = f"start it in another folder, or if that is no config any more, remove its link in {links}"
            raise CannotConfine(f"it would start in {folder}, which is hidden from it", cure)
        for path in covers.marked if plan.mark and os.path.exists(f"{plan.cwd}/.git") else ():
            if path.startswith(f"{plan.cwd}/"):
                warning = f"mcpfs: {path} has a marker for its secret here, so do not commit it"
                print(warning, file=sys.stderr, flush=True)
        if plan.sandbox is not None:
            from ninep_mcp.confine import sandbox

            sandbox.apply(plan.sandbox["read"], plan.sandbox["write"], command, plan.env, plan.cwd, covers.scratch)
        kernel.propagate(to_inner=True)
    if own_processes:
        with _explained("no /proc can be mounted", _CURE):
            _fork(_become_init, os.pipe()[0])  # the other end stays open for as long as we live
    pid = _fork(_become_command, plan, command, signals)
    on_start()
    os.chdir("/")
    for fd in range(3):  # so that the ends of its pipes are seen
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    signal.setitimer(signal.ITIMER_REAL, _RENEWAL, _RENEWAL)
    _end_as(pid, covers.renew)


def _end_as(pid: int, look: Callable[[], None]) -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # we may hold secrets
    if (status := supervise(pid, look)) < 0:
        die_by(-status)
    os._exit(status)


def supervise(pid: int, look: Callable[[], None] = lambda: None) -> int:
    """Pass signals on to a child, and look at each alarm or stop. Return its status, or minus its fatal signal."""
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        got = signal.sigwaitinfo(AWAITED)  # not sigtimedwait, which gives garbage after a Ctrl-Z
        if (got.si_signo, got.si_code) in ((signal.SIGALRM, _FROM_KERNEL), (signal.SIGCHLD, os.CLD_STOPPED)):
            with contextlib.suppress(OSError):  # a file went while it was being covered
                look()
        # The terminal sends Ctrl-C to the command too, and twice may mean something else to it.
        elif got.si_signo == signal.SIGHUP or (got.si_signo in PASSED_ON and got.si_code != _FROM_KERNEL):
            os.kill(pid, got.si_signo)
    return os.waitstatus_to_exitcode(ended[1])


def problem(config: str) -> str:
    """Return why this machine cannot confine, if it cannot."""
    failures, failure = os.pipe()
    if not (pid := os.fork()):
        try:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
            run(Plan([["/bin/sh", "-c", ":"]], {}, "/", config), mask, tuple)
        except (Error, OSError) as error:
            os.write(failure, str(error).removeprefix(_REFUSED).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(failure)
    os.waitpid(pid, 0)
    with open(failures) as pipe:
        return pipe.read()


def lead_session(terminal: int, become: Callable[[], NoReturn]) -> NoReturn:
    """Run a child in the foreground of a new terminal, and stop and end as it does. Ctrl-Z does not stop a leader."""

    def follow_stop() -> None:
        if os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG):
            os.kill(os.getpid(), signal.SIGSTOP)
            os.killpg(pid, signal.SIGCONT)

    try:
        os.setsid()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        descriptors = {*map(int, os.listdir("/proc/self/fd"))}
        for fd in filter(os.isatty, descriptors - {terminal}):  # no way to another terminal is left open
            os.dup2(terminal, fd, inheritable=fd < 3)
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            os.tcsetpgrp(0, os.getpid())
            become()
        os.closerange(3, max(descriptors) + 1)
        _end_as(pid, follow_stop)
    finally:
        os._exit(1)


@contextlib.contextmanager
def _explained(cause: str, cure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotConfine(f"{cause} ({': '.join(filter(None, (error.filename, error.strerror)))})", cure) from None


def _fork(become: Callable[..., NoReturn], *arguments: object) -> int:
    """Return the pid of a child once it has run its program. Raises the OSError that kept it from that."""
    failures, failure = os.pipe()
    if not (pid := os.fork()):
        try:
            become(*arguments)
        except OSError as error:
            os.write(failure, b"%d %b" % (error.errno or errno.EIO, os.fsencode(error.filename or "")))
        finally:
            os._exit(126)
    os.close(failure)
    with open(failures, "rb") as pipe:
        number, _, name = pipe.read().partition(b" ")
    if number:
        os.waitpid(pid, 0)
        raise OSError(int(number), os.strerror(int(number)), os.fsdecode(name) or None)
    return pid


def _become_init(input: int) -> NoReturn:
    kernel.mount("proc", "/proc")
    os.setsid()
    os.chdir("/")
    for target, fd in enumerate([input, *[os.open(os.devnull, os.O_WRONLY)] * 2]):
        os.dup2(fd, target)
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            os.set_inheritable(fd, fd < 3)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve("/bin/sh", ["sh", "-c", _INIT], {"PATH": kernel.SYSTEM_PATH})


def _become_command(plan: Plan, command: Sequence[str], signals: Iterable[int]) -> NoReturn:
    if not os.geteuid():  # root keeps the right to unmount, but not what an outer user namespace has mounted
        kernel.enter_user_namespace()
        kernel.unshare(kernel.NEW_MOUNTS)
    os.chdir(plan.cwd)  # or it would still be in the folder that a mount has covered
    execute(plan, command, signals)


def execute(plan: Plan, command: Sequence[str], signals: Iterable[int]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *PASSED_ON):
        if number not in PASSED_ON or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, signals)
    try:
        os.execve(_find(command[0], plan) or "", list(command), plan.env)
    except OSError as error:
        raise OSError(error.errno, error.strerror, command[0]) from None


def _find(name: str, plan: Plan) -> str | None:
    if "/" in name:
        return name if os.path.exists(os.path.join(plan.cwd, name)) else None
    return shutil.which(name, path=plan.env.get("PATH", os.defpath))
