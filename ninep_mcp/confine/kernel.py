"""Make namespaces and mounts. Each function raises OSError. It needs Linux 5.12, and a process with one thread."""

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import struct
import subprocess

from ninep_mcp.runtime.libc import LIBC

NEW_MOUNTS, NEW_PIDS, NEW_NETWORK, _NEW_USERS = 0x20000, 0x20000000, 0x40000000, 0x10000000
_NO_SUID_DEV_EXEC, _REC, _PRIVATE, _SHARED = 0xE, 0x4000, 1 << 18, 1 << 20
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on every architecture
_CWD, _NO_FOLLOW, _EMPTY_PATH, _RECURSIVE = -100, 0x100, 0x1000, 0x8000
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"  # not PATH, which has folders that agents write


def _call(name: str, *given: int | str | bytes | None) -> int:
    if not hasattr(LIBC, "unshare"):
        raise OSError(errno.ENOSYS, "this system is not Linux")
    words = [os.fsencode(it) if isinstance(it, str) else ctypes.c_long(it) if type(it) is int else it for it in given]
    if (result := int(getattr(LIBC, name)(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def enter_user_namespace() -> None:
    """Move to a new user namespace with the same ids, where we may mount. bubblewrap makes it, if it is installed.

    Ubuntu lets no other program make one. Root does without, as bubblewrap would map no user but root.
    """
    if os.geteuid() and (bwrap := shutil.which("bwrap", path=SYSTEM_PATH)):
        pipe = subprocess.PIPE
        command = [bwrap, "--unshare-user", "--bind", "/", "/", "/bin/sh", "-c", "echo $$; read x"]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env={}, cwd="/") as holder:
            if holder.stdout and (said := holder.stdout.readline()):
                return _join(int(said))
    (made, is_made), (joined, is_joined) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(is_joined)
            os.write(is_made, b"%d" % (LIBC.unshare(_NEW_USERS) and ctypes.get_errno()))
            os.read(joined, 1)
        finally:
            os._exit(0)
    try:
        os.close(is_made)
        if number := int(os.read(made, 16) or errno.ENOSYS):
            raise OSError(number, os.strerror(number))
        _map_ids(pid)
        _join(pid)
    finally:
        for fd in (made, joined, is_joined):
            os.close(fd)
        os.waitpid(pid, 0)


def _map_ids(pid: int) -> None:
    """Give each id itself: for root every id that there is, so that it can still use other users' files."""
    texts = {"setgroups": "deny"} if os.geteuid() else {}
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        with open(f"/proc/self/{name}") as known:
            ranges = [(own, 1)] if os.geteuid() else [line.split()[::2] for line in known]
        texts[name] = "".join(f"{first} {first} {count}\n" for first, count in ranges)
    for name, text in texts.items():
        with open(f"/proc/{pid}/{name}", "w") as file:
            file.write(text)


def _join(pid: int) -> None:
    with open(f"/proc/{pid}/ns/user") as namespace:
        _call("setns", namespace.fileno(), _NEW_USERS)


def unshare(flags: int) -> None:
    """Have these namespaces of our own. A new network has only loopback."""
    _call("unshare", flags)
    if flags & NEW_NETWORK:
        import socket

        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP


def propagate(*, to_inner: bool) -> None:
    """Take no more mounts from outside; or with to_inner, pass ours on to the sandboxes that are made inside."""
    _call("mount", None, "/", None, _REC | (_SHARED if to_inner else _PRIVATE), None)


def mount(kind: str, path: str, options: str = "") -> None:
    _call("mount", kind, path, kind, _NO_SUID_DEV_EXEC if kind == "proc" else 0, options)


def clone(path: str, folder: int = _CWD) -> int:
    """Return a descriptor of a copy of what is at a path, with the mounts below it. A link is not followed."""
    return _call("syscall", _OPEN_TREE, folder, path, 1 | os.O_CLOEXEC | _RECURSIVE | _NO_FOLLOW)


def attach(tree: int, path: str, *, read_only: bool = False) -> None:
    """Mount what clone() gave, and close it."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, tree)
        if read_only:
            set_read_only("", tree)
        _call("syscall", _MOVE_MOUNT, tree, "", _CWD, path, 4)  # MOVE_MOUNT_F_EMPTY_PATH


def set_read_only(path: str, folder: int = _CWD, *, is_on: bool = True) -> None:
    """Change a mount, and with is_on all those below it too."""
    attributes = struct.pack("4Q", is_on, not is_on, 0, 0)
    _call("syscall", _MOUNT_SETATTR, folder, path, _EMPTY_PATH | _RECURSIVE * is_on, attributes, len(attributes))
