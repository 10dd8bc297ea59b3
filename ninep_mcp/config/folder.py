"""The config folder, held by descriptor so that no mount can get in the way. Writes are atomic and locked."""

import contextlib
import errno
import fcntl
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterator

from ninep_mcp.config import places, registry
from ninep_mcp.errors import Error, failing_as

MAX_FILE = 16 << 20


class Folder:
    def __init__(self, path: str, fd: int | None = None, project_file: str | None = None) -> None:
        """Makes the folder if it is missing, unless it is given already open.

        project_file is another program's file, which then has the servers in place of servers.json.
        """
        self.path, self.project_file = path, project_file
        if fd is None:
            with failing_as(f"cannot open the folder {path}"):
                with contextlib.suppress(FileExistsError):
                    os.makedirs(path, 0o700)
                fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.fd = fd

    def close(self) -> None:
        os.close(self.fd)

    def reopen(self) -> int:
        """A descriptor for another process. Unlike a copy, it does not carry the claim."""
        with failing_as(f"cannot open the folder {self.path}"):
            return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.fd)

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd)

    def where(self, name: str) -> str:
        return os.path.join(self.path, name)

    def read(self, name: str) -> str | None:
        return read_text(name, self.where(name), self.fd)

    def resolve(self, name: str) -> str:
        """What a link leads to, absolute or relative to the folder."""
        with contextlib.suppress(OSError):
            for _ in range(16):
                name = os.path.join(os.path.dirname(name), os.readlink(name, dir_fd=self.fd))
        return name

    def write(self, name: str, text: str, *, durable: bool = True) -> None:
        """Replace a file, or what it links to, whole or not at all. The new file is private."""
        with self.drafting(name, durable=durable) as commit:
            commit(text)

    @contextlib.contextmanager
    def drafting(self, name: str, *, room: int = 0, durable: bool = True) -> Iterator[Callable[[str], None]]:
        """write() in two steps: first a draft with room bytes on disk, then the function given, with the text."""
        name = self.resolve(name)
        folder, base = os.path.split(name)
        temporary = os.path.join(folder, f".{base[:200]}.{os.getpid()}.new")

        def commit(text: str) -> None:
            file.seek(0)
            file.write(text.encode(errors="backslashreplace"))
            file.truncate()
            if durable:
                os.fsync(file.fileno())
            os.replace(temporary, name, src_dir_fd=self.fd, dst_dir_fd=self.fd)
            if durable:
                with opened(folder or ".", os.O_RDONLY, self.fd) as parent:
                    os.fsync(parent)

        with failing_as(f"cannot write {self.where(name)}"), contextlib.ExitStack() as stack:
            stack.callback(self.remove, temporary)
            self._make_folders(name)
            if durable:
                self._sweep(folder, f".{base}")
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self.fd), "wb") as file:
                file.write(os.urandom(room))  # which no file system can compress
                file.flush()
                yield commit

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=self.fd)

    @contextlib.contextmanager
    def editing(self, lock_file: str = ".lock", patience: float = 30.0) -> Iterator[None]:
        """Held from the read to the write, so that two edits cannot lose one another."""
        with failing_as(f"cannot write in {self.path}"):
            self._make_folders(lock_file)
            lock = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self.fd)
        try:
            deadline = time.monotonic() + patience
            while not _try_lock(lock):
                if time.monotonic() > deadline:
                    raise Error(errno.EBUSY, f"another command has held {self.where(lock_file)} for too long")
                time.sleep(0.01)
            yield
        finally:
            os.close(lock)

    def claim(self) -> bool:
        """Become the folder's one daemon, until close(). The lock is on the folder, which may be read-only."""
        return _try_lock(self.fd)

    def _sweep(self, folder: str, prefix: str) -> None:
        """Remove a file's drafts, which may hold secrets. We have its lock, so their writers were killed."""
        for name in names_in(folder or ".", self.fd):
            if re.fullmatch(rf"{re.escape(prefix)}\.[0-9]+\.new", name):
                self.remove(os.path.join(folder, name))

    def _make_folders(self, name: str) -> None:
        if (folder := os.path.dirname(name)) and not os.path.isabs(folder):
            self._make_folders(folder)
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, 0o700, dir_fd=self.fd)


def open_config(option: str | None) -> Folder:
    """Open the config folder that --config, the environment or the defaults give."""
    if source := places.config_file(option):
        Folder(places.default_config()).close()  # so that it is made private
        registry.add(registry.PROJECT, source)
    elif (named := places.named_config(option)) and places.PRIVATE_PREFIX not in named:
        registry.add(registry.CONFIG, named)
    return Folder(places.config_folder(option), project_file=source)


@contextlib.contextmanager
def opened(path: str, flags: int, dir_fd: int | None) -> Iterator[int]:
    fd = os.open(path, flags, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def names_in(path: str, dir_fd: int) -> list[str]:
    with opened(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd) as fd:
        return os.listdir(fd)


def read_text(path: str, shown: str, dir_fd: int | None = None, limit: int = MAX_FILE) -> str | None:
    """A file's text, however it was saved; None if there is no such file."""
    with failing_as(f"cannot read {shown}"), contextlib.suppress(FileNotFoundError):
        with opened(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd) as fd:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise Error(errno.EINVAL, f"{shown} is not a regular file")
            with open(fd, "rb", closefd=False) as file:
                data = file.read(min(os.fstat(fd).st_size, limit) + 1)
        if len(data) > limit:
            raise Error(errno.EFBIG, f"{shown} is larger than {limit >> 20} MiB")
        return decode(data, shown)
    return None


def decode(data: bytes, shown: str) -> str:
    try:
        return data.decode(encoding := json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = len(re.split(r"\r\n?|\n", error.object[: error.start].decode(error.encoding, "replace")))
        name = encoding.upper().removesuffix("-SIG")
        raise Error(errno.EINVAL, f"{shown}:{line}: the text is not {name}; save it as UTF-8") from None


def _try_lock(fd: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
